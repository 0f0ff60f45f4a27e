"""One turn of a worker, on behalf of a job."""

from __future__ import annotations

from fleet.errors import FleetError
from fleet.routing.route import Wishes
from fleet.store.records import Message, Reason
from fleet.store.states import State
from fleet.workers import admission
from fleet.workers.jobs import Run


async def take_turn(run: Run, token: str, worker_id: str, wishes: Wishes, text: str, *, keep: bool = False) -> Message:
    """A worker that isn't live is spawned or resumed for it and, unless it is to be kept, stopped afterwards."""
    fleet, ledger, store = run.fleet, run.fleet.ledger, run.store
    if store.message(token) is None:
        if (worker := store.worker(worker_id)) and worker.launch.one_shot:
            await ledger.until_ended(worker)
        elif worker:
            await ledger.until_left(worker, [State.STOPPING])
        if (worker := store.worker(worker_id)) and worker.ended_at is None:
            fleet.post.to_worker(run.caller, token, worker, text)
        else:
            spawn = admission.Spawn(token, worker_id, text, wishes, False, False, run.caller, wishes.cwd, run.env)
            admission.admit(ledger, fleet.home, spawn)
    worker = ledger.find(worker_id)
    message = await ledger.until_closed(worker, token)
    store.mail.mark_read(message.mailbox or "", [token, f"{worker.spawn_id}-ended"], token)
    if worker.spawn_id == token and not keep:
        ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message="its task ended"))
        await ledger.until_ended(worker)
    if reason := message.reason:
        raise FleetError(reason.code, f"{worker_id} did not answer ({reason.code}): {reason.message}", reason.hint)
    return message
