"""What each of a shim's events does to the records."""

from __future__ import annotations

from fleet.shapes import Ended, Event, Ready, TurnEnded, Used
from fleet.store.limits import Cooldown
from fleet.store.records import Hindrance, Message, Reason, ToolCall, Usage, Worker
from fleet.store.states import READY, Delivery, State
from fleet.workers import budgets, reasons
from fleet.workers.ledger import Ledger

_ONLY_FOR_THE_TRANSCRIPT = ("text", "notice", "warning", "model", "toolStarted", "toolEnded", "used", "hindered")
_KEPT_HINDRANCES = 20
# The record is rewritten at every event, so it lists only the newest of the tool calls that are running.
_KEPT_TOOL_CALLS = 16
_HANDOFF_CHARS = 20_000
# Where a provider names no reset, the wait doubles from the first of these to the second.
_FIRST_COOLDOWN_SECONDS, _LONGEST_COOLDOWN_SECONDS = 15, 1800


def apply(ledger: Ledger, worker: Worker, seq: int, event: Event) -> None:
    """Store an event together with its number, so that one that is sent again counts once."""
    if seq <= worker.acked:
        return
    with ledger.changing(worker, unsettles=event["type"] not in _ONLY_FOR_THE_TRANSCRIPT or worker.stalled):
        worker.acked = seq
        if event["type"] in ("text", "toolStarted", "toolEnded") or event.get("outcome") == "answered":
            _on_activity(ledger, worker, is_the_model_s=event["type"] != "toolEnded")
        elif event.get("subagentCalls"):
            _on_activity(ledger, worker, is_the_model_s=False)
        _apply(ledger, worker, event)
        budgets.check(ledger, worker)


def _on_activity(ledger: Ledger, worker: Worker, *, is_the_model_s: bool) -> None:
    in_flight = [m for m in ledger.store.open_messages(worker.spawn_id) if m.state is not Delivery.QUEUED]
    if not in_flight or not all(message.is_checkpoint for message in in_flight):
        ledger.renew(worker)
    if is_the_model_s and worker.expects_turn:
        worker.turns, worker.expects_turn = worker.turns + 1, False
        if in_flight and ledger.store.limits.end_cooldown(worker.account_key, in_flight[0].offered_at):
            ledger.unsettled.set()


def _apply(ledger: Ledger, worker: Worker, event: Event) -> None:
    match event["type"]:
        case "ready":
            _on_ready(ledger, worker, event)
        case "proved":
            ledger.store.save_findings(worker, event["findings"])
        case "hindered":
            hindrance = Hindrance(kind=event["kind"], message=event["text"], hint=event["fix"])
            worker.hindrances = [*worker.hindrances[1 - _KEPT_HINDRANCES :], hindrance]
            ledger.record(worker, "blocked", event["text"])
            ledger.note(worker, "blocked", event["kind"], f"{event['text']}. To allow it: {event['fix']}")
        case "seen":
            worker.conversation.has_history = worker.expects_turn = True
            for message in _in_flight(ledger, worker, [event["message"]]):
                message.state = Delivery.SEEN
                ledger.store.save_message(message)
        case "turnStarted":
            _on_turn_started(ledger, worker, event["message"])
        case "text" | "notice":
            ledger.note(worker, event["type"], "", event["text"])
        case "warning":
            _on_warning(ledger, worker, event["text"])
        case "model":
            worker.active_model = event["text"]
        case "toolStarted":
            worker.tools[event["id"]] = ToolCall(name=event["name"], input=event["input"], started_at=ledger.now())
            if len(worker.tools) > _KEPT_TOOL_CALLS:
                del worker.tools[next(iter(worker.tools))]
            ledger.note(worker, "tool", event["name"], event["input"])
        case "toolEnded":
            worker.tools.pop(event["id"], None)
            worker.expects_turn = not worker.tools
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
        case "ended":
            _on_ended(worker, event)


def _on_ready(ledger: Ledger, worker: Worker, event: Ready) -> None:
    conversation = worker.conversation
    if worker.is_bare:  # No harness has spoken.
        worker.state = State.IDLE if worker.state is State.STARTING else worker.state
        ledger.note(worker, "state", "opened", "by a person, at a terminal")
        return
    conversation.session_id, worker.account = event["sessionId"], event["account"]
    if conversation.has_history and not event["resumed"]:
        conversation.has_history = worker.resumed = False
        ledger.warn(worker, "the harness no longer has the earlier conversation, so this is a new one")
    if worker.state is State.STARTING:
        worker.state, worker.became_ready, worker.resumable = State.IDLE, True, event.get("resumable", True)
        worker.clock.active = worker.clock.idle_since = ledger.tick()
        ledger.note(worker, "state", "resumed" if worker.resumed else "started", reasons.describe(worker))


def _on_warning(ledger: Ledger, worker: Worker, text: str) -> None:
    """Store a warning. One that comes after `spawn` has returned also goes to the manager's inbox."""
    if ledger.warn(worker, text) and worker.state in READY and not worker.tethered:
        ledger.tell_manager(worker, "notice", f"warning: {text}")


def _on_turn_started(ledger: Ledger, worker: Worker, message_id: str) -> None:
    """Store a turn that the harness began as a message in flight, which budgets and `interrupt` then apply to."""
    if worker.state not in READY:
        return
    title = worker.launch.title
    if worker.over_budget:
        # The first such turn is interrupted. A harness that begins another would go on spending for ever.
        letter_id = f"{worker.spawn_id}-unprompted"
        if ledger.store.mail.letter(letter_id):
            worker.state, worker.ending, worker.reason = State.STOPPING, State.STOPPED, reasons.over_budget(worker)
            return
        text = f"{title} began a turn by itself, over its budget. The worker is stopped if that happens again"
        ledger.tell_manager(worker, "notice", text, letter_id)
    elif worker.tethered:
        ledger.warn(worker, f"{title} is working without a message, and that work ends when this run does")
    message = Message(
        id=message_id,
        worker=worker.id,
        spawn_id=worker.spawn_id,
        sender=worker.launch.harness,
        is_unprompted=True,
        state=Delivery.SEEN,
        created_at=ledger.now(),
        offered_at=ledger.now(),
    )
    ledger.store.add_message(message, f"({title} began this turn by itself)")
    worker.state, worker.limited_until, worker.clock.offered = State.WORKING, None, ledger.tick()
    worker.conversation.has_history = worker.expects_turn = True
    ledger.note(worker, "notice", "", f"{title} is working without a message")


def _on_used(ledger: Ledger, worker: Worker, event: Used) -> None:
    used = Usage(
        input_tokens=event["inputTokens"],
        cached_tokens=event["cachedTokens"],
        output_tokens=event["outputTokens"],
        cost_usd=event["costUsd"],
    )
    worker.conversation.usage += used
    worker.turns += event.get("subagentCalls", 0)
    budgets.charge(ledger, worker, used)
    ledger.store.limits.add_usage(worker, used)
    messages = ledger.store.open_messages(worker.spawn_id)
    seen = [message for message in messages if message.state is Delivery.SEEN]
    # A harness may compact the conversation before it shows the model a new message.
    for message in seen or [message for message in messages if message.state is Delivery.OFFERED]:
        message.usage += used
        ledger.store.save_message(message)


def _on_turn_ended(ledger: Ledger, worker: Worker, event: TurnEnded) -> None:
    outcome = Delivery(event["outcome"])
    reason, reply = None, event.get("output")
    if outcome is Delivery.FAILED:
        reason = reasons.failed_turn(worker, event["cause"] or "other", event["text"])
        ledger.note(worker, "error", reason.code, reason.message)
    elif outcome is Delivery.INTERRUPTED:
        reason = worker.reason or (reasons.over_budget(worker) if worker.over_budget else None)
        reason = reason or Reason(code="interrupted", message="the turn was interrupted")
        ledger.note(worker, "state", "interrupted", "")
    else:
        worker.conversation.instructions, reply = worker.launch.instructions, event["text"]
        if event.get("isCut"):
            outcome, reason = Delivery.FAILED, reasons.reply_too_large()
            ledger.note(worker, "error", reason.code, reason.message)
    if event["cause"] == "rate_limit":
        _cool_down(ledger, worker, event.get("resetsAt"))
    for message in _in_flight(ledger, worker, event["messages"]):
        may_repeat = not (message.interrupted_by or message.is_checkpoint or message.is_unprompted)
        if event["cause"] == "auth" and message.token and not message.rejected_at and may_repeat:
            message.rejected_at = ledger.now()  # Renew once, and try once more.
            ledger.requeue(message, "a login failure")
        elif event["cause"] == "rate_limit" and worker.launch.on_limit == "wait" and may_repeat:
            ledger.requeue(message, "a usage limit")
        else:
            message.is_cut = reason is not None and reason.code == "cut"
            ledger.close(worker, message, outcome, reason, reply)
        if message.is_checkpoint and outcome is Delivery.ANSWERED:
            worker.conversation.handoff, worker.clock.checkpoint_answered = event["text"][:_HANDOFF_CHARS], True
            ledger.tell_manager(worker, "handoff", event["text"][:_HANDOFF_CHARS])
        if message.is_unprompted and event["text"]:
            verb = "failed" if reason else "said"
            ledger.tell_manager(
                worker, "notice", f"it took a turn by itself, and {verb}: {event['text'][:_HANDOFF_CHARS]}"
            )
    worker.tools = {}


def _cool_down(ledger: Ledger, worker: Worker, resets_at: float | None) -> None:
    now, earlier = ledger.now(), ledger.store.limits.cooldowns().get(worker.account_key)
    stated = resets_at if resets_at and resets_at > now else None
    if earlier and earlier.until > now and not stated:
        return  # Another worker met the same limit first.
    tries = earlier.tries + 1 if earlier and now - earlier.until < _LONGEST_COOLDOWN_SECONDS else 0
    until = stated or now + min(_FIRST_COOLDOWN_SECONDS * 2 ** min(tries, 10), _LONGEST_COOLDOWN_SECONDS)
    ledger.store.limits.cool_down(Cooldown(worker.account_key, now, until, stated is not None, tries))
    ledger.record(worker, "limited", reasons.limited(worker, until).message)


def _on_ended(worker: Worker, event: Ended) -> None:
    if worker.state is not State.STOPPING:
        worker.ending, worker.reason = reasons.shim_ended(worker, event)
        worker.state = State.STOPPING
    elif worker.ending is State.FAILED and worker.reason:
        worker.reason.message += reasons.last_output(event["output"])


def _in_flight(ledger: Ledger, worker: Worker, ids: list[str]) -> list[Message]:
    messages = ledger.store.open_messages(worker.spawn_id)
    return [message for message in messages if message.id in ids and message.state is not Delivery.QUEUED]
