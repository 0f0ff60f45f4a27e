"""A user whose command lines run in the test's own process, against the daemon's real services.

No supervisor runs, so no worker gets a unit. A spawn is admitted as usual, and its worker is then recorded as idle.
A command that waits for a harness or a sandbox, such as `run`, `ask` or `stop`, can only be tested for its refusals.
"""

import asyncio
import functools
import json
import os
import shutil
import time
from pathlib import Path
from unittest import mock

from fleet.cli import main as cli
from fleet.client import Client
from fleet.commands.execute import call_function
from fleet.daemon import requests
from fleet.daemon.wiring import wire_up
from fleet.errors import ErrorCode, FleetError
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.services.request import RequestContext
from fleet.wire import OPERATOR, encode
from tests.support.in_process import command_line, process_in
from tests.support.records import LAUNCH, a_worker, save_variables
from tests.support.user import User

# This only keeps a test from hanging when its command waits for the supervisor.
_LONGEST_CALL_SECONDS = 30


class _DirectClient(Client):
    """Hands each request to the services, in place of a socket."""

    def __init__(self, services, worker, as_tool, *arguments, **options):
        super().__init__(*arguments, **options)
        self._services = services
        self._worker = worker
        self.as_tool = as_tool

    def call(self, command, arguments, *, is_open_ended=False):
        document = {"command": command, "arguments": arguments, "id": os.urandom(6).hex(), "sentAt": time.time()}
        document |= {"cwd": self.cwd, "env": dict(self.env), "manager": self.manager, "asTool": self.as_tool}
        return self._services.answer(encode(document), self._worker, self.on_note)

    def daemon_is_running(self):
        return self._services.has_started

    def set_up(self, **_):
        raise AssertionError("this command needs a real daemon: use the `user` or `tiny` fixture")


class LocalServices(User):
    """Has a `User`'s `cli`, `ok` and `fails`, which also take the calling `worker`'s id, and `as_tool`."""

    def __init__(self, model):
        super().__init__(model)
        self._runner = asyncio.Runner()
        self._own_environment = dict(os.environ)

    @functools.cached_property
    def _parts(self):
        """Build the services at their first use, which is when a daemon would start and read the config."""
        self.paths.state.mkdir(parents=True, exist_ok=True)
        parts = self._runner.run(wire_up(self.paths, Path(self._own_environment["XDG_RUNTIME_DIR"])))
        spawning = parts.services.spawning
        spawning.until_ready = functools.partial(self._ready_at_once, spawning.until_ready)
        spawning._timers.ensure_background_support = lambda *_: None  # It would install a timer's units.
        return parts

    @property
    def has_started(self):
        return "_parts" in vars(self)

    @property
    def all(self):
        return self._parts.services

    @property
    def core(self):
        return self._parts.core

    @property
    def store(self):
        return self._parts.core.records.store

    def leave(self):
        if self.has_started:
            self._parts.systemd.close()
        self._runner.close()
        shutil.rmtree(self.home)

    def start(self, *arguments, **options):
        raise AssertionError("a process would start a real daemon: use the `user` or `tiny` fixture")

    def cli(self, *arguments, cwd=None, worker=None, as_tool=False):
        """Run a command line with the user's environment and folder, and return its status and output."""
        caller = self.store.worker(worker) if worker else None
        folder = cwd or (caller.launch.cwd if caller else self.repo)
        with mock.patch.object(cli, "Client", functools.partial(_DirectClient, self, caller, as_tool)):
            return command_line(arguments, cwd=folder, env=self.env, worker_socket="unused.sock" if caller else None)

    def inside(self, worker, *words, **options):
        """Run a command line as a worker, and return its JSON, whether that is a result or an error."""
        return json.loads(self.cli(*words, "--json", worker=worker, **options).stdout)

    def answer(self, line, worker, send_note):
        """Answer a request's line as the daemon does, which has neither the caller's folder nor its variables."""

        async def run(services):
            with requests.as_fleet_errors(self.paths):
                request = requests.Request.model_validate(requests.parse(line))
                return await requests.run(services, request, worker.unit if worker else None, send_note)

        with process_in("/", self._own_environment):
            try:
                return json.loads(json.dumps(self._finish(run(self._parts.services)), default=list))
            except FleetError as error:
                raise FleetError.from_json(json.loads(encode(error.to_json()))) from None

    def run(self, coroutine):
        """Run a coroutine on the services' loop, and return its result."""
        return self._finish(coroutine)

    def add_worker(self, worker_id, *, manager=OPERATOR, **launch):
        """Store an idle worker in the user's repository, and return the principal that it calls as."""
        place = {"cwd": str(self.repo), "repository": str(self.repo / ".git"), "has_tools": True}
        launch = LAUNCH.model_copy(update=place | launch)
        spawn_id = os.urandom(6).hex()
        unit = self.paths.worker_unit(worker_id, spawn_id)
        worker = a_worker(State.IDLE, spawn_id, id=worker_id, manager=manager, unit=unit, launch=launch)
        self.store.save_worker(worker)
        save_variables(self.paths, spawn_id, self.env)
        return Principal(worker_id, worker)

    def end(self, worker_id):
        """Record a worker as stopped, with a conversation that a spawn can resume."""
        workers = self._parts.core.records.workers
        reason = Reason(code=ErrorCode.STOPPED, message="the test stopped it")
        workers.begin_stop(workers.find(worker_id), State.STOPPED, reason)
        worker = workers.find(worker_id)
        with workers.changing(worker):
            worker.conversation.session_id = "session"
            worker.state = State.STOPPED
            worker.ended_at = time.time()

    def request_of(self, caller):
        """Return the context of a new request, as a front end would make it."""
        return RequestContext(
            principal=caller,
            id=os.urandom(6).hex(),
            sent_at=time.time(),
            cwd=str(self.repo),
            env=self.env,
            send_progress=lambda _: None,
        )

    def call_unchecked(self, command, caller, arguments):
        """Call a command's function as a front end that checks nothing would."""
        return self._finish(call_function(self.all, self.request_of(caller), command, arguments))

    def _finish(self, work):
        try:
            return self._runner.run(asyncio.wait_for(work, _LONGEST_CALL_SECONDS))
        except TimeoutError:
            raise AssertionError("this command waits for the supervisor: use the `user` or `tiny` fixture") from None

    async def _ready_at_once(self, until_ready, request, worker):
        workers = self._parts.core.records.workers
        worker = workers.current(worker)
        for state in (State.STARTING, State.IDLE):
            with workers.changing(worker):
                worker.state = state
                worker.became_ready = state is State.IDLE
        return await until_ready(request, worker)
