"""forget, prune and cleanup."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.worker import Worker

Acknowledge = Annotated[bool, Arg("Yes: delete the conversation, log, messages and artifacts for good.")]
Discard = Annotated[bool, Arg("Also delete work in its private workspace that has not landed.")]
Ids = Annotated[list[str] | None, Arg("By default, all of yours. For the operator, that is every worker.", "ID")]


@command("forget", gives="actions", scope="controller", destroys=True)
async def forget(call: Call, id: WorkerId, *, acknowledge: Acknowledge = False, discard: Discard = False) -> Json:
    """Delete an ended worker's record, and all that it kept.

    A folder of yours is not touched. A private workspace goes too, but not while it holds work, unless you say so.
    """
    return await prune(call, [id], acknowledge=acknowledge or discard, discard=discard)


@command("prune", gives="actions", scope="controller", destroys=True)
async def prune(call: Call, ids: Ids = None, *, acknowledge: Acknowledge = False, discard: Discard = False) -> Json:
    """Forget ended workers now, without waiting for their retention.

    Without ids, a manager forgets all of its own workers, and the operator forgets those of every manager.
    Without --acknowledge, it only lists what would go.
    """
    import functools

    from fleet.maintenance import cleanup
    from fleet.workspaces import delete as workspaces_delete

    store = call.core.records.store
    # A request that is repeated after a crash may find its work done.
    ids = ids and [each for each in ids if store.worker(each) or not store.journal.was_forgotten(each, call.sent_at)]
    own = (worker for worker in store.newest_workers() if worker.ended_at and call.manages(worker))
    workers: list[Worker] = list(own) if ids is None else [find_own(call, each, "forget") for each in ids]
    if live := [worker.id for worker in workers if worker.ended_at is None]:
        raise FleetError(
            ErrorCode.BUSY, f"cannot forget {live[0]}: it has not ended", f"first: agent_fleet stop {live[0]}"
        )
    for worker in workers if ids and not discard else []:
        if worker.owns_checkout and (row := store.workspace_of(worker)):
            await workspaces_delete.check_holds_nothing(call.core, row, call.env)
    reasons = {worker.id: await _what_goes(call, worker, discard=discard) for worker in workers}
    if workers and not acknowledge:
        listed = "".join(f"\n  {worker_id}: {reason}" for worker_id, reason in reasons.items())
        message = f"this would delete the conversation, log, messages and artifacts of these workers:{listed}"
        raise FleetError(ErrorCode.USAGE, message, "if you mean it, add --acknowledge")
    delete = functools.partial(cleanup.forget, call.core, env=call.env, discard=discard)
    items = [cleanup.Item("record", w.id, f"as asked; {reasons[w.id]}", functools.partial(delete, w)) for w in workers]
    return _checked(call, {"actions": await cleanup.carry_out(call.core, items, execute=True)})


async def _what_goes(call: Call, worker: Worker, *, discard: bool) -> str:
    """Say whose worker this is, and what unlanded work `--discard` takes with it."""
    from fleet.workspaces import delete as workspaces_delete

    row = call.core.records.store.workspace_of(worker) if worker.owns_checkout and discard else None
    lost = row.unlanded_work if row else []
    if row and row.changes != row.seen:
        lost = await workspaces_delete.unlanded_work(call.core, row, call.env)
    return f"its manager is {worker.manager}" + (f", and its unlanded work goes too: {', '.join(lost)}" if lost else "")


@command("cleanup", gives="actions executed", destroys=True, needs=("saved_settings",))
async def clean_up(call: Call, *, execute: Annotated[bool, Arg("Do it, instead of only showing it.")] = False) -> Json:
    """Show what is due to go: expired workers, old records, landed workspaces, orphan folders and caches.

    A timer does this too.
    """
    from fleet.maintenance import cleanup

    async with cleanup.one_at_a_time:
        if execute:
            cleanup.trim(call.core)
        actions = await cleanup.carry_out(call.core, await cleanup.plan(call.core, call.manages), execute=execute)
    return _checked(call, {"actions": actions, "executed": execute})


def _checked(call: Call, result: Json) -> Json:
    """Pass the actions' warnings on, and fail if any action did."""
    for action in result["actions"]:
        for warning in action["warnings"]:
            call.send_progress({"warning": warning})
    if left := [each for each in result["actions"] if each["status"] not in ("planned", "done")]:
        message = (
            f"{len(left)} of {len(result['actions'])} could not be deleted; {left[0]['name']}: {left[0]['reason']}"
        )
        raise FleetError(ErrorCode.NOT_CLEANED, message, "mend that, and try again", **result)
    return result
