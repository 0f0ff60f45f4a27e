"""TRANSITIONAL: this goes once the commands are thin. See fleet/services/views.py."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from fleet.errors import ErrorCode, FleetError
from fleet.services import views as typed
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.inbox import InboxItem
    from fleet.model.message import Message, TranscriptEntry
    from fleet.model.reason import Reason
    from fleet.model.usage import Usage
    from fleet.model.worker import Worker
    from fleet.model.workspace import Workspace
    from fleet.store.database import Store


def worker(store: Store, record: Worker) -> Json:
    return typed.worker_view(store, record).to_json()


def worker_with_reply(store: Store, record: Worker) -> Json:
    return typed.worker_with_reply(store, record).to_json()


def workspace(row: Workspace) -> Json:
    return typed.workspace_view(row).to_json()


def member(record: Worker) -> Json:
    """As much as a teammate may know."""
    about = {"role": record.launch.role, "harness": record.launch.harness, "statusLine": record.status_line or None}
    return {"id": record.id, "state": _state(record), **about}


def question(record: Worker) -> Json:
    asked = record.question
    return {"id": asked.id, "text": asked.text, "choices": asked.options} if asked else {}


def letter(record: InboxItem, text: str) -> Json:
    return {"id": record.id, "from": record.sender, "kind": record.kind, "at": moment(record.at), "text": text}


def message(record: Message) -> Json:
    return {
        "id": record.id,
        "worker": record.worker,
        "sender": record.sender,
        "state": record.state,
        "sentAt": moment(record.created_at),
        "cut": record.is_cut,
        "reason": record.reason and record.reason.model_dump(),
    }


def usage(record: Usage) -> Json:
    return {
        "inputTokens": record.input_tokens,
        "cachedTokens": record.cached_tokens,
        "outputTokens": record.output_tokens,
        "costUsd": record.cost_usd,
    }


def entry(record: TranscriptEntry, worker_id: str) -> Json:
    return {**record._asdict(), "at": moment(record.at), "worker": worker_id}


def outcome(store: Store, closed: Message, result: Json) -> Json:
    """The result of `run` and `ask`. Anything but an answer is an error."""
    result = {**result, "message": message(closed), "reply": store.reply(closed.id), "usage": usage(closed.usage)}
    if closed.reason:
        raise failure(f"{closed.worker} did not answer", closed.reason, result)
    check_not_blocked(closed, result)
    return result


def check_not_blocked(closed: Message, result: Json) -> None:
    """Raise an error if the worker reported, during this turn, that it cannot do its task."""
    if closed.statement and closed.statement.kind == "blocked":
        problem = f"{closed.worker} is blocked: {closed.statement.summary}"
        raise FleetError(ErrorCode.BLOCKED, problem, f"see `agent_fleet logs {closed.worker}`", **result)


def failure(what: str, reason: Reason, details: Json) -> FleetError:
    return FleetError(reason.code, f"{what} ({reason.code}): {reason.message}", reason.hint, **details)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def _state(record: Worker) -> str:
    if record.state == "stopping" and record.ending == "hibernated":
        return "idle"  # It takes messages all the while.
    return "waiting" if record.question and record.state in ("idle", "working") else record.state
