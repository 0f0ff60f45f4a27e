"""Asks a worker for the message of work that it has left uncommitted."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.engine import Pause
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.workspace import Work
from fleet.routing.options import SpawnOptions
from fleet.wire import Json
from fleet.workspaces import landing_plan, messages, snapshots
from fleet.workspaces.landing_state import Landing

QUESTION = (
    "Your uncommitted changes are being landed, and need a commit message.\n"
    "Use no tool, and reply with only that message: a subject of at most 72 characters, and a short body if it helps."
)
_SECONDS = 120


def may_be_needed(landing: Landing, work: Work) -> bool:
    """Say whether the work may lack a message, and its worker can be asked for one."""
    if landing.summary or landing.params.dry_run or landing.mode == "none" or work.snapshot == work.head:
        return False
    workers = landing.core.records.workers
    worker = workers.find(landing.worker.id)
    remembers_work = bool(worker.conversation.session_id) and not worker.launch.one_shot
    is_free = worker.ended_at is not None or (workers.is_at_rest(worker) and not worker.question)
    return remembers_work and is_free and not landing.is_called_by_its_worker


def earlier_result(landing: Landing, key: str) -> Json | None:
    """Return the result of the step with this key, or of another one in which this landing has asked already."""
    steps = landing.context.store.steps.of(landing.context.job.id)
    done = (step for step in steps if step.key.startswith("message ") and step.state == "done")
    return next((step.result for step in done if step.result or step.key == key), None)


async def ask(landing: Landing, work: Work, attempt_id: str) -> Json:
    """Ask for the message, if the work could land and lacks only that. Return the answer and any warnings."""
    if not await _lacks_only_a_message(landing, work):
        return {}
    context, worker = landing.context, landing.worker
    options = SpawnOptions(cwd=worker.launch.cwd, job=context.job.id)
    answer, problem = "", ""
    try:
        async with asyncio.timeout(_SECONDS + worker.launch.start_seconds):
            turn = await worker_turn.take_turn(context, attempt_id, worker.id, options, QUESTION)
        summary = turn.statement.summary if turn.statement and turn.statement.kind == "done" else ""
        answer = messages.from_answer(summary or turn.reply, QUESTION)
    except TimeoutError:
        problem = "it did not answer in time"
    except Pause:
        problem = "it asked a question instead"
    except FleetError as error:
        problem = error.message
    await _stop_if_resumed(landing, attempt_id)
    warnings = [f"{worker.id} gave no commit message, so the landing wrote one: {problem}"] if problem else []
    # Its turn has made the last snapshot stale, and the work would be listed as unlanded.
    with contextlib.suppress(FleetError):
        if (await snapshots.snapshot(landing.core, landing.workspace.id, landing.env)).work.tree != work.tree:
            warnings.append(f"{worker.id} changed files when it was asked for a commit message, and those do not land")
    return {"answer": answer, "warnings": warnings}


async def _lacks_only_a_message(landing: Landing, work: Work) -> bool:
    """Say whether to ask. Work that is refused or sent back is not worth a turn, and the next step reports why."""
    try:
        onto = await landing_plan.find_target(landing)
        return (await asyncio.to_thread(landing_plan.Planner(landing, work).plan, onto)).lacks_message
    except FleetError:
        return False


async def _stop_if_resumed(landing: Landing, attempt_id: str) -> None:
    workers = landing.core.records.workers
    worker = workers.find(landing.worker.id)
    if worker.spawn_id == attempt_id and worker.ended_at is None:
        workers.begin_stop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its task ended"))
        await workers.until_ended(worker)
