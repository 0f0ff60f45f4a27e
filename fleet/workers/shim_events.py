"""What each of a shim's events does to the records."""

from __future__ import annotations

import time

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import READY, Delivery, State
from fleet.model.usage import Usage
from fleet.model.worker import SandboxDenial, ToolCall, Worker
from fleet.reconcile import reasons
from fleet.wire_types import Ended, Event, Ready, TurnEnded, Used
from fleet.workers import budgets, cooldowns
from fleet.workers.records import Records

_ONLY_FOR_THE_TRANSCRIPT = ("text", "notice", "warning", "model", "toolStarted", "toolEnded", "used", "hindered")
_KEPT_HINDRANCES = 20
# The record is rewritten at every event, so it lists only the newest of the tool calls that are running.
_KEPT_TOOL_CALLS = 16
_HANDOFF_CHARS = 20_000


def apply(records: Records, worker: Worker, seq: int, event: Event, *, namespace_fix: str = "") -> None:
    """Store an event together with its number, so that one that is sent again counts once."""
    if seq <= worker.acked:
        return
    with records.workers.changing(
        worker, needs_reconcile=event["type"] not in _ONLY_FOR_THE_TRANSCRIPT or worker.stalled
    ):
        worker.acked = seq
        if event["type"] in ("text", "toolStarted", "toolEnded") or event.get("outcome") == "answered":
            _on_activity(records, worker, is_the_model_s=event["type"] != "toolEnded")
        elif event.get("subagentCalls"):
            _on_activity(records, worker, is_the_model_s=False)
        _apply(records, worker, event, namespace_fix=namespace_fix)
        budgets.check(records, worker)


def _on_activity(records: Records, worker: Worker, *, is_the_model_s: bool) -> None:
    in_flight = [m for m in records.store.open_messages(worker.spawn_id) if m.state is not Delivery.QUEUED]
    if not in_flight or not all(message.is_checkpoint for message in in_flight):
        records.renew_lease(worker)
    if is_the_model_s and worker.expects_turn:
        worker.turns, worker.expects_turn = worker.turns + 1, False
        if in_flight and records.store.limits.end_cooldown(worker.account_key, in_flight[0].offered_at):
            records.changes.needs_reconcile.set()


def _apply(records: Records, worker: Worker, event: Event, *, namespace_fix: str) -> None:
    match event["type"]:
        case "ready":
            _on_ready(records, worker, event)
        case "proved":
            records.store.save_findings(worker, event["findings"])
        case "hindered":
            denial = SandboxDenial(kind=event["kind"], message=event["text"], hint=event["fix"])
            worker.denials = [*worker.denials[1 - _KEPT_HINDRANCES :], denial]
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
            _on_used(records, worker, event)
        case "turnEnded":
            _on_turn_ended(records, worker, event)
        case "checked":
            for message in _in_flight(records, worker, [event["message"]]):
                message.exit_code = event["exitCode"]
                records.messages.close(worker, message, Delivery.ANSWERED, None, event["output"])
            records.history.append_transcript(worker, "output", f"exit {event['exitCode']}", event["output"])
        case "ended":
            _on_ended(worker, event, namespace_fix)


def _on_ready(records: Records, worker: Worker, event: Ready) -> None:
    conversation = worker.conversation
    if worker.has_no_harness:  # No harness has spoken.
        worker.state = State.IDLE if worker.state is State.STARTING else worker.state
        records.history.append_transcript(worker, "state", "opened", "by a person, at a terminal")
        return
    conversation.session_id, worker.account = event["sessionId"], event["account"]
    if conversation.has_history and not event["resumed"]:
        conversation.has_history = worker.resumed = False
        records.history.warn(worker, "the harness no longer has the earlier conversation, so this is a new one")
    if worker.state is State.STARTING:
        worker.state, worker.became_ready, worker.resumable = State.IDLE, True, event.get("resumable", True)
        worker.clock.active = worker.clock.idle_since = time.monotonic()
        records.history.append_transcript(
            worker, "state", "resumed" if worker.resumed else "started", reasons.describe(worker)
        )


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
        letter_id = f"{worker.spawn_id}-unprompted"
        if records.store.mail.item(letter_id):
            worker.state, worker.ending, worker.reason = State.STOPPING, State.STOPPED, reasons.over_budget(worker)
            return
        text = f"{title} began a turn by itself, over its budget. The worker is stopped if that happens again"
        records.inboxes.tell_manager(worker, "notice", text, letter_id)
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
    worker.state, worker.limited_until, worker.clock.offered = State.WORKING, None, time.monotonic()
    worker.conversation.has_history = worker.expects_turn = True
    records.history.append_transcript(worker, "notice", "", f"{title} is working without a message")


def _on_used(records: Records, worker: Worker, event: Used) -> None:
    used = Usage(
        input_tokens=event["inputTokens"],
        cached_tokens=event["cachedTokens"],
        output_tokens=event["outputTokens"],
        cost_usd=event["costUsd"],
    )
    worker.conversation.usage += used
    worker.turns += event.get("subagentCalls", 0)
    budgets.charge(records, worker, used)
    records.store.limits.add_usage(worker, used)
    messages = records.store.open_messages(worker.spawn_id)
    seen = [message for message in messages if message.state is Delivery.SEEN]
    # A harness may compact the conversation before it shows the model a new message.
    for message in seen or [message for message in messages if message.state is Delivery.OFFERED]:
        message.usage += used
        records.store.save_message(message)


def _on_turn_ended(records: Records, worker: Worker, event: TurnEnded) -> None:
    outcome = Delivery(event["outcome"])
    reason, reply = None, event.get("output")
    if outcome is Delivery.FAILED:
        reason = reasons.failed_turn(worker, event["cause"] or "other", event["text"])
        records.history.append_transcript(worker, "error", reason.code, reason.message)
    elif outcome is Delivery.INTERRUPTED:
        reason = worker.reason or (reasons.over_budget(worker) if worker.over_budget else None)
        reason = reason or Reason(code=ErrorCode.INTERRUPTED, message="the turn was interrupted")
        records.history.append_transcript(worker, "state", "interrupted", "")
    else:
        worker.conversation.instructions, reply = worker.launch.instructions, event["text"]
        if event.get("isCut"):
            outcome, reason = Delivery.FAILED, reasons.reply_too_large()
            records.history.append_transcript(worker, "error", reason.code, reason.message)
    if event["cause"] == "rate_limit":
        cooldowns.begin(records, worker, event.get("resetsAt"))
    for message in _in_flight(records, worker, event["messages"]):
        may_repeat = not (message.interrupted_by or message.is_checkpoint or message.is_unprompted)
        if event["cause"] == "auth" and message.token and not message.rejected_at and may_repeat:
            message.rejected_at = time.time()  # Renew once, and try once more.
            records.messages.requeue(message, "a login failure")
        elif event["cause"] == "rate_limit" and worker.launch.on_limit == "wait" and may_repeat:
            records.messages.requeue(message, "a usage limit")
        else:
            message.is_cut = reason is not None and reason.code == ErrorCode.CUT
            records.messages.close(worker, message, outcome, reason, reply)
        if message.is_checkpoint and outcome is Delivery.ANSWERED:
            worker.conversation.handoff, worker.clock.checkpoint_answered = event["text"][:_HANDOFF_CHARS], True
            records.inboxes.tell_manager(worker, "handoff", event["text"][:_HANDOFF_CHARS])
        if message.is_unprompted and event["text"]:
            verb = "failed" if reason else "said"
            records.inboxes.tell_manager(
                worker, "notice", f"it took a turn by itself, and {verb}: {event['text'][:_HANDOFF_CHARS]}"
            )
    worker.tools = {}


def _on_ended(worker: Worker, event: Ended, namespace_fix: str) -> None:
    if worker.state is not State.STOPPING:
        worker.ending, worker.reason = reasons.shim_ended(worker, event, namespace_fix=namespace_fix)
        worker.state = State.STOPPING
    elif worker.ending is State.FAILED and worker.reason:
        worker.reason.message += reasons.last_output(event["output"])


def _in_flight(records: Records, worker: Worker, ids: list[str]) -> list[Message]:
    messages = records.store.open_messages(worker.spawn_id)
    return [message for message in messages if message.id in ids and message.state is not Delivery.QUEUED]
