"""Runs a harness as a plain child process, with the flags, settings and protocol that a worker has."""

import contextlib
import importlib
import json
import os
import signal
from pathlib import Path

from fleet.launch.resolve import plan_launch
from fleet.model.states import State
from fleet.model.worker import Conversation
from fleet.paths import FleetPaths
from fleet.routing.options import SpawnOptions
from fleet.runner.local.run_spec import prepare
from fleet.shim.child import Child
from fleet.shim.http import Exchange
from fleet.shim.loop import Loop
from fleet.shim.write_files import write_files
from fleet.wire import encode
from tests.support.records import a_worker, save_variables

_EXIT_POLL_SECONDS = 0.001
_MOST_SECONDS = 120


class _Reached(Exception):
    """Ends the loop once the event that the caller waits for has come."""


class Bare:
    """Drives a harness with its real driver, but without a sandbox, a unit, a daemon or agent-fleet's tools."""

    def __init__(self, user, harness):
        home = FleetPaths("bare", user.home / "bare", user.home / "bare")
        spawn_id = os.urandom(6).hex()
        options = SpawnOptions(harness=harness, permission_profile="trusted")
        launch = plan_launch(
            options, worker_id=None, earlier=None, fresh=False, caller_cwd=str(user.repo), env=user.env, paths=home
        ).launch
        worker = a_worker(State.STARTING, spawn_id).model_copy(
            update={"launch": launch.model_copy(update={"has_tools": False}), "conversation": Conversation(id=spawn_id)}
        )
        save_variables(home, spawn_id, user.env)
        self._plan = prepare(worker, home, user.home, has_namespaces=True).plan
        write_files(self._plan)
        self._loop = Loop()
        self._awaited = None

    def start(self):
        """Start the harness, and wait until it is ready. After a stop, this resumes its conversation."""
        protocol = importlib.import_module(f"fleet.drivers.{self._plan['driver']}.protocol").Protocol
        self._driver = protocol(self._plan, self)
        self._start_process()
        self._until("ready")

    def ask(self, task):
        """Send a message, and wait for the end of its turn."""
        self._driver.deliver(os.urandom(6).hex(), task)
        self._until("turnEnded")

    def start_and_ask(self, task):
        self.start()
        self.ask(task)

    def stop(self):
        """Send the harness SIGTERM, and wait until it has exited."""
        self._child.signal(signal.SIGTERM)
        self._await_exit(lambda: self.emit({"type": "exited"}))
        self._until("exited")

    # These methods implement `ShimApi`, for the driver.

    def write(self, message):
        self._child.stdin.write(encode(message))

    def emit(self, event):
        self._plan["sessionId"] = event.get("sessionId", self._plan["sessionId"])
        assert event["type"] != "ended" or self._awaited == "exited", event
        if event["type"] == self._awaited:
            self._loop.after(0, _raise_reached)

    def has_state(self, pattern):
        return any(Path(self._plan["stateFolder"]).glob(pattern))

    def after(self, seconds, callback):
        self._loop.after(seconds, callback)

    def harness_output(self):
        return self._child.output

    def restart(self):
        self._child.kill_with_descendants()
        self._await_exit(self._start_process)

    def http(self, port, head, body, *, done, on_line):
        def on_answer(status, content):
            if status and on_line is None:  # Any other end means that the harness is exiting.
                done(status, content)

        Exchange(on_answer, on_line).send(self._loop, port=port, head=head, body=body)

    def _start_process(self):
        command = [*self._plan["command"], *self._driver.arguments()]
        with contextlib.chdir(self._plan["cwd"]):
            self._child = Child(self._loop, command, self._plan["env"], on_exit=lambda _: None, on_line=self._on_line)
        self._driver.start()

    def _on_line(self, line):
        if line.startswith(b"{"):
            self._driver.receive(json.loads(line))
        else:
            self._driver.receive_text(line.decode())

    def _await_exit(self, then):
        self._child.reap()
        if self._child.running:
            self._loop.after(_EXIT_POLL_SECONDS, lambda: self._await_exit(then))
        else:
            # The caller may not have begun to wait yet.
            self._loop.after(0, then)

    def _until(self, kind):
        """Run the loop until the driver reports an event of this kind."""
        self._awaited = kind
        self._loop.after(_MOST_SECONDS, self._give_up)
        with contextlib.suppress(_Reached):
            self._loop.run()

    def _give_up(self):
        raise AssertionError(f"the bare harness never reported {self._awaited}: {self._child.output}")


def _raise_reached():
    raise _Reached
