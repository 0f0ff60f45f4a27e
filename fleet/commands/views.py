"""Records, as the JSON that callers get. These keys are a public contract."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.database import Store
    from fleet.store.mail import Letter
    from fleet.store.records import Entry, Message, Reason, Usage, Worker
    from fleet.store.workspaces import Workspace


def worker(store: Store, record: Worker) -> Json:
    launch = record.launch
    last = store.last_message(record.spawn_id)
    tool = max(record.tools.values(), key=lambda call: call.started_at, default=None)
    return {
        "id": record.id,
        "runId": record.run_id,
        "state": _state(record),
        "role": launch.role,
        "harness": launch.harness,
        "profile": launch.profile,
        "permissionProfile": launch.permission_profile,
        "sandbox": record.sandbox,
        "network": launch.network,
        "model": launch.model,
        "activeModel": record.active_model,
        "effort": launch.effort,
        "cwd": launch.cwd,
        "workspace": (row := store.workspace_of(record)) and workspace(row),
        "job": launch.job,
        "manager": record.manager,
        "scope": launch.scope,
        "statusLine": record.status_line or None,
        "question": question(record) or None,
        "unit": record.unit,
        "intercomTarget": record.id,
        "sessionId": record.conversation.session_id,
        "billing": record.billing,
        "capabilities": launch.capabilities.model_dump(by_alias=True),
        "warnings": record.warnings,
        "startedAt": moment(record.started_at),
        "atTerminal": record.at_terminal is not None and record.ended_at is None,
        "stalled": record.stalled,
        "queuedBecause": record.held_by,
        "limitResetsAt": record.limited_until and moment(record.limited_until),
        "endedAt": record.ended_at and moment(record.ended_at),
        "reason": record.reason and record.reason.model_dump(),
        "currentTool": tool
        and {"name": tool.name, "input": tool.input, "ageSeconds": round(max(0.0, time.time() - tool.started_at), 1)},
        "queuedMessages": sum(waiting.state == "queued" for waiting in store.open_messages(record.spawn_id)),
        "unread": store.mail.count_unread_from(record.id, record.manager_mailbox),
        "lastMessage": last and message(last),
        "usage": usage(record.conversation.usage),
    }


def worker_with_reply(store: Store, record: Worker) -> Json:
    """`reply` answers the latest message, or is null. It is never an earlier answer."""
    view = worker(store, record)
    return {**view, "reply": view["lastMessage"] and store.reply(view["lastMessage"]["id"])}


def workspace(row: Workspace) -> Json:
    """As of the end of its writers' last turn."""
    checkout, counts = row.checkout, ("commits", "uncommitted", "files", "insertions", "deletions")
    return {
        "path": checkout.root,
        **checkout.model_dump(include={"owner", "source", "branch", "base", "target", "port"}),
        **{name: getattr(row.work, name, 0) for name in counts},
        "unlanded": row.at_stake,
        "checks": [{"command": check.command, "exitCode": check.exit_code} for check in row.checks],
        "landing": row.landing,
    }


def member(record: Worker) -> Json:
    """As much as a teammate may know."""
    about = {"role": record.launch.role, "harness": record.launch.harness, "statusLine": record.status_line or None}
    return {"id": record.id, "state": _state(record), **about}


def question(record: Worker) -> Json:
    asked = record.question
    return {"id": asked.id, "text": asked.text, "choices": asked.options} if asked else {}


def letter(record: Letter, text: str) -> Json:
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


def entry(record: Entry, worker_id: str) -> Json:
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
        raise FleetError("blocked", problem, f"see `agent_fleet logs {closed.worker}`", **result)


def failure(what: str, reason: Reason, details: Json) -> FleetError:
    return FleetError(reason.code, f"{what} ({reason.code}): {reason.message}", reason.hint, **details)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def _state(record: Worker) -> str:
    if record.state == "stopping" and record.ending == "hibernated":
        return "idle"  # It takes messages all the while.
    return "waiting" if record.question and record.state in ("idle", "working") else record.state
