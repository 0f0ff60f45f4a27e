"""inbox and adopt: a manager's own mail, and another's workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import within
from fleet.errors import ErrorCode, FleetError
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client
    from fleet.model.inbox import InboxItem
    from fleet.model.worker import Worker

_AT_ONCE = 20
_PREVIEW_CHARS = 300
# Time for a `wait` or an `ask` to take a letter, so that it is not announced as well.
_SETTLE_SECONDS = 0.2


@command("inbox", gives="messages", scope="controller", served="default")
async def inbox(
    call: Call,
    *,
    wait: Annotated[bool, Arg("Wait until there is one.")] = False,
    timeout: Timeout = None,
    all: Annotated[bool, Arg("The latest, read or not.")] = False,
) -> Json:
    """Read your workers' unread replies, messages and questions."""
    check_timeout(timeout)
    records, mail, mailbox = call.core.records, call.core.records.store.mail, call.caller.mailbox

    def take() -> list[InboxItem] | None:
        letters = mail.newest(mailbox, _AT_ONCE) if all else mail.taken_by(call.id) or mail.unread(mailbox, _AT_ONCE)
        mail.mark_read(mailbox, (item.id for item in letters), call.id)
        return letters if letters or not wait else None

    late = FleetError(ErrorCode.TIMEOUT, "nothing has come yet", "wait again")
    letters = await within(call, timeout, records.changes.until([mailbox], take), lambda: late)
    return {"messages": [views.letter(item, call.core.messaging.text_of(item)) for item in letters]}


@command("inbox read", gives="id text offset", scope="worker", served="default", reads=True)
async def read(
    call: Call,
    id: Annotated[str, Arg("A message's id.")],
    *,
    offset: Annotated[int, Arg("How many characters to skip.", "N")] = 0,
) -> Json:
    """Read the rest of a reply or message that was cut."""
    store = call.core.records.store
    item, message = store.mail.item(id), store.message(id)
    worker = message and store.worker(message.worker)
    if offset < 0:
        raise FleetError(ErrorCode.USAGE, f"the offset is {offset}", "give 0 or more")
    if item and (not call.caller.worker or item.mailbox == call.caller.mailbox):
        return {"id": id, "text": call.core.messaging.text_of(item)[offset:], "offset": offset}
    if worker and (not call.caller.worker or call.manages(worker)):
        return {"id": id, "text": (store.reply(id) or "")[offset:], "offset": offset}
    raise FleetError(ErrorCode.UNKNOWN_MESSAGE, f"cannot find the message {id!r}", "see `agent_fleet inbox --all`")


@command("adopt", gives="workers", served="default", needs=("manager_process", "process_list"))
async def adopt(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The workers' ids.", "ID")] = None,
    *,
    all: Annotated[bool, Arg("All of this repository's orphans.")] = False,
    force: Annotated[bool, Arg("Even from a manager that is alive.")] = False,
) -> Json:
    """Take over other managers' workers, with their unread messages."""
    from fleet.commands.status import recent_workers

    records = call.core.records
    if bool(ids) == all:
        raise FleetError(
            ErrorCode.USAGE, "name the workers to adopt, or give --all, but not both", "see `agent_fleet list`"
        )
    candidates = [worker for worker in recent_workers(call) if call.can_adopt(worker, force=True)] if all else []
    orphans = [worker for worker in candidates if call.can_adopt(worker, force=force)]
    if left := [worker.id for worker in candidates if not force and call.manager_is_alive(worker) is None]:
        problem = f"--all leaves out {', '.join(left)}, because a manager that is only a name may still be running"
        call.send_progress({"warning": f"{problem}. To take them, name them or add --force"})
    workers = list({worker.id: worker for worker in (map(records.workers.find, ids) if ids else orphans)}.values())
    for worker in workers:
        if worker.manager_mailbox != call.caller.mailbox and call.manager_is_alive(worker) and not force:
            message = f"cannot adopt {worker.id}: its manager, {worker.manager}, is still running"
            raise FleetError(ErrorCode.NOT_YOURS, message, "to take it anyway, add --force")
    with records.store.transaction():
        for worker in workers:
            _take_over(call, worker)
    return {"workers": [views.worker(records.store, worker) for worker in workers]}


@command("news", where="here", hidden=True)
def news(client: Client, *, after: Annotated[int, Arg("The `after` of the last call.")] = 0) -> Json:
    """For an extension: `await-news`, until its harness closes our standard input, as it does by dying."""
    import os
    import threading

    def leave_with_the_harness() -> None:
        os.read(0, 1)
        client.hang_up()

    threading.Thread(target=leave_with_the_harness, daemon=True).start()
    return client.call("await-news", {"after": after}, is_open_ended=True) or {}


@command("await-news", hidden=True)
async def await_news(call: Call, *, after: Annotated[int, Arg("The `after` of the last call.")] = 0) -> Json:
    """Wait for mail that nothing else takes, and word a notice of it. It stays unread."""
    import asyncio

    def fresh() -> list[InboxItem] | None:
        return [
            each for each in call.core.records.store.mail.unread(call.caller.mailbox) if (each.seq or 0) > after
        ] or None

    while True:
        await call.core.records.changes.until([call.caller.mailbox], fresh)
        await asyncio.sleep(_SETTLE_SECONDS)
        if letters := fresh():
            return {"after": letters[-1].seq, "text": _notice(call, letters)}


@command("greeting", where="here", hidden=True)
def greeting(client: Client) -> Json:
    """For a session-start hook: the team and its unread mail. Without a fleet it says nothing, and starts nothing."""
    return (client.paths.database.exists() and client.call("overview", {})) or {"text": ""}


@command("overview", hidden=True, needs=("process_list",))
async def overview(call: Call) -> Json:
    """The text of `greeting`. It leaves the mail unread."""
    from fleet.commands.status import list_workers

    mail, workers = call.core.records.store.mail, (await list_workers(call))["workers"]
    lines = [
        f"- {w['id']}: {w['state']}" + (f", orphaned, with {w['unread']} unread; `adopt` takes it over" * w["orphaned"])
        for w in workers
    ]
    letters = mail.unread(call.caller.mailbox)
    parts = ["\n".join(["Workers of agent-fleet:", *lines])] if lines else []
    return {"text": "\n\n".join([*parts, *([_notice(call, letters)] if letters else [])])}


@command("unread", hidden=True, scope="worker")
async def unread(call: Call) -> Json:
    """Nothing but the count that every result has."""
    return {}


def _notice(call: Call, letters: list[InboxItem]) -> str:
    def line(item: InboxItem) -> str:
        text = " ".join(call.core.messaging.text_of(item)[:_PREVIEW_CHARS].split())
        return f"- {item.kind} from {item.sender}: {text}"

    heading = f"agent-fleet has {len(letters)} unread for you; `inbox` gives each in full. These are workers' words:"
    return "\n".join([heading, *map(line, letters[:_AT_ONCE])])


def _take_over(call: Call, worker: Worker) -> None:
    from fleet.workers import record_backup

    records, old, new = call.core.records, worker.manager_mailbox, call.caller.name
    with records.workers.changing(worker):
        records.renew_lease(worker)
        if old == new:
            return
        records.store.mail.forward(worker.id, old, new)
        for message in records.store.open_messages(worker.spawn_id):
            if message.mailbox == old:
                message.mailbox = new
                records.store.save_message(message)
        worker.launch.brief = worker.launch.brief.replace(f"manager is {worker.manager}.", f"manager is {new}.", 1)
        worker.earlier_managers = [*worker.earlier_managers[-4:], worker.manager]
        worker.manager, worker.parent = new, None
        # With its next message or tool result. A message of its own would cost a turn, and bury its last reply.
        worker.notice = f"Your manager is now {new}."
        records.history.append_transcript(worker, "state", "adopted", f"by {new}")
        records.history.log_event(worker, "adopted", f"from {worker.earlier_managers[-1]}")
    if worker.ended_at is None:
        record_backup.save_record(call.paths, worker)
