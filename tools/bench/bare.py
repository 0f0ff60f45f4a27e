"""A harness as a plain child process, with the flags, settings and protocol that a worker has."""

import importlib
import json
import os
import subprocess
from pathlib import Path

from fleet.launch.resolve import plan_launch
from fleet.model.states import State
from fleet.model.worker import Conversation
from fleet.paths import FleetPaths
from fleet.routing.options import SpawnOptions
from fleet.runner.local.run_spec import prepare
from fleet.shim.write_files import write_files
from tests.support.records import a_worker, save_variables


class Bare:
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
        self.plan = prepare(worker, home, user.home, has_namespaces=True).plan
        write_files(self.plan)

    def write(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def emit(self, event):
        self.events.append(event["type"])
        self.plan["sessionId"] = event.get("sessionId", self.plan["sessionId"])

    def has_state(self, pattern):
        return any(Path(self.plan["stateFolder"]).glob(pattern))

    def start(self):
        """After a stop, this resumes its conversation."""
        self.driver = importlib.import_module(f"fleet.drivers.{self.plan['driver']}.protocol").Protocol(self.plan, self)
        self.events = []
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [*self.plan["command"], *self.driver.arguments()]
        self.process = subprocess.Popen(command, env=self.plan["env"], cwd=self.plan["cwd"], **streams)
        self.driver.start()
        self.until("ready")

    def start_and_ask(self, task):
        self.start()
        self.ask(task)

    def ask(self, task):
        self.events.clear()
        self.driver.deliver(os.urandom(6).hex(), task)
        self.until("turnEnded")

    def until(self, kind):
        while kind not in self.events:
            self.driver.receive(json.loads(self.process.stdout.readline()))

    def stop(self):
        self.process.terminate()
        self.process.communicate()
