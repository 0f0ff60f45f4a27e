"""The shim: it proves the sandbox, starts the harness, and stands between it and the daemon."""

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

from fleet.drivers.base import Driver
from fleet.drivers.unprompted import is_unprompted
from fleet.entry_points import Script, script_command
from fleet.shim import kernel
from fleet.shim.child import Child
from fleet.shim.confine import confine
from fleet.shim.daemon_link import DaemonLink
from fleet.shim.lifecycle_hooks import LifecycleHooks, is_nudge
from fleet.shim.limit_events import Pressure
from fleet.shim.loop import Loop
from fleet.shim.redact import redact, tokens_in
from fleet.shim.write_files import write_files
from fleet.wire import SERVER_NAME, Json, encode

if TYPE_CHECKING:
    from fleet.wire_types import Event, Plan, Why

# Less than the unit's default stop time-out, which leaves time to report.
_HARNESS_EXIT_SECONDS = 3
_LAST_REPORT_SECONDS = 20
_TOOL_TEXT_CHARS = 4000


class Shim:
    plan: Plan
    _driver: Driver

    def __init__(self, socket_path: str) -> None:
        self._loop = Loop()
        self._link = DaemonLink(self._loop, socket_path, self._on_order)
        self._pressure = Pressure(self._loop, self.emit)
        self._secrets: set[str] = set()
        self._login_folder: str | None = None
        self._harness: Child | None = None
        self._children: list[Child] = []
        # A daemon that restarts offers again whatever it is unsure of.
        self._taken: set[tuple[str, int]] = set()
        self._in_turn: set[str] = set()
        self._to_interrupt: set[str] = set()
        self._asked_to_stop = False
        self._restarting = self._hibernating = self._ending = False
        self._hooks: LifecycleHooks | None = None
        self._ended = False

    def run(self) -> NoReturn:
        self._loop.on_signal(signal.SIGTERM, self._on_terminate)
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        self._link.connect()
        self._loop.run()

    # What a driver may ask for.

    def write(self, message: Json) -> None:
        assert self._harness
        self._harness.stdin.write(encode(message))

    def has_state(self, pattern: str) -> bool:
        import glob

        return any(glob.iglob(pattern, root_dir=self.plan["stateFolder"]))

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        self._loop.after(seconds, callback)

    def harness_output(self) -> str:
        return self._harness.output if self._harness else ""

    def restart(self) -> None:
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
        from fleet.shim.http import Exchange

        def on_answer(status: int, content: bytes) -> None:
            if status and on_line is None:
                self._understand(lambda: done(status, content), b"")
            else:  # The harness may be dying, and its exit says more.
                self.after(_HARNESS_EXIT_SECONDS, lambda: done(status, content))

        def on_streamed(line: bytes) -> None:
            assert on_line
            self._understand(lambda: on_line(line), line)

        Exchange(on_answer, on_streamed if on_line else None).send(self._loop, port, head, body)

    def emit(self, event: Event) -> None:
        if event["type"] == "turnEnded" and self._hooks and not any(map(is_unprompted, event["messages"])):
            self._hooks.on_turn_ended(event)
        elif event["type"] != "seen" or not is_nudge(event["message"]):
            self._report(event)

    def _report(self, event: Event) -> None:
        if self._ended:
            return
        if event["type"] == "ended":
            self._end(event["why"], event["text"])
            return
        for key, value in cast(Json, event).items():  # Before anything is cut, which could leave half of a secret.
            if key in ("text", "input", "output"):
                cast(Json, event)[key] = self._redact(value)
        if event["type"] == "toolStarted":
            event["input"] = _shorten(event["input"])
        elif event["type"] == "toolEnded":
            event["output"] = _shorten(event["output"])
        elif event["type"] == "turnEnded":
            self._in_turn -= set(event["messages"])
        elif event["type"] == "ready":
            _notify_systemd(b"READY=1")
        self._link.send(event)
        if event["type"] == "seen" or event["type"] == "turnStarted":
            self._in_turn.add(event["message"])
            self._interrupt_if_due()

    def _redact(self, text: str) -> str:
        if self._login_folder:
            self._secrets |= tokens_in(self._login_folder)
        return redact(text, self._secrets)

    # Orders from the daemon.

    def _on_order(self, order: Json) -> None:
        if order["type"] == "refused":
            sys.exit("the daemon does not know this run")
        self._hibernating |= order["type"] == "hibernate"
        if self._asked_to_stop or self._ending:
            return
        if order["type"] == "welcome" and order["plan"]:
            self._start(order["plan"])
        elif order["type"] == "offer" and (order["id"], order["repeat"]) not in self._taken:
            self._taken.add((order["id"], order["repeat"]))
            if order["kind"] == "check":
                self._check(order["id"], order["text"])
            elif order["kind"] == "describe":
                self._driver.list_models(order["id"])
            else:
                if self._hooks:
                    self._hooks.on_message(order["text"])
                self._driver.deliver(order["id"], order["text"])
        elif order["type"] == "interrupt":
            self._to_interrupt.add(order["id"])
            self._interrupt_if_due()
        elif order["type"] == "terminal":
            from fleet.shim.interactive import command_for

            try:
                argv = command_for(order, self.plan, self._driver)
            except (OSError, ValueError) as error:
                self._end("start", str(error))
            else:
                self._run(argv, b"", lambda *_: None)

    def _start(self, plan: Plan) -> None:
        self.plan = plan
        if zone := plan["env"].get("TZ"):  # A harness may say when a limit resets, in its own local time.
            os.environ["TZ"] = zone
            time.tzset()
        self._secrets, self._login_folder = set(plan["secrets"]), plan["loginFolder"]
        try:
            findings, warnings = confine(plan)
        except OSError as error:
            self._end("sandbox", f"it cannot be completed ({error})")
            return
        self.emit({"type": "proved", "findings": findings})
        needed = (finding for finding, proof in zip(findings, plan["proofs"], strict=True) if proof["required"])
        if broken := [f"{each['promise']} ({each['detail']})" for each in needed if each["status"] != "held"]:
            self._end("sandbox", "; ".join(broken))
            return
        for warning in warnings:
            self.emit({"type": "warning", "text": warning})
        try:
            if plan["confinement"] and (exits := plan["confinement"]["exits"]):
                from fleet.shim.proxy_link import ProxyLink

                ProxyLink(self._loop, exits, self.emit)
            kernel.become_untraceable()
            write_files(plan)
            os.chdir(plan["cwd"])
            self._driver = importlib.import_module(f"fleet.drivers.{plan['driver']}.protocol").Protocol(plan, self)
        except OSError as error:
            self._end("start", str(error))
            return
        if plan["isBare"]:
            self._driver.report_ready("", resumed=False)
        else:
            self._hooks = LifecycleHooks(plan["conduct"], self._run_hook, self._report, self._driver.deliver)
            self._hooks.run(
                ["on_start"], lambda problem: self._end("start", problem) if problem else self._probe_servers()
            )

    def _probe_servers(self) -> None:
        """Warn of each of the role's MCP servers that can't start in the sandbox, and then start the harness."""
        pending = self.plan["servers"].keys() - {SERVER_NAME}
        command = script_command(Script.PROBE_SERVER)
        if self.plan["env"].get("BASH_ENV") in self.plan["files"]:  # A server may need what `shell_rc` sets.
            command = ["/bin/bash", "--norc", "-c", 'exec "$@"', "bash", *command]

        def probed(name: str, status: int, output: str) -> None:
            if status:
                self._driver.report_server_failure(name, output.strip())
            pending.remove(name)
            if not pending:
                self._start_harness()

        if not pending:
            self._start_harness()
        for name in sorted(pending):
            self._run(command, encode(self.plan["servers"][name]), functools.partial(probed, name))

    def _start_harness(self) -> None:
        if self._ending:
            return
        argv = [*self.plan["command"], *self._driver.arguments()]
        try:
            self._harness = Child(self._loop, argv, self.plan["env"], self._on_harness_exit, self._on_harness_line)
        except (OSError, ValueError) as error:
            self._end("start", str(error))
        else:
            self._children.append(self._harness)
            self._driver.start()

    def _interrupt_if_due(self) -> None:
        # Only once the message's turn has begun: a harness ignores an interrupt that comes before that.
        if due := self._to_interrupt & self._in_turn:
            self._to_interrupt -= due
            if any(map(is_unprompted, due)):
                self._driver.unprompted.interrupt()
            elif self._hooks and self._hooks.interrupt():
                self._driver.interrupt()

    def _check(self, message_id: str, command: str) -> None:
        def report(code: int, output: str) -> None:
            self.emit({"type": "checked", "message": message_id, "exitCode": code, "output": output})

        self._run(["/bin/sh", "-c", command], b"", report)

    def _run_hook(self, argv: list[str], event: Json, then: Callable[[str], None]) -> None:
        self._run(argv, encode(event), lambda code, output: then((output.strip() or f"status {code}") if code else ""))

    def _run(self, argv: list[str], given: bytes, then: Callable[[int, str], None]) -> None:
        def on_exit(status: int) -> None:
            self._children.remove(child)
            then(status if status >= 0 else 128 - status, child.output)

        try:
            child = Child(self._loop, argv, self.plan["env"], on_exit, given=given)
        except OSError as error:  # As at the task limit.
            then(126, str(error))
        else:
            self._children.append(child)

    # The harness's side.

    def _on_harness_line(self, line: bytes) -> None:
        assert self._harness
        text = line.decode(errors="replace")
        try:
            message = json.loads(text)
        except ValueError:
            message = None
        if isinstance(message, dict):
            self._understand(lambda: self._driver.receive(message), line)
        else:
            self._harness.keep(line + b"\n")
            self._understand(lambda: self._driver.receive_text(text), line)

    def _understand(self, take: Callable[[], None], line: bytes) -> None:
        """Harnesses upgrade without us. An odd event is noted; an odd answer would leave the turn hanging."""
        try:
            take()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if line:
                self._driver.report_notice(f"cannot understand a message from the harness ({error!r}): {line[:300]!r}")
            else:
                self._end("crash", f"gave an answer that agent-fleet cannot understand ({error!r})")

    def _reap(self) -> None:
        self._pressure.look()
        for child in list(self._children):
            child.reap()

    def _on_harness_exit(self, status: int) -> None:
        if self._asked_to_stop:
            self._end("asked", "")
        elif self._restarting or (self._harness and self._driver.should_restart(self._harness.output)):
            self._restarting = False
            self._start_harness()
        elif status == -signal.SIGKILL and self._pressure.has_just_killed():
            self._end("memory", "was killed for want of memory")
        elif status < 0:
            self._end("crash", f"was killed by signal {-status} ({signal.strsignal(-status)})")
        else:
            self._end("crash", f"exited with status {status}")

    # Ending.

    def _on_terminate(self) -> None:
        self._asked_to_stop = True
        if self._harness and self._harness.running:
            # It gets a moment to save its conversation. When we exit, systemd kills whatever is left.
            self._harness.signal(signal.SIGTERM)
            self._loop.after(self._driver.seconds_to_save(_HARNESS_EXIT_SECONDS), lambda: self._end("asked", ""))
        else:
            self._end("asked", "")

    def _end(self, why: Why, text: str) -> None:
        if self._ending:
            return
        self._ending = True
        if self._hooks and not self._hibernating:
            self._loop.after(self.plan["conduct"]["stopSeconds"], lambda: self._leave(why, text))
            self._hooks.at_the_end(was_asked=why == "asked", then=lambda: self._leave(why, text))
        else:
            self._leave(why, text)

    def _leave(self, why: Why, text: str) -> None:
        if self._ended:
            return
        self._ended = True
        text, output = self._redact(text), self._redact(self.harness_output())
        self._link.send({"type": "ended", "why": why, "text": text, "output": output})
        status = 0 if why == "asked" else 1

        def give_up() -> None:
            print(f"{text}\n{output}", file=sys.stderr, flush=True)
            os._exit(status)

        self._link.when_flushed(lambda: os._exit(status))
        self._loop.after(_LAST_REPORT_SECONDS, give_up)


def _notify_systemd(state: bytes) -> None:
    address = os.environ["NOTIFY_SOCKET"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.sendto(state, "\0" + address[1:] if address.startswith("@") else address)


def _shorten(text: str) -> str:
    if len(text) <= _TOOL_TEXT_CHARS:
        return text
    half = _TOOL_TEXT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
