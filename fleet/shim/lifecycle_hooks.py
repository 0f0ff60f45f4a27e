"""A role's hooks that are not about a tool: at the start, at each message, at the end of a turn, and at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Event, HookPlan, TurnEnded

# Runs a command with this input, and calls back with what went wrong, or with "".
Run = Callable[[list[str], Json, Callable[[str], None]], None]

_MOST_NUDGES = 3


class LifecycleHooks:
    def __init__(
        self, conduct: HookPlan, run: Run, emit: Callable[[Event], None], deliver: Callable[[str, str], None]
    ) -> None:
        self._conduct, self._run, self._emit, self._deliver = conduct, run, emit, deliver
        # The end of a turn that the daemon has not been told of, because the worker may be sent back to work.
        self._held: TurnEnded | None = None
        self._is_judging = False
        self._nudges = 0
        self._has_failed = False

    def run(self, phases: list[str], then: Callable[[str], None], **event: object) -> None:
        if wanted := [phase for phase in phases if phase in self._conduct["phases"]]:
            self._run([*self._conduct["runner"], *wanted], event, then)
        else:
            then("")

    def on_message(self, text: str) -> None:
        if self._is_judging:
            self.release()
        self._nudges = 0
        self.run(["on_notification"], self._log, message=text[:100_000])

    def on_turn_ended(self, ended: TurnEnded) -> None:
        own = [*(self._held["messages"] if self._held else []), *ended["messages"]]
        held: TurnEnded = {**ended, "messages": [each for each in own if not is_nudge(each)]}
        self._held = held
        self._has_failed, self._is_judging = ended["outcome"] == "failed", True

        def judged(problem: str) -> None:
            if self._held is not held:
                return None
            self._log(problem)
            if not problem or self._nudges >= _MOST_NUDGES:
                return self.release()
            self._nudges, self._is_judging = self._nudges + 1, False
            self.run(["on_notification"], self._log, message=self._conduct["nudge"])
            return self._deliver(
                f"nudge-{held['messages'][0]}-{self._nudges}",
                f"[Message from agent-fleet]\n\n{self._conduct['nudge']}\n\n{problem}",
            )

        if ended["outcome"] != "answered" or not held["messages"]:
            return self.release()
        return self.run(
            ["on_stop", *["on_session_end"] * self._conduct["endsByItself"]], judged, reply=ended["text"][:100_000]
        )

    def interrupt(self) -> bool:
        """Whether there is a turn to interrupt. While the hooks judge, the reply is simply let through."""
        if is_judging := self._is_judging:
            self.release()
        return not is_judging

    def release(self) -> None:
        held, self._held, self._is_judging = self._held, None, False
        if held:
            self._emit(held)

    def at_the_end(self, *, was_asked: bool, then: Callable[[], None]) -> None:
        self.interrupt()
        last = "on_complete" if was_asked and not self._has_failed else "on_failure"

        def done(problem: str) -> None:
            self._log(problem)
            then()

        self.run([*["on_stop"] * was_asked, last], done, stopping=True)

    def _log(self, problem: str) -> None:
        if problem:
            self._emit({"type": "notice", "text": problem})


def is_nudge(message_id: str) -> bool:
    return message_id.startswith("nudge-")
