"""What each of a shim's events does to the records."""

from __future__ import annotations

import time

from fleet.store.records import Hindrance, Message, Reason, ToolCall, Usage, Worker
from fleet.store.states import Delivery, State
from fleet.wire import Ended, Event, Ready, TurnEnded, Used
from fleet.workers import reasons
from fleet.workers.ledger import Ledger

_ONLY_FOR_THE_TRANSCRIPT = ("text", "notice", "warning", "model", "toolStarted", "toolEnded", "used", "hindered")
_KEPT_HINDRANCES = 20


def apply(ledger: Ledger, worker: Worker, seq: int, event: Event) -> None:
    """Store an event together with its number, so that one that is sent again counts once."""
    if seq <= worker.acked:
        return
    with ledger.changing(worker, unsettles=event["type"] not in _ONLY_FOR_THE_TRANSCRIPT):
        worker.acked = seq
        _apply(ledger, worker, event)


def _apply(ledger: Ledger, worker: Worker, event: Event) -> None:
    match event["type"]:
        case "ready":
            _on_ready(ledger, worker, event)
        case "proved":
            ledger.store.save_findings(worker.run_id, event["findings"])
        case "hindered":
            hindrance = Hindrance(kind=event["kind"], message=event["text"], hint=event["fix"])
            worker.hindrances = [*worker.hindrances[1 - _KEPT_HINDRANCES :], hindrance]
            ledger.note(worker, "blocked", event["kind"], f"{event['text']}. To allow it: {event['fix']}")
        case "seen":
            worker.conversation.has_history = True
            for message in _in_flight(ledger, worker, [event["message"]]):
                message.state = Delivery.SEEN
                ledger.store.save_message(message)
        case "text" | "notice":
            ledger.note(worker, event["type"], "", event["text"])
        case "warning":
            ledger.warn(worker, event["text"])
        case "model":
            worker.active_model = event["text"]
        case "toolStarted":
            worker.tools[event["id"]] = ToolCall(name=event["name"], input=event["input"], started_at=time.time())
            ledger.note(worker, "tool", event["name"], event["input"])
        case "toolEnded":
            worker.tools.pop(event["id"], None)
            ledger.note(worker, "output", "failed" if event["failed"] else "ok", event["output"])
        case "used":
            _on_used(ledger, worker, event)
        case "turnEnded":
            _on_turn_ended(ledger, worker, event)
        case "checked":
            for message in _in_flight(ledger, worker, [event["message"]]):
                message.exit_code = event["exitCode"]
                ledger.close(worker, message, Delivery.ANSWERED, None, event["output"])
            ledger.note(worker, "output", f"exit {event['exitCode']}", event["output"])
            _idle_if_done(ledger, worker)
        case "ended":
            _on_ended(worker, event)


def _on_ready(ledger: Ledger, worker: Worker, event: Ready) -> None:
    conversation = worker.conversation
    conversation.session_id, worker.account = event["sessionId"], event["account"]
    if conversation.has_history and not event["resumed"]:
        conversation.has_history = worker.resumed = False
        ledger.warn(worker, "the harness no longer has the earlier conversation, so this is a new one")
    if worker.state is State.STARTING:
        worker.state, worker.became_ready = State.IDLE, True
        ledger.note(worker, "state", "resumed" if worker.resumed else "started", reasons.describe(worker))


def _on_used(ledger: Ledger, worker: Worker, event: Used) -> None:
    used = Usage(
        input_tokens=event["inputTokens"],
        cached_tokens=event["cachedTokens"],
        output_tokens=event["outputTokens"],
        cost_usd=event["costUsd"],
    )
    worker.conversation.usage += used
    for message in ledger.store.open_messages(worker.run_id):
        if message.state is Delivery.SEEN:
            message.usage += used
            ledger.store.save_message(message)


def _on_turn_ended(ledger: Ledger, worker: Worker, event: TurnEnded) -> None:
    outcome = Delivery(event["outcome"])
    reason = None
    if outcome is Delivery.FAILED:
        reason = reasons.failed_turn(worker, event["cause"] or "other", event["text"])
        ledger.note(worker, "error", reason.code, reason.message)
    elif outcome is Delivery.INTERRUPTED:
        reason = worker.reason or Reason(code="interrupted", message="the turn was interrupted")
        ledger.note(worker, "state", "interrupted", "")
    else:
        worker.conversation.instructions = worker.launch.instructions
    for message in _in_flight(ledger, worker, event["messages"]):
        if event["cause"] == "auth" and message.token and not (message.rejected_at or message.interrupted_by):
            message.state, message.rejected_at = Delivery.QUEUED, time.time()  # Renew once, and try once more.
            ledger.store.save_message(message)
        else:
            ledger.close(worker, message, outcome, reason, event["text"] if outcome is Delivery.ANSWERED else None)
    worker.tools = {}
    _idle_if_done(ledger, worker)


def _on_ended(worker: Worker, event: Ended) -> None:
    if worker.state is not State.STOPPING:
        worker.ending, worker.reason = reasons.shim_ended(worker, event)
        worker.state = State.STOPPING
    elif worker.ending is State.FAILED and worker.reason:
        worker.reason.message += reasons.last_output(event["output"])


def _in_flight(ledger: Ledger, worker: Worker, ids: list[str]) -> list[Message]:
    messages = ledger.store.open_messages(worker.run_id)
    return [message for message in messages if message.id in ids and message.state is not Delivery.QUEUED]


def _idle_if_done(ledger: Ledger, worker: Worker) -> None:
    if worker.state is State.WORKING and not ledger.store.open_messages(worker.run_id):
        worker.state = State.IDLE
