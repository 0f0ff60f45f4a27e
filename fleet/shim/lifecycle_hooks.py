"""Runs the hooks of a role that are not about a tool: at the start, at each message, after a turn, and at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Event, HookPlan, TurnEnded

# A function of this type runs a command with an event as its input, and calls back with the problem, or with "".
RunCommand = Callable[[list[str], Json, Callable[[str], None]], None]

_MAX_NUDGES = 3
_MAX_EVENT_CHARS = 100_000
_NUDGE_PREFIX = "nudge-"


class LifecycleHooks:
    """Runs the hooks, and holds back the end of each turn until the stop hooks have accepted its reply.

    If a stop hook fails, the worker is sent a nudge: a message of our own that sends it back to work.
    """

    def __init__(
        self, plan: HookPlan, *, run: RunCommand, emit: Callable[[Event], None], deliver: Callable[[str, str], None]
    ) -> None:
        self._plan = plan
        self._run_command = run
        self._emit = emit
        self._deliver = deliver
        # The end of a turn that the daemon has not been told of, because the worker may be sent back to work.
        self._held: TurnEnded | None = None
        self._is_checking_reply = False
        self._nudges = 0
        self._last_turn_failed = False

    def run(self, phases: list[str], then: Callable[[str], None], **event: object) -> None:
        """Run the hooks of these phases, if there are any, and call back with what went wrong, or with ""."""
        if with_hooks := [phase for phase in phases if phase in self._plan["phases"]]:
            self._run_command([*self._plan["runner"], *with_hooks], event, then)
        else:
            then("")

    def on_message(self, text: str) -> None:
        """Run the notification hooks for a new message. A reply that is still being checked is let through."""
        if self._is_checking_reply:
            self._release()
        self._nudges = 0
        self.run(["on_notification"], self._log, message=text[:_MAX_EVENT_CHARS])

    def on_turn_ended(self, ended: TurnEnded) -> None:
        """Hold the end of a turn while the stop hooks check its reply, and then report it or nudge the worker."""
        earlier = self._held["messages"] if self._held else []
        messages = [message_id for message_id in (*earlier, *ended["messages"]) if not is_nudge(message_id)]
        held: TurnEnded = {**ended, "messages": messages}
        self._held = held
        self._last_turn_failed = ended["outcome"] == "failed"
        self._is_checking_reply = True

        def on_checked(problem: str) -> None:
            if self._held is not held:
                return  # A message or an interrupt has let the reply through meanwhile.
            self._log(problem)
            if problem and self._nudges < _MAX_NUDGES:
                self._nudge(messages[0], problem)
            else:
                self._release()

        if ended["outcome"] == "answered" and messages:
            phases = ["on_stop", "on_session_end"] if self._plan["endsByItself"] else ["on_stop"]
            self.run(phases, on_checked, reply=ended["text"][:_MAX_EVENT_CHARS])
        else:
            self._release()

    def skip_check(self) -> bool:
        """Let through a reply that the stop hooks are still checking, and return whether there was one."""
        was_checking = self._is_checking_reply
        if was_checking:
            self._release()
        return was_checking

    def on_run_ending(self, *, was_asked: bool, then: Callable[[], None]) -> None:
        """Run the last hooks of a run. `was_asked` is False if the run ends because something has failed."""
        self.skip_check()
        phases = ["on_stop"] if was_asked else []
        phases.append("on_complete" if was_asked and not self._last_turn_failed else "on_failure")

        def done(problem: str) -> None:
            self._log(problem)
            then()

        self.run(phases, done, stopping=True)

    def _nudge(self, message_id: str, problem: str) -> None:
        self._nudges += 1
        self._is_checking_reply = False
        self.run(["on_notification"], self._log, message=self._plan["nudge"])
        text = f"[Message from agent-fleet]\n\n{self._plan['nudge']}\n\n{problem}"
        self._deliver(f"{_NUDGE_PREFIX}{message_id}-{self._nudges}", text)

    def _release(self) -> None:
        """Report the end of the turn that has been held back, if there is one."""
        held, self._held = self._held, None
        self._is_checking_reply = False
        if held:
            self._emit(held)

    def _log(self, problem: str) -> None:
        if problem:
            self._emit({"type": "notice", "text": problem})


def is_nudge(message_id: str) -> bool:
    """Return whether this id names a nudge, which the daemon does not know of."""
    return message_id.startswith(_NUDGE_PREFIX)
