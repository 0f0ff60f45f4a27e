"""Runs the commands that need no daemon when a daemon serves them, and checks a calling worker's authority.

Those commands read the config, the roles and PATH with blocking calls, so each runs in a thread. The records belong to
the event loop, so a check of a worker's authority goes back to the loop, and the thread waits for it.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fleet.launch.resolve import LaunchPlan
from fleet.routing.options import SpawnOptions
from fleet.services.access import Access
from fleet.services.local_context import CallerContext
from fleet.services.request import RequestContext
from fleet.workers import admission, delegation
from fleet.workers.core import Core

Outcome = TypeVar("Outcome")

# These commands must not queue behind clones in the shared threads. Nor can they take the reserved threads, because
# they wait for plans that are made there.
_command_threads = ThreadPoolExecutor(2, thread_name_prefix="command")


class LocalCommands:
    """Runs the commands with `where="either"` for the daemon's callers."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._access = access

    async def run(self, request: RequestContext, function: Callable[[CallerContext], Outcome]) -> Outcome:
        """Call a command's function in a thread, with the context of the request's caller."""
        authority = _CallingWorker(self._core, self._access, request) if request.principal.worker else None
        caller = CallerContext(paths=self._core.paths, cwd=request.cwd, env=request.env, worker=authority)
        variables = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(_command_threads, variables.run, function, caller)


class _CallingWorker:
    """Implements `WorkerAuthority`, which explains each method. It is made on the loop, and used in a thread."""

    def __init__(self, core: Core, access: Access, request: RequestContext) -> None:
        self._core = core
        self._access = access
        self._request = request
        self._principal = request.principal
        self._loop = asyncio.get_running_loop()

    @property
    def is_sandboxed(self) -> bool:
        return self._principal.is_sandboxed

    def require_command(self, name: str) -> None:
        self._request.require_command(name)

    def check_current_folder(self) -> None:
        async def check() -> None:
            await delegation.check_request(
                self._core.records.store,
                self._access.own_worker(self._principal),
                SpawnOptions(),
                caller_cwd=self._request.cwd,
                env=self._request.env,
                paths=self._core.paths,
            )

        self._on_the_loop(check())

    def check_manages(self, worker_id: str, verb: str) -> None:
        async def check() -> None:
            self._access.find_managed(self._principal, worker_id, verb)

        self._on_the_loop(check())

    def plan_spawn(self, options: SpawnOptions, worker_id: str | None, *, fresh: bool) -> LaunchPlan:
        spawn = admission.SpawnRequest(
            spawn_id=self._request.id,
            worker_id=worker_id,
            task=None,
            options=options,
            fresh=fresh,
            tethered=False,
            caller=self._principal,
            caller_cwd=self._request.cwd,
            env=self._request.env,
        )
        return self._on_the_loop(admission.plan(self._core, spawn))

    def _on_the_loop(self, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
