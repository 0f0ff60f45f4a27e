"""Proves the sandbox, starts the harness, and stands between the harness and the daemon.

What only some workers need is imported where it is used, to save every other shim the time and the memory.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, cast

from fleet import system_programs
from fleet.drivers.base import Driver
from fleet.drivers.unprompted import is_unprompted
from fleet.entry_points import Script, script_command
from fleet.shim import kernel
from fleet.shim.child import Child
from fleet.shim.confine import confine
from fleet.shim.daemon_link import DaemonLink
from fleet.shim.fingerprints import find_secrets
from fleet.shim.lifecycle_hooks import LifecycleHooks, is_nudge
from fleet.shim.limit_events import LimitWatcher
from fleet.shim.loop import Loop
from fleet.shim.redact import redact, tokens_in
from fleet.shim.write_files import write_files
from fleet.wire import SERVER_NAME, Json, encode

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.shim.proxy_link import ProxyLink
    from fleet.shim.watchdog import Watchdog
    from fleet.wire_types import Event, Plan, Why

# This is less than the unit's default stop timeout, which leaves time to report.
_HARNESS_EXIT_SECONDS = 3
_RELAY_EXIT_SECONDS, _RELAY_POLL_SECONDS = 0.03, 0.001
_LAST_REPORT_SECONDS = 20
_TOOL_TEXT_CHARS = 4000


class Shim:
    """Carries out one run of a worker, from the daemon's plan to the last event."""

    plan: Plan
    _driver: Driver

    def __init__(self, socket_path: str) -> None:
        self._loop = Loop()
        self._link = DaemonLink(self._loop, socket_path, self._on_daemon_message)
        self._limits = LimitWatcher(self._loop, self.emit)
        self._secrets: set[str] = set()
        # These identify the secrets that the worker is not given, in case it finds one.
        self._fingerprints: list[str] = []
        self._login_folder: str | None = None
        self._harness: Child | None = None
        self._children: list[Child] = []
        # A daemon that restarts offers again whatever it is unsure of.
        self._offers_taken: set[tuple[str, int]] = set()
        # The messages whose turn has begun, and those that the daemon wants interrupted once it has.
        self._in_turn: set[str] = set()
        self._to_interrupt: set[str] = set()
        self._asked_to_stop = False
        self._restarting = False
        self._hibernating = False
        self._hooks: LifecycleHooks | None = None
        self._proxy: ProxyLink | None = None
        self._watchdog: Watchdog | None = None
        # A run with a watchdog starts nothing before its first renewal, so its plan waits here.
        self._held_plan: Plan | None = None
        # A run is ending while its last hooks run, and has ended once its last event is queued.
        self._ending = False
        self._ended = False

    def run(self) -> NoReturn:
        """Connect to the daemon, and handle events until the run has ended."""
        self._loop.on_signal(signal.SIGTERM, self._on_terminate)
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        self._link.on_welcome = self._keep_watchdog
        self._link.connect()
        self._loop.run()

    # These methods implement `ShimApi`, for the driver.

    def write(self, message: Json) -> None:
        """Send one message to the harness."""
        assert self._harness
        self._harness.stdin.write(encode(message))

    def has_state(self, pattern: str) -> bool:
        """Return whether a file in the harness's private state folder matches this glob."""
        import glob

        return any(glob.iglob(pattern, root_dir=self.plan["stateFolder"]))

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call back once, after this many seconds."""
        self._loop.after(seconds, callback)

    def harness_output(self) -> str:
        """Return the end of what the harness has printed outside its protocol."""
        return self._harness.output if self._harness else ""

    def restart(self) -> None:
        """Kill the harness. It is started again when its exit is noticed."""
        assert self._harness
        self._restarting = True
        self._harness.kill_with_descendants()

    def http(
        self,
        port: int,
        head: str,
        body: Json | None,
        *,
        done: Callable[[int, bytes], None],
        on_line: Callable[[bytes], None] | None,
    ) -> None:
        """Make an HTTP request to the harness, and pass the answer to the driver's callbacks."""
        from fleet.shim.http import Exchange

        def on_answer(status: int, content: bytes) -> None:
            if status and on_line is None:
                self._pass_to_driver(lambda: done(status, content), b"")
            else:  # The harness may be dying, and its exit says more.
                self.after(_HARNESS_EXIT_SECONDS, lambda: done(status, content))

        def on_streamed(line: bytes) -> None:
            assert on_line
            self._pass_to_driver(lambda: on_line(line), line)

        Exchange(on_answer, on_streamed if on_line else None).send(self._loop, port=port, head=head, body=body)

    def emit(self, event: Event) -> None:
        """Report an event to the daemon. The end of a turn first goes through the role's stop hooks."""
        if event["type"] == "turnEnded" and self._hooks and not any(map(is_unprompted, event["messages"])):
            self._hooks.on_turn_ended(event)
        elif event["type"] != "seen" or not is_nudge(event["message"]):
            self._report(event)

    def _report(self, event: Event) -> None:
        """Redact an event, note what it means for the run, and queue it for the daemon."""
        if self._ended:
            return
        if event["type"] == "ended":
            self._end(event["why"], event["text"])
            return
        # Secrets are redacted before anything is shortened, which could leave half of one.
        fields = cast(Json, event)
        for key in fields.keys() & {"text", "input", "output"}:
            fields[key] = self._redact(fields[key])
        if event["type"] == "toolStarted":
            event["input"] = _shorten(event["input"])
        elif event["type"] == "toolEnded":
            event["output"] = _shorten(event["output"])
        elif event["type"] == "turnEnded":
            self._in_turn -= set(event["messages"])
        elif event["type"] == "ready":
            event["takesAttachments"] = True
            _notify_systemd(b"READY=1")
        self._link.send(event)
        if event["type"] == "seen" or event["type"] == "turnStarted":
            self._in_turn.add(event["message"])
            self._interrupt_if_due()

    def _redact(self, text: str) -> str:
        if self._login_folder:
            self._secrets |= tokens_in(self._login_folder)
        return redact(text, {*self._secrets, *find_secrets(text, self._fingerprints)})

    # These methods handle the daemon's messages.

    def _on_daemon_message(self, message: Json) -> None:
        kind = message["type"]
        if kind == "refused":
            sys.exit("the daemon does not know this run")
        if kind == "hibernate":
            self._hibernating = True
        is_renewed = kind == "renew" and self._watchdog is not None and self._watchdog.renew(message["at"])
        if self._asked_to_stop or self._ending:
            return
        if kind == "welcome" and message["plan"] and self._watchdog:
            self._held_plan = message["plan"]
        elif kind == "welcome" and message["plan"]:
            self._start(message["plan"])
        elif is_renewed and self._held_plan:
            plan, self._held_plan = self._held_plan, None
            self._start(plan)
        elif kind == "offer":
            self._on_offer(message)
        elif kind == "interrupt":
            self._to_interrupt.add(message["id"])
            self._interrupt_if_due()
        elif kind == "terminal":
            self._open_terminal(message)
        elif kind == "network" and self._proxy:
            self._proxy.reload(message["forwarded"])

    def _keep_watchdog(self, welcome: Json) -> None:
        """Ask for a renewal if the home says that the run has a watchdog, whatever a drop-in has done to the unit."""
        if period := welcome.get("watchdogSeconds"):
            from fleet.shim.watchdog import Watchdog

            self._watchdog = self._watchdog or Watchdog(period, self._loop, self._link, _notify_systemd)
            self._watchdog.ask_for_renewal()

    def _on_offer(self, offer: Json) -> None:
        """Run a check, list the models or deliver a message, unless this offer has been taken before."""
        key = (offer["id"], offer["repeat"])
        if key in self._offers_taken:
            return
        self._offers_taken.add(key)
        if offer["kind"] == "check":
            self._run_check(offer["id"], offer["text"])
        elif offer["kind"] == "describe":
            self._driver.list_models(offer["id"])
        else:
            self._deliver(offer)

    def _deliver(self, offer: Json) -> None:
        """Give the harness a message, with its attachments if it has any."""
        text = offer["text"]
        if offer.get("attachments"):
            from fleet.shim.attachments import attach

            try:
                text = attach(self._driver, offer) + text
            except OSError as error:
                self._driver.report_failure([offer["id"]], "other", f"cannot save the attached files: {error}")
                return
        if self._hooks:
            self._hooks.on_message(text)
        self._driver.deliver(offer["id"], text)

    def _open_terminal(self, request: Json) -> None:
        from fleet.shim.interactive import command_for

        try:
            argv = command_for(request, self.plan, self._driver)
        except (OSError, ValueError) as error:
            self._end("start", str(error))
        else:
            self._run_child(argv, b"", lambda *_: None)

    def _start(self, plan: Plan) -> None:
        """Confine the shim, write the run's files, and then run the start hooks and the harness."""
        self.plan = plan
        if zone := plan["env"].get("TZ"):  # A harness may say when a limit resets, in its own local time.
            os.environ["TZ"] = zone
            time.tzset()
        self._secrets = set(plan["secrets"])
        self._fingerprints = plan.get("fingerprints", [])
        self._login_folder = plan["loginFolder"]
        if not self._confine_and_prove():
            return
        try:
            if plan["confinement"] and plan["confinement"]["exits"]:
                from fleet.shim.proxy_link import ProxyLink

                self._proxy = ProxyLink(self._loop, plan["confinement"]["exits"], self.emit)
            kernel.become_untraceable()
            write_files(plan)
            os.chdir(plan["cwd"])
            self._driver = importlib.import_module(f"fleet.drivers.{plan['driver']}.protocol").Protocol(plan, self)
        except OSError as error:
            self._end("start", str(error))
            return
        if plan["isBare"]:
            self._driver.report_ready("", resumed=False)
            return
        self._hooks = LifecycleHooks(
            plan["conduct"], run=self._run_hook, emit=self._report, deliver=self._driver.deliver
        )
        self._hooks.run(["on_start"], self._after_start_hooks)

    def _confine_and_prove(self) -> bool:
        """Complete the sandbox, and return whether every required promise holds. If one does not, end the run."""
        try:
            findings, warnings = confine(self.plan)
        except OSError as error:
            self._end("sandbox", f"it cannot be completed ({error})")
            return False
        self.emit({"type": "proved", "findings": findings})
        broken = [
            f"{finding['promise']} ({finding['detail']})"
            for finding, proof in zip(findings, self.plan["proofs"], strict=True)
            if proof["required"] and finding["status"] != "held"
        ]
        if broken:
            self._end("sandbox", "; ".join(broken))
            return False
        for warning in warnings:
            self.emit({"type": "warning", "text": warning})
        return True

    def _after_start_hooks(self, problem: str) -> None:
        if problem:
            self._end("start", problem)
        else:
            self._probe_servers()

    def _probe_servers(self) -> None:
        """Warn of each of the role's MCP servers that can't start in the sandbox, and then start the harness."""
        pending = self.plan["servers"].keys() - {SERVER_NAME}
        command = script_command(Script.PROBE_SERVER)
        if self.plan["env"].get("BASH_ENV") in self.plan["files"]:  # A server may need what `shell_rc` sets.
            command = [system_programs.bash(), "--norc", "-c", 'exec "$@"', "bash", *command]

        def probed(name: str, status: int, output: str) -> None:
            if status:
                self._driver.report_server_failure(name, output.strip())
            pending.remove(name)
            if not pending:
                self._start_harness()

        if not pending:
            self._start_harness()
        for name in sorted(pending):
            self._run_child(command, encode(self.plan["servers"][name]), functools.partial(probed, name))

    def _start_harness(self) -> None:
        if self._ending:
            return
        argv = [*self.plan["command"], *self._driver.arguments()]
        try:
            self._harness = Child(
                self._loop, argv, self.plan["env"], on_exit=self._on_harness_exit, on_line=self._on_harness_line
            )
        except (OSError, ValueError) as error:
            self._end("start", str(error))
        else:
            self._children.append(self._harness)
            self._driver.start()

    def _interrupt_if_due(self) -> None:
        """Carry out each interrupt whose turn has begun. A harness ignores an interrupt that comes before that."""
        if due := self._to_interrupt & self._in_turn:
            self._to_interrupt -= due
            if any(map(is_unprompted, due)):
                self._driver.unprompted.interrupt()
            elif self._hooks and not self._hooks.skip_check():
                self._driver.interrupt()

    def _run_check(self, message_id: str, command: str) -> None:
        def report(code: int, output: str) -> None:
            self.emit({"type": "checked", "message": message_id, "exitCode": code, "output": output})

        self._run_child(["/bin/sh", "-c", command], b"", report)

    def _run_hook(self, argv: list[str], event: Json, then: Callable[[str], None]) -> None:
        def on_exit(status: int, output: str) -> None:
            problem = output.strip() or f"status {status}"
            then(problem if status else "")

        self._run_child(argv, encode(event), on_exit)

    def _run_child(self, argv: list[str], input_data: bytes, then: Callable[[int, str], None]) -> None:
        """Run a command in the sandbox, and call back with its output and its exit status as a shell would give it."""

        def on_exit(status: int) -> None:
            self._children.remove(child)
            then(status if status >= 0 else 128 - status, child.output)

        try:
            child = Child(self._loop, argv, self.plan["env"], on_exit=on_exit, input_data=input_data)
        except OSError as error:  # This happens at the task limit, for example.
            then(126, str(error))
        else:
            self._children.append(child)

    # These methods handle the harness's output and its exit.

    def _on_harness_line(self, line: bytes) -> None:
        assert self._harness
        text = line.decode(errors="replace")
        try:
            message = json.loads(text)
        except ValueError:
            message = None
        if isinstance(message, dict):
            self._pass_to_driver(lambda: self._driver.receive(message), line)
        else:
            self._harness.keep_output(line + b"\n")
            self._pass_to_driver(lambda: self._driver.receive_text(text), line)

    def _pass_to_driver(self, handle: Callable[[], None], line: bytes) -> None:
        """Let the driver handle something from the harness, whose form may have changed in an upgrade.

        An event, which comes with its `line`, is only noted if it cannot be understood. An answer that cannot be
        understood would leave the turn hanging, so it ends the run.
        """
        try:
            handle()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if line:
                self._driver.report_notice(f"cannot understand a message from the harness ({error!r}): {line[:300]!r}")
            else:
                self._end("crash", f"gave an answer that agent-fleet cannot understand ({error!r})")

    def _reap(self) -> None:
        self._limits.check()
        for child in list(self._children):
            child.reap()

    def _on_harness_exit(self, status: int) -> None:
        if self._asked_to_stop:
            self._end("asked", "")
        elif self._restarting or (self._harness and self._driver.should_restart(self._harness.output)):
            self._restarting = False
            self._start_harness()
        elif status == -signal.SIGKILL and self._limits.had_recent_oom_kill():
            self._end("memory", "was killed because memory ran out")
        elif status < 0:
            self._end("crash", f"was killed by signal {-status} ({signal.strsignal(-status)})")
        else:
            self._end("crash", f"exited with status {status}")

    # These methods end the run.

    def _on_terminate(self) -> None:
        self._asked_to_stop = True
        if self._harness and self._harness.running:
            # It gets a moment to save its conversation. When we exit, systemd kills whatever is left.
            self._loop.after(self._driver.seconds_to_save(_HARNESS_EXIT_SECONDS), lambda: self._end("asked", ""))
            # During a turn, the model would be told that its tools have failed.
            ends_relay = not self._in_turn and self._driver.exits_sooner_without_relay()
            relay = self._harness.kill_helper(Script.RELAY) if ends_relay else None
            self._terminate_harness(relay, deadline=time.monotonic() + _RELAY_EXIT_SECONDS)
        else:
            self._end("asked", "")

    def _terminate_harness(self, relay: int | None, *, deadline: float) -> None:
        """Send the harness SIGTERM as soon as it has noticed that this relay has ended, or else at the deadline."""
        assert self._harness
        if relay and os.path.exists(f"/proc/{relay}") and time.monotonic() < deadline:
            self._loop.after(_RELAY_POLL_SECONDS, lambda: self._terminate_harness(relay, deadline=deadline))
        else:
            self._harness.signal(signal.SIGTERM)

    def _end(self, why: Why, text: str) -> None:
        """Begin to end the run. Its last hooks run first, unless the worker is only hibernating."""
        if self._ending:
            return
        self._ending = True
        if self._hooks and not self._hibernating:
            self._loop.after(self.plan["conduct"]["stopSeconds"], lambda: self._exit(why, text))
            self._hooks.on_run_ending(was_asked=why == "asked", then=lambda: self._exit(why, text))
        else:
            self._exit(why, text)

    def _exit(self, why: Why, text: str) -> None:
        """Send the last event, and exit once the daemon has stored it, or else after logging it."""
        if self._ended:
            return
        self._ended = True
        text = self._redact(text)
        output = self._redact(self.harness_output())
        self._link.send({"type": "ended", "why": why, "text": text, "output": output})
        status = 0 if why == "asked" else 1

        def give_up() -> None:
            print(f"{text}\n{output}", file=sys.stderr, flush=True)
            os._exit(status)

        self._link.when_flushed(lambda: os._exit(status))
        # A partition can last for hours, and the events that wait may hold a reply. A stop still ends the unit.
        if why == "asked" or not self._link.is_on_another_host:
            self._loop.after(_LAST_REPORT_SECONDS, give_up)


def _notify_systemd(state: bytes) -> None:
    address = os.environ["NOTIFY_SOCKET"]
    if address.startswith("@"):  # This is how systemd writes an abstract socket.
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.sendto(state, address)


def _shorten(text: str) -> str:
    """Leave out the middle of a tool's input or output if it is long."""
    if len(text) <= _TOOL_TEXT_CHARS:
        return text
    half = _TOOL_TEXT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
