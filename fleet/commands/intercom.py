"""intercom and choices: what workers and their manager say to each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.messaging import post, until_answered
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import as_worker, within
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.services.inputs import check_text
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.inbox import InboxItem
    from fleet.model.worker import Worker

_STATUS_CHARS = 200
_LATER = "call again to go on waiting, or end your turn: the answer will then come as a message"

To = Annotated[str, Arg("A worker's id, or `manager`.")]
Body = Annotated[str, Arg("What to say.", from_file=True)]


@command("intercom send", gives="worker message duplicate", scope="worker")
async def send(call: Call, to: To, message: Body) -> Json:
    """Tell a teammate, a worker of yours, or your manager something, without waiting."""
    check_text("message", message)
    if worker := call.core.messaging.recipient(call.caller, to):
        return post(call, worker, message, steer=False)
    call.core.messaging.to_manager(as_worker(call), call.id, message)
    return {"message": {"id": call.id, "state": "queued"}, "duplicate": False}


@command("intercom ask", gives="worker message reply usage", scope="worker")
async def ask(call: Call, to: To, message: Body, *, timeout: Timeout = None) -> Json:
    """Ask a teammate, a worker of yours, or your manager, and wait for the answer."""
    check_text("message", message)
    check_timeout(timeout)
    messaging = call.core.messaging
    if worker := messaging.recipient(call.caller, to):
        posted = messaging.echo_of_task(call.caller, call.id, worker, message)
        posted = posted or messaging.to_worker(call.caller, call.id, worker, message, asks=True)
        return await until_answered(call, worker, posted, timeout)
    answer = await _until_answer(call, messaging.put_question(as_worker(call), call.id, message, []), timeout)
    return {"reply": answer.text}


@command("intercom reply", gives="to", scope="worker", served="default")
async def reply(
    call: Call, message: Body, *, to: Annotated[str | None, Arg("Who asked, if several did.")] = None
) -> Json:
    """Answer a question that was put to you."""
    from fleet.model.inbox import InboxItem

    check_text("message", message)
    messaging, records, me = call.core.messaging, call.core.records, call.caller.worker
    if repeated := records.store.mail.item(call.id):
        return {"to": to or repeated.mailbox}
    workers = {
        w.id: w for w in messaging.asking(call.caller) if w.question and not w.question.options and call.manages(w)
    }
    seen = [each for each in records.store.open_messages(me.spawn_id) if each.state != "queued"] if me else []
    unanswered = {m.sender: m for m in seen if m.mailbox and not records.store.mail.answer_to(m.id)}
    to = me.manager if me and to == "manager" else to
    asking = [*workers, *(name for name, each in unanswered.items() if each.asked)] or [each.sender for each in seen]
    if not to and len(asking) != 1:
        problem = f"{' and '.join(asking)} have asked" if asking else "nobody has asked you anything"
        raise FleetError(ErrorCode.USAGE, f"cannot tell whom to answer: {problem}", "name them with --to")
    to = to or asking[0]
    if to in workers:
        messaging.answer_question(call.caller, call.id, workers[to], message)
    elif me and (asked := unanswered.get(to)) and asked.asked and asked.mailbox:
        with records.workers.changing(me):
            records.inboxes.add_to_inbox(
                me, InboxItem(call.id, asked.mailbox, me.id, "answer", records.redactor.redact(me, message), asked.id)
            )
    else:
        await send(call, "manager" if to == "agent-fleet" else to, message)
    return {"to": to}


@command("intercom team", gives="self manager team", scope="worker", reads=True)
async def team(call: Call) -> Json:
    """Show who you are, who your manager is, and what each of your team is doing."""
    me = call.caller.worker
    members = [views.member(worker) for worker in call.core.messaging.team(call.caller)]
    return {"self": call.caller.name, "manager": me and me.manager, "team": members}


@command("intercom list", gives="targets", scope="worker", reads=True)
async def targets(call: Call) -> Json:
    """List the names that you can send to."""
    workers = [worker.id for worker in call.core.messaging.team(call.caller)]
    return {"targets": ["manager", *workers] if call.caller.worker else workers}


@command("intercom status", gives="status", scope="worker", served="workers")
async def status(call: Call, text: Annotated[str, Arg("One short line.")]) -> Json:
    """Say what you are doing, for your manager's list."""
    records, me = call.core.records, as_worker(call)
    with records.workers.changing(me, needs_reconcile=False):
        me.status_line = " ".join(records.redactor.redact(me, text).split())[:_STATUS_CHARS]
    return {"status": me.status_line}


@command("choices present", gives="choice answeredBy", scope="worker", served="workers")
async def present(
    call: Call,
    question: Annotated[str, Arg("What a person must decide.")],
    choices: Annotated[list[str], Arg("2 to 10 answers to choose from.", "CHOICE")],
    *,
    timeout: Timeout = None,
) -> Json:
    """Put a question with choices to a person, and wait for the answer."""
    check_text("question", question)
    check_timeout(timeout)
    if not 2 <= len(set(choices)) == len(choices) <= 10 or max(map(len, [question, *choices])) > 4000:
        raise FleetError(
            ErrorCode.USAGE, "cannot present those choices", "give 2 to 10 different ones, of 4,000 characters at most"
        )
    answer = await _until_answer(
        call, call.core.messaging.put_question(as_worker(call), call.id, question, choices), timeout
    )
    return {"choice": answer.text, "answeredBy": answer.sender}


@command("choices list", gives="questions", reads=True)
async def list_choices(call: Call) -> Json:
    """List the questions that wait for a person."""
    return {"questions": [{"worker": worker.id, **views.question(worker)} for worker in _presenting(call)]}


@command("choices answer", gives="to choice", served="people")
async def answer(
    call: Call,
    id: Annotated[str, Arg("The question's id, or its worker's.")],
    choice: Annotated[str, Arg("One of its choices, or that one's number.")],
) -> Json:
    """Answer a worker's question."""
    if repeated := call.core.records.store.mail.item(call.id):
        return {"to": id, "choice": repeated.text}
    waiting = {name: w for w in _presenting(call) if w.question for name in (w.id, w.question.id)}
    if id not in waiting:
        raise unknown("question", id, waiting, "see `agent_fleet choices list`")
    options = views.question(waiting[id])["choices"]
    by_name = {str(number): option for number, option in enumerate(options, 1)} | {option: option for option in options}
    if choice not in by_name:
        raise unknown("choice", choice, options)
    call.core.messaging.answer_question(call.caller, call.id, waiting[id], by_name[choice])
    return {"to": waiting[id].id, "choice": by_name[choice]}


def _presenting(call: Call) -> list[Worker]:
    return [worker for worker in call.core.messaging.asking(call.caller) if worker.question and worker.question.options]


async def _until_answer(call: Call, question_id: str, timeout: float | None) -> InboxItem:
    records, me = call.core.records, as_worker(call)

    def answered() -> InboxItem | None:
        item, question = records.store.mail.answer_to(question_id), records.workers.current(me).question
        is_superseded = item.kind == "superseded" if item else question is None or question.id != question_id
        if is_superseded:
            raise FleetError(
                ErrorCode.SUPERSEDED, "your manager sent you a message instead", "end your turn, to get it"
            )
        return item

    late = FleetError(ErrorCode.TIMEOUT, "there is no answer yet", _LATER)
    item = await within(call, timeout, records.changes.until([me.id], answered), lambda: late)
    records.store.mail.mark_read(me.mailbox, [item.id], call.id)
    return item
