"""send, ask, broadcast, wait and interrupt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import Timeout, WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own, find_visible, within
from fleet.errors import ErrorCode, FleetError
from fleet.services.inputs import check_text
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.inbox import InboxItem
    from fleet.model.message import Message
    from fleet.model.worker import Worker

_INTERRUPT_SECONDS = 30

Text = Annotated[str, Arg("The message.", from_file=True)]
Steer = Annotated[bool, Arg("Reach a busy worker during its turn.")]


@command(
    "send",
    gives="worker message duplicate",
    scope="controller",
    served="default",
    needs=("manager_process", "declared_workers"),
)
async def send(call: Call, id: WorkerId, text: Text, *, steer: Steer = False) -> Json:
    """Send a worker a message. Its reply goes to your inbox.

    The message is stored before this returns. A busy worker gets it after its turn.
    """
    check_text("message", text)
    return post(call, find_own(call, id, "message"), text, steer=steer)


@command(
    "ask",
    gives="worker message reply usage",
    scope="controller",
    served="default",
    needs=("manager_process", "declared_workers"),
)
async def ask(call: Call, id: WorkerId, text: Text, *, steer: Steer = False, timeout: Timeout = None) -> Json:
    """Send a worker a message, and wait for its reply.

    After a time-out, asking the same again goes on waiting for that reply.
    """
    check_text("message", text)
    check_timeout(timeout)
    worker = find_own(call, id, "message")
    message = call.core.messaging.to_worker(call.caller, call.id, worker, text, steer=steer, asks=True)
    return await until_answered(call, worker, message, timeout)


@command("broadcast", gives="sent skipped", scope="controller", served="default")
async def broadcast(call: Call, text: Text, *, steer: Steer = False) -> Json:
    """Send each of your live workers a message.

    One that can't be steered gets it after its turn. For the operator, it is the workers that have no other manager.
    """
    check_text("message", text)
    sent, skipped = [], []
    for worker in call.core.records.store.live_workers():
        if worker.manager_mailbox == call.caller.mailbox:
            steers = steer and worker.launch.capabilities.steer
            try:
                call.core.messaging.to_worker(call.caller, f"{call.id}-{worker.spawn_id}", worker, text, steer=steers)
                sent.append(worker.id)
            except FleetError as error:
                skipped.append({"id": worker.id, "reason": error.message})
    return {"sent": sent, "skipped": skipped}


@command("wait", gives="workers", scope="controller", served="default", reads=True, needs=("declared_workers",))
async def wait(
    call: Call,
    ids: Annotated[list[str] | None, Arg("By default, all of yours that are busy or have news.", "ID")] = None,
    *,
    any: Annotated[bool, Arg("Return as soon as one is done.")] = False,
    timeout: Timeout = None,
) -> Json:
    """Wait until workers are done or ask something, and get their latest replies.

    It fails if one of them failed, or did not answer its latest message.
    """
    from fleet.model.states import ENDED, State

    check_timeout(timeout)
    records, store, mailbox = call.core.records, call.core.records.store, call.caller.mailbox
    workers = list({w.id: w for w in (find_visible(call, each) for each in ids)}.values()) if ids else _awaited(call)

    def is_done(worker: Worker) -> bool:
        return worker.state in ENDED or records.workers.is_at_rest(worker)

    def enough_done() -> list[Worker] | None:
        now = list(map(records.workers.current, workers))
        asking = [worker for worker in now if _new_question(call, worker)]
        done = [worker for worker in now if is_done(worker) or worker in asking]
        return done if len(done) == len(workers) or (any and done) or asking else None

    def late() -> FleetError:
        now = list(map(records.workers.current, workers))
        busy = ", ".join(worker.id for worker in now if not is_done(worker))
        shown = [views.worker_with_reply(store, worker) for worker in now]
        if held := [f"{each['id']} until {each['limitResetsAt']}" for each in shown if each["limitResetsAt"]]:
            return FleetError(
                ErrorCode.RATE_LIMIT, f"held by a usage limit: {', '.join(held)}", "wait again", workers=shown
            )
        return FleetError(ErrorCode.TIMEOUT, f"still busy after {timeout:g} s: {busy}", "wait again", workers=shown)

    done = await within(call, timeout, records.changes.until([worker.id for worker in workers], enough_done), late)
    for worker in done:
        for warning in worker.warnings:
            call.send_progress({"warning": f"{worker.id}: {warning}"})
    result = {"workers": [views.worker_with_reply(store, worker) for worker in done]}
    lasts = [store.last_message(worker.spawn_id) for worker in done]
    shown = [*(last.id for last in lasts if last), *(w.question.id for w in done if w.question)]
    store.mail.mark_read(mailbox, [*shown, *(f"{worker.spawn_id}-ended" for worker in done)], call.id)
    for worker, last in zip(done, lasts, strict=True):
        if last and last.reason:
            raise views.failure(f"{worker.id} did not answer", last.reason, result)
        if last and last.state == "answered":
            views.check_not_blocked(last, result)
        if worker.state in (State.FAILED, State.LOST) and worker.reason:
            raise views.failure(f"{worker.id} has ended", worker.reason, result)
    return result


@command("interrupt", gives="worker interrupted", scope="controller", served="default", destroys=True)
async def interrupt(call: Call, id: WorkerId) -> Json:
    """End a worker's current turn and the commands that it is running.

    The worker stays, and goes on to its next queued message.
    """
    records = call.core.records
    worker = find_own(call, id, "interrupt")
    # A request that is repeated after a crash must not hit the next turn.
    target = records.store.message_interrupted_by(worker.spawn_id, call.id)
    if target is None:
        texts = [message for message in records.store.open_messages(worker.spawn_id) if message.kind == "text"]
        # A turn that the harness started by itself can be newer than a queued message.
        target = min(texts, key=lambda message: message.state == "queued", default=None)
        if target:
            call.core.shims.interrupt(worker, target, call.id)

    def late() -> FleetError:
        message = f"{worker.id} did not end its turn in {_INTERRUPT_SECONDS} s"
        return FleetError(ErrorCode.TIMEOUT, message, f"stop it: agent_fleet stop {worker.id}")

    closed = target and await within(call, _INTERRUPT_SECONDS, records.messages.until_closed(worker, target.id), late)
    call.dismiss(worker.id, "interrupted")
    view = views.worker(records.store, records.workers.current(worker))
    return {"worker": view, "interrupted": closed is not None and closed.state == "interrupted"}


def post(call: Call, worker: Worker, text: str, *, steer: bool) -> Json:
    echo = call.core.messaging.echo_of_task(call.caller, call.id, worker, text)
    message = echo or call.core.messaging.to_worker(call.caller, call.id, worker, text, steer=steer)
    return {"worker": _view(call, worker), "message": views.message(message), "duplicate": echo is not None}


async def until_answered(call: Call, worker: Worker, message: Message, timeout: float | None) -> Json:
    records, store, messaging, me = call.core.records, call.core.records.store, call.core.messaging, call.caller.worker
    known_warnings = set(worker.warnings)

    def answered() -> InboxItem | None:
        if item := store.mail.answer_to(message.id):
            return item
        if question := _new_question(call, now := records.workers.current(worker)):
            store.mail.mark_read(call.caller.mailbox, [question.id], call.id)
            how = (
                f"choices answer {now.id} CHOICE" if question.kind == "choice" else f"intercom reply --to {now.id} TEXT"
            )
            hint = f"answer with `agent_fleet {how}`, then ask the same again"
            raise FleetError(ErrorCode.QUESTION, f"{now.id} first asks: {question.text}", hint, worker=_view(call, now))
        return None

    def late() -> FleetError:
        otherwise = "end your turn, and the answer will come as a message" if me else f"`agent_fleet wait {worker.id}`"
        hint = f"the message still stands: ask the same again, or {otherwise}"
        view = _view(call, records.workers.current(worker))
        if until := view.get("limitResetsAt"):
            return FleetError(
                ErrorCode.RATE_LIMIT, f"{worker.id} is held by a usage limit until {until}", hint, worker=view
            )
        return FleetError(ErrorCode.TIMEOUT, f"{worker.id} did not answer in {timeout:g} s", hint, worker=view)

    if me and messaging.would_deadlock(me.id, worker.id) and not answered():
        hint = "end your turn, and you will get that question. Yours stands, and its answer will come as a message"
        raise FleetError(ErrorCode.DEADLOCK, f"{worker.id} is itself waiting for an answer that depends on you", hint)
    messaging.blocked[call.id] = (me.id if me else "", worker.id)
    records.changes.needs_reconcile.set()
    try:
        item = await within(call, timeout, records.changes.until([worker.id], answered), late)
    finally:
        messaging.blocked.pop(call.id, None)
    store.mail.mark_read(call.caller.mailbox, [item.id], call.id)
    now, worker = store.message(message.id) or message, records.workers.current(worker)
    for warning in worker.warnings if call.manages(worker) else []:
        if warning not in known_warnings:
            call.send_progress({"warning": warning})
    result = {"worker": _view(call, worker), "message": views.message(now), "usage": views.usage(now.usage)}
    if item.kind == "answer":  # Given with `intercom reply`, before its turn ended.
        return {**result, "message": {**result["message"], "id": item.id}, "reply": item.text}
    return views.outcome(store, now, result)


def _view(call: Call, worker: Worker) -> Json:
    return views.worker(call.core.records.store, worker) if call.manages(worker) else views.member(worker)


def _new_question(call: Call, worker: Worker) -> InboxItem | None:
    item = worker.question and call.core.records.store.mail.item(worker.question.id)
    return item if item and item.mailbox == call.caller.mailbox and item.read_by in (None, call.id) else None


def _awaited(call: Call) -> list[Worker]:
    records, mailbox = call.core.records, call.caller.mailbox
    unread = {
        item.id: item.sender for item in (*records.store.mail.unread(mailbox), *records.store.mail.taken_by(call.id))
    }
    found = {
        w.id: w
        for w in records.store.live_workers()
        if w.manager_mailbox == mailbox and not records.workers.is_at_rest(w)
    }
    # Only news that waiting would show, or a loop of waits would spin on the rest.
    for worker in filter(None, map(records.store.worker, set(unread.values()))):
        last = records.store.last_message(worker.spawn_id)
        if unread.keys() & {last and last.id, worker.question and worker.question.id, f"{worker.spawn_id}-ended"}:
            found[worker.id] = worker
    return list(found.values())
