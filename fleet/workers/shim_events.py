"""Applies each of a shim's events to the records."""

from __future__ import annotations

import time
from typing import NamedTuple

from fleet.config.keys import Config
from fleet.errors import ErrorCode
from fleet.metering.allowances import REFUSAL_PREFIX
from fleet.metering.prices import Rates
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import READY, Delivery, State
from fleet.model.worker import SandboxDenial, ToolCall, Worker
from fleet.reconcile import reasons, retries
from fleet.wire_types import Ended, Event, Ready, TurnEnded
from fleet.workers import budgets, cooldowns
from fleet.workers.charges import Charges
from fleet.workers.records import Records

# These events change nothing that the reconcile rules decide by.
_ONLY_FOR_THE_TRANSCRIPT = ("text", "notice", "warning", "model", "toolStarted", "toolEnded", "used", "hindered")
_KEPT_DENIALS = 20
# The record is rewritten at every event, so it lists only the newest of the tool calls that are running.
_KEPT_TOOL_CALLS = 16
_HANDOFF_CHARS = 20_000


class EventContext(NamedTuple):
    """Holds the facts from outside the records that some kinds of event need."""

    config: Config
    # For an event that reports a broken sandbox: the host's advice.
    namespace_fix: str = ""
    # For a harness's start or its report of usage: the catalogue's rates for the model.
    listed_rates: Rates | None = None
    # For the end of a turn: the reason, if the fleet's daily budget is used up.
    daily_refusal: Reason | None = None


def apply(records: Records, worker: Worker, seq: int, event: Event, context: EventContext) -> None:
    """Store an event together with its number, so that an event that is sent again counts once."""
    if seq <= worker.acked:
        return
    needs_reconcile = event["type"] not in _ONLY_FOR_THE_TRANSCRIPT or worker.stalled
    with records.workers.changing(worker, needs_reconcile=needs_reconcile):
        worker.acked = seq
        if event["type"] in ("text", "toolStarted", "toolEnded") or event.get("outcome") == "answered":
            _on_activity(records, worker, is_model_output=event["type"] != "toolEnded")
        elif event.get("subagentCalls"):
            _on_activity(records, worker, is_model_output=False)
        _apply(records, worker, event, context)
        budgets.check(records, worker)


def _on_activity(records: Records, worker: Worker, *, is_model_output: bool) -> None:
    """Renew a worker's lease, unless it is only writing a handoff, and count a turn when the model has answered."""
    in_flight = [each for each in records.store.open_messages(worker.spawn_id) if each.state is not Delivery.QUEUED]
    if not in_flight or not all(message.is_checkpoint for message in in_flight):
        records.renew_lease(worker)
    if is_model_output and worker.expects_turn:
        worker.turns, worker.expects_turn = worker.turns + 1, False
        if in_flight and records.store.limits.end_cooldown(worker.account_key, in_flight[0].offered_at):
            records.changes.needs_reconcile.set()


def _apply(records: Records, worker: Worker, event: Event, context: EventContext) -> None:
    match event["type"]:
        case "ready":
            _on_ready(records, worker, event)
            Charges(records, worker, context.config).check_has_price(context.listed_rates)
        case "proved":
            records.store.save_findings(worker, event["findings"])
        case "hindered":
            denial = SandboxDenial(kind=event["kind"], message=event["text"], hint=event["fix"])
            worker.denials = [*worker.denials, denial][-_KEPT_DENIALS:]
            records.history.log_event(worker, "blocked", event["text"])
            records.history.append_transcript(
                worker, "blocked", event["kind"], f"{event['text']}. To allow it: {event['fix']}"
            )
        case "seen":
            worker.conversation.has_history = worker.expects_turn = True
            for message in _in_flight(records, worker, [event["message"]]):
                message.state = Delivery.SEEN
                records.store.save_message(message)
        case "turnStarted":
            _on_turn_started(records, worker, event["message"])
        case "text" | "notice":
            records.history.append_transcript(worker, event["type"], "", event["text"])
        case "warning":
            _on_warning(records, worker, event["text"])
        case "model":
            worker.active_model = event["text"]
        case "toolStarted":
            worker.tools[event["id"]] = ToolCall(name=event["name"], input=event["input"], started_at=time.time())
            if len(worker.tools) > _KEPT_TOOL_CALLS:
                del worker.tools[next(iter(worker.tools))]
            records.history.append_transcript(worker, "tool", event["name"], event["input"])
        case "toolEnded":
            worker.tools.pop(event["id"], None)
            worker.expects_turn = not worker.tools
            records.history.append_transcript(worker, "output", "failed" if event["failed"] else "ok", event["output"])
        case "used":
            worker.turns += event.get("subagentCalls", 0)
            Charges(records, worker, context.config).add_report(event, context.listed_rates)
        case "turnEnded":
            Charges(records, worker, context.config).end_turn()
            _on_turn_ended(records, worker, event, context.daily_refusal)
        case "checked":
            for message in _in_flight(records, worker, [event["message"]]):
                message.exit_code = event["exitCode"]
                records.messages.close(worker, message, Delivery.ANSWERED, None, event["output"])
            records.history.append_transcript(worker, "output", f"exit {event['exitCode']}", event["output"])
        case "ended":
            _on_ended(worker, event, context.namespace_fix)


def _on_ready(records: Records, worker: Worker, event: Ready) -> None:
    conversation = worker.conversation
    if worker.has_no_harness:
        if worker.state is State.STARTING:
            worker.state = State.IDLE
        records.history.append_transcript(worker, "state", "opened", "by a person, at a terminal")
        return
    conversation.session_id = event["sessionId"]
    worker.account = event["account"]
    if conversation.has_history and not event["resumed"]:
        conversation.has_history = worker.resumed = False
        records.history.warn(worker, "the harness no longer has the earlier conversation, so this is a new one")
    if worker.state is State.STARTING:
        worker.state = State.IDLE
        worker.became_ready = True
        worker.resumable = event.get("resumable", True)
        worker.takes_attachments = event.get("takesAttachments", False)
        worker.clock.active = worker.clock.idle_since = time.monotonic()
        description = records.store.as_on_host(worker, reasons.describe(worker))
        where = f", on {worker.runs_on}" if worker.runs_on else ""
        label = "resumed" if worker.resumed else "started"
        records.history.append_transcript(worker, "state", label, description + where)


def _on_warning(records: Records, worker: Worker, text: str) -> None:
    """Store a warning. One that comes after `spawn` has returned also goes to the manager's inbox."""
    if records.history.warn(worker, text) and worker.state in READY and not worker.tethered:
        records.inboxes.tell_manager(worker, "notice", f"warning: {text}")


def _on_turn_started(records: Records, worker: Worker, message_id: str) -> None:
    """Store a turn that the harness began as a message in flight, which budgets and `interrupt` then apply to."""
    if worker.state not in READY:
        return
    title = worker.launch.title
    if worker.over_budget:
        # The first such turn is interrupted. A harness that begins another would go on spending for ever.
        notice_id = f"{worker.spawn_id}-unprompted"
        if records.store.mail.item(notice_id):
            worker.state = State.STOPPING
            worker.ending = State.STOPPED
            worker.reason = reasons.over_budget(worker)
            return
        text = f"{title} began a turn by itself, over its budget. The worker is stopped if that happens again"
        records.inboxes.tell_manager(worker, "notice", text, notice_id)
    elif worker.tethered:
        records.history.warn(worker, f"{title} is working without a message, and that work ends when this run does")
    message = Message(
        id=message_id,
        worker=worker.id,
        spawn_id=worker.spawn_id,
        sender=worker.launch.harness,
        is_unprompted=True,
        state=Delivery.SEEN,
        created_at=time.time(),
        offered_at=time.time(),
    )
    records.store.add_message(message, f"({title} began this turn by itself)")
    worker.state = State.WORKING
    worker.limited_until = None
    worker.clock.offered = time.monotonic()
    worker.conversation.has_history = worker.expects_turn = True
    records.history.append_transcript(worker, "notice", "", f"{title} is working without a message")


class _TurnResult(NamedTuple):
    outcome: Delivery
    reason: Reason | None
    reply: str | None


def _on_turn_ended(records: Records, worker: Worker, event: TurnEnded, daily_refusal: Reason | None) -> None:
    refusal = _budget_refusal(records, worker, event, daily_refusal)
    if refusal:
        # A harness takes the gateway's refusal for a provider's error, which must not lead to a retry.
        event = {**event, "outcome": "interrupted", "cause": None, "text": ""}
    result = _record_turn_result(records, worker, event, refusal)
    if event["cause"] == "rate_limit":
        cooldowns.begin(records, worker, event.get("resetsAt"))
    text = event["text"][:_HANDOFF_CHARS]
    for message in _in_flight(records, worker, event["messages"]):
        retry = retries.retry_of(worker, message, event["cause"])
        if retry is retries.Retry.AFTER_LOGIN_FAILURE:
            message.rejected_at = time.time()  # This makes the reconcile rules renew the login first.
        if retry:
            records.messages.requeue(message, retry.value)
        else:
            message.is_cut = result.reason is not None and result.reason.code == ErrorCode.CUT
            records.messages.close(worker, message, result.outcome, result.reason, result.reply)
        if message.is_checkpoint and result.outcome is Delivery.ANSWERED:
            worker.conversation.handoff = text
            worker.clock.checkpoint_answered = True
            records.inboxes.tell_manager(worker, "handoff", text)
        if message.is_unprompted and text:
            verb = "failed" if result.reason else "said"
            records.inboxes.tell_manager(worker, "notice", f"it took a turn by itself, and {verb}: {text}")
    worker.tools = {}
    worker.conversation.copy_at_home.turns += 1
    if worker.pending_grant:  # The turn may have ended the processes that kept the worker from restarting.
        worker.pending_grant.is_held = False


def _budget_refusal(records: Records, worker: Worker, event: TurnEnded, daily_refusal: Reason | None) -> Reason | None:
    """Return the reason if the gateway's refusal of a call, or the daily budget, has ended a turn."""
    # Some harnesses give an error as their reply.
    if event["outcome"] == "answered" and REFUSAL_PREFIX not in event["text"]:
        return None
    messages = _in_flight(records, worker, event["messages"])
    if any(message.interrupted_by == "budget" for message in messages) and not worker.over_budget:
        return daily_refusal
    metering = worker.metering
    was_refused = any(each.is_unprompted or each.offered_at <= metering.refused_at for each in messages)
    refusal, metering.refusal = metering.refusal, None
    if refusal and worker.over_budget and refusal.message.startswith(f"{worker.id} "):
        refusal = reasons.over_budget(worker)  # The error names the worker already.
    return refusal if was_refused else None


def _record_turn_result(records: Records, worker: Worker, event: TurnEnded, refusal: Reason | None) -> _TurnResult:
    """Add the end of a turn to the transcript, and return how its messages are to be closed."""
    outcome = Delivery(event["outcome"])
    if outcome is Delivery.INTERRUPTED:
        records.history.append_transcript(worker, "state", "interrupted", "")
        return _TurnResult(outcome, worker.reason or refusal or reasons.interrupted(worker), event.get("output"))
    if outcome is Delivery.FAILED:
        reason = reasons.failed_turn(worker, event["cause"] or "other", event["text"])
        records.history.append_transcript(worker, "error", reason.code, reason.message)
        return _TurnResult(outcome, reason, event.get("output"))
    worker.conversation.instructions = worker.launch.instructions
    if event.get("isCut"):
        reason = reasons.reply_too_large()
        records.history.append_transcript(worker, "error", reason.code, reason.message)
        return _TurnResult(Delivery.FAILED, reason, event["text"])
    return _TurnResult(outcome, None, event["text"])


def _on_ended(worker: Worker, event: Ended, namespace_fix: str) -> None:
    if worker.state is not State.STOPPING:
        worker.ending, worker.reason = reasons.shim_ended(worker, event, namespace_fix=namespace_fix)
        worker.state = State.STOPPING
    elif worker.ending is State.FAILED and worker.reason:
        worker.reason.message += reasons.last_output(event["output"])


def _in_flight(records: Records, worker: Worker, ids: list[str]) -> list[Message]:
    messages = records.store.open_messages(worker.spawn_id)
    return [message for message in messages if message.id in ids and message.state is not Delivery.QUEUED]
