"""The daemon's services in the test's own process. No supervisor runs, so no worker ever gets a unit."""

import asyncio
import json
import os
import time
from pathlib import Path

from fleet.cli.parser import parse
from fleet.commands.execute import execute, first_argument
from fleet.commands.registry import function_of
from fleet.credentials.environment import save_environment
from fleet.daemon.wiring import wire_up
from fleet.display import render
from fleet.errors import FleetError
from fleet.model.principal import Principal
from fleet.model.states import State
from fleet.services.request import RequestContext
from fleet.wire import OPERATOR
from tests.support.records import LAUNCH, a_worker


class LocalServices:
    def __init__(self, user):
        self.user = user
        self._runner = asyncio.Runner()
        user.paths.state.mkdir(parents=True)
        self._parts = self._runner.run(wire_up(user.paths, Path(os.environ["XDG_RUNTIME_DIR"])))
        self.store = self._parts.core.records.store

    def close(self):
        self._parts.systemd.close()
        self._runner.close()

    def add_worker(self, worker_id, *, manager=OPERATOR, **launch):
        """Store an idle worker in the user's repository, and return the principal that it calls as."""
        place = {"cwd": str(self.user.repo), "repository": str(self.user.repo / ".git"), "has_tools": True}
        launch = LAUNCH.model_copy(update=place | launch)
        worker = a_worker(State.IDLE, os.urandom(6).hex(), id=worker_id, manager=manager, launch=launch)
        save_environment(self.user.paths, worker.spawn_id, self.user.env, {})
        self.store.save_worker(worker)
        return Principal(worker_id, worker)

    def ok(self, *words, caller=None, cwd=None, as_tool=False):
        """Run a command line as a front end would, and return its JSON."""
        invocation = parse(list(words))
        request = self._request(caller or Principal(invocation.manager or OPERATOR), cwd=cwd, as_tool=as_tool)
        result = self._runner.run(execute(self._parts.services, request, invocation.command, invocation.arguments))
        return json.loads(json.dumps(result, default=list))

    def shown(self, *words):
        """Run a command line, and return the text that the CLI would print."""
        return render.result(parse(list(words)).command.name, self.ok(*words))

    def fails(self, *words, **options):
        """Run a command line that must fail, and return its error."""
        try:
            result = self.ok(*words, **options)
        except FleetError as error:
            return error
        raise AssertionError(result)

    def call_unchecked(self, command, caller, arguments):
        """Call a command's function as a front end that checks nothing would."""

        async def call():
            outcome = function_of(command)(
                first_argument(self._parts.services, self._request(caller), command), **arguments
            )
            return await asyncio.wait_for(outcome, 60) if asyncio.iscoroutine(outcome) else outcome

        return self._runner.run(call())

    def _request(self, principal, *, cwd=None, as_tool=False):
        return RequestContext(
            principal=principal,
            id=os.urandom(6).hex(),
            sent_at=time.time(),
            cwd=str(cwd or self.user.repo),
            env=self.user.env,
            as_tool=as_tool,
            send_progress=lambda _: None,
        )
