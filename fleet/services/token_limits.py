"""Refuses a caller of the HTTP API whatever its token does not allow.

A token that is not `full` must not lead to a process outside a sandbox, or to a wider sandbox. Three checks see to
that. This module checks a request's arguments. `Granter` refuses to widen a live worker. `launch/resolve.py` refuses a
worker without a sandbox if the caller's variables have `SANDBOXED_ONLY`, which jobs and controllers inherit.
A drain adds that variable for a task that such a token has written to, or whose files, links or notes it has changed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fleet.errors import ErrorCode, FleetError, needs_full_token
from fleet.manifest.model import Command
from fleet.model.principal import SANDBOXED_ONLY
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions
from fleet.services import token_arguments
from fleet.services.request import RequestContext
from fleet.teams import pipelines, planning
from fleet.wire import Json
from fleet.workers.core import Core

# These give a worker no words and no work, so they are safe even if it has no sandbox.
_SAFE_FOR_ANY_WORKER = ("stop", "interrupt", "hibernate", "renew", "forget", "prune", "review-mark", "review-remove")
_WORKER_ARGUMENTS = ("id", "ids", "to", "worker", "review")
# In these families, `id` names something other than a worker.
_OTHER_IDS = ("task", "pipeline", "memory", "file", "link", "scratch")


async def limited(core: Core, request: RequestContext, command: Command, arguments: Json) -> RequestContext:
    """Refuse a call that the caller's token does not allow. Otherwise return the request to run the call with."""
    if request.principal.access == "full":
        return request
    token_arguments.check(request.principal.access, command, arguments)
    request = replace(request, env={**request.env, SANDBOXED_ONLY: "1"})
    if token_arguments.only_reads(command, arguments):
        return request
    if command.name not in _SAFE_FOR_ANY_WORKER:
        for worker in _addressed_workers(core, command, arguments):
            if not worker.launch.hardened:
                raise needs_full_token(f"give work to {worker.id}, which has no sandbox")
    if command.name in ("task create", "task update"):
        await _check_task_is_sandboxed(core, request, arguments)
    return request


def _addressed_workers(core: Core, command: Command, arguments: Json) -> Iterator[Worker]:
    """Yield each worker that a call names, or that it may reach without naming it."""
    store = core.records.store
    keys = [key for key in _WORKER_ARGUMENTS if key != "id" or command.family not in _OTHER_IDS]
    values = [arguments[key] for key in keys if arguments.get(key)]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    yield from filter(None, map(store.worker, names))
    for worker in store.live_workers():
        may_be_answered = worker.question and (worker.question.id in names or not names)
        if command.name == "broadcast" or (may_be_answered and command.family in ("choices", "intercom")):
            yield worker


async def _check_task_is_sandboxed(core: Core, request: RequestContext, arguments: Json) -> None:
    """Refuse to write a task whose role has no sandbox, since no drain would then run that task."""
    stored = core.records.store.tasks.get(arguments.get("id") or "")
    roles = [arguments.get("role"), *(arguments.get("stages") or "").split(",")]
    roles += [stored.role, *stored.stages] if stored else []
    folder = str(Path(request.cwd or "/"))

    def roles_of(pipeline: str) -> list[str | None]:
        files = pipelines.files(core.paths.config, planning.project_root(core, folder, request.env))
        return [stage.role for stage in pipelines.load(files[pipeline]).walk()] if pipeline in files else []

    for pipeline in filter(None, [arguments.get("pipeline"), stored.pipeline if stored else None]):
        roles += await asyncio.to_thread(roles_of, pipeline)
    for role in set(filter(None, roles)):
        try:
            await core.runner.plan_launch(
                SpawnOptions(role=role),
                worker_id=None,
                earlier=None,
                fresh=True,
                caller_cwd=folder,
                env=request.env,
                leaves_workspace=False,
            )
        except FleetError as error:
            if error.code == ErrorCode.FORBIDDEN:  # The command itself reports any other mistake.
                raise
