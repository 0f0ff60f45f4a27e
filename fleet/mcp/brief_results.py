"""Shortens a command's result for `--brief`: the reply comes first, and then the id, the state and the next step.

The result stays JSON, so that a worker's reply cannot pass for one of the fields after it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fleet.display import render_work
from fleet.mcp.brief_tools import BRIEF_TOOLS
from fleet.mcp.tools import ToolCall
from fleet.wire import Json

_UNDER_WAY = ("queued", "starting", "working")
_ENDED = ("stopped", "failed", "lost")
# These fields are shown whenever they are set, because the manager may need to act on them.
_ALWAYS_SHOWN = ("question", "queuedBecause", "limitResetsAt", "stalled", "orphaned", "checkFailed", "unreachableSince")
_SETUP = ("role", "harness", "model", "permissionProfile", "host")
# These commands show more fields of a worker. Only `wait`, `list` and `status` have fresh counts of its changes.
_MORE_KEYS = {
    "spawn": _SETUP,
    "wait": ("workspace", "warnings"),
    "list": ("role", "harness", "host", "task", "statusLine", "workspace"),
    "history": ("role", "harness", "host", "task", "workspace", "endedAt"),
    "intercom team": ("role", "harness", "statusLine"),
    "status": (
        *_SETUP,
        *("task", "statusLine", "currentTool", "queuedMessages", "cwd", "workspace", "artifactFolder", "network"),
        *("grants", "pendingGrants", "servers", "blocked", "handoff", "usage", "budget", "warnings"),
    ),
}
# These keys are dropped from a result about one worker, since the worker's own fields say enough.
_REDUNDANT = ("message", "usage", "taskDelivered")
_ONLY_IF_SET = ("unread", "resumed", "duplicate")


def brief(tool_call: ToolCall | None, document: Json) -> Json:
    """Return the short form of a tool call's result or error. `tool_call` is None if its arguments were refused."""
    name = tool_call.command.name if tool_call else ""
    rest = dict(document)
    for key in _ONLY_IF_SET:
        if not rest.get(key):
            rest.pop(key, None)
    shortened: Json = {}
    if tool_call and name in _SHORTENER_BY_COMMAND:
        shortened = _SHORTENER_BY_COMMAND[name](rest, tool_call.arguments)
    elif _is_worker(rest.get("worker")):
        shortened = _about_one_worker(name, rest)
    if not rest.get("warnings"):
        rest.pop("warnings", None)
    shortened |= {key: _shorten(name, value) for key, value in rest.items()}
    if "error" in document:
        shortened.pop("next", None)  # The error's hint is the next step.
        if shortened.get("reason", {}).get("code") == document["error"]["code"]:
            del shortened["reason"]
        shortened["error"] = document["error"]
    return shortened


# Each of the following functions shortens one kind of result, and removes the keys that it has used from `rest`.


def _about_one_worker(name: str, rest: Json) -> Json:
    worker = rest.pop("worker")
    if "reply" in rest:
        worker = {**worker, "reply": rest.pop("reply")}
    shortened = _worker(name, worker)
    # The worker may not have begun on a message that it has just been given.
    has_new_message = rest.get("taskDelivered") or name in ("send", "intercom send")
    if has_new_message and not worker.get("question"):
        shortened["next"] = "wait"
    elif name == "spawn":
        shortened["next"] = "give it a task with ask or send"
    for key in _REDUNDANT:
        rest.pop(key, None)
    return shortened


def _diff(rest: Json, arguments: Json) -> Json:
    if "diff" not in rest:
        return {}
    shortened = {"diff": rest.pop("diff"), "id": arguments["id"]}
    rest.pop("tree", None)  # It is for `land --tree`, which the short tool does not take.
    conflicts = rest.pop("conflicts", False)
    if workspace := rest.pop("workspace", None):
        shortened["state"] = render_work.workspace(workspace)
        if conflicts:
            shortened["next"] = "sync, so that the worker resolves the conflict"
        elif workspace["unlanded"]:
            shortened["next"] = "land, or ask for changes"
    return shortened


def _landing(rest: Json, arguments: Json) -> Json:
    landing = rest.pop("landing", None)
    if not landing:
        return {}
    rest["warnings"] = list(dict.fromkeys([*rest.get("warnings", []), *landing.get("warnings", [])]))
    checks = landing.get("checks", [])
    shortened = {
        "reply": landing.get("summary"),
        "id": arguments["id"],
        "state": "landed as a branch" if landing.get("outcome") == "fetched" else landing.get("outcome"),
        "next": _step_after_landing(landing),
        "pullRequest": (landing.get("pullRequest") or {}).get("url"),
        "checksPassed": [check["command"] for check in checks if not check["exitCode"]],
        "checksFailed": [check for check in checks if check["exitCode"]],
    }
    return {key: value for key, value in shortened.items() if value}


def _sync(rest: Json, arguments: Json) -> Json:
    if "outcome" not in rest:
        return {}
    outcome = rest.pop("outcome")
    step = "wait" if outcome == "sent_to_worker" else "diff, then land"
    return {"reply": rest.pop("summary", ""), "id": arguments["id"], "state": outcome, "next": step}


def _logs(rest: Json, arguments: Json) -> Json:
    if "entries" not in rest:
        return {}
    lines = []
    for entry in rest.pop("entries"):
        worker = entry["worker"] if len(arguments["ids"]) > 1 else ""
        heading = " ".join(filter(None, (worker, entry["kind"], entry["label"])))
        lines.append(f"{heading}: {entry['text']}")
    return {"entries": lines}


def _inbox(rest: Json, _arguments: Json) -> Json:
    if "messages" not in rest:
        return {}
    return {"messages": [{key: item[key] for key in ("text", "from", "kind")} for item in rest.pop("messages")]}


def _route(rest: Json, _arguments: Json) -> Json:
    if "candidates" in rest:
        rest["candidates"] = {each["harness"]: each["reason"] for each in rest["candidates"]}
    return {}


def _roles(rest: Json, _arguments: Json) -> Json:
    if "roles" in rest:
        rest["roles"] = [
            f"{role['name']}: " + (f"broken: {role['error']}" if role["broken"] else role.get("description", ""))
            for role in rest["roles"]
        ]
    return {}


_SHORTENER_BY_COMMAND: dict[str, Callable[[Json, Json], Json]] = {
    "diff": _diff,
    "reintegrate": _landing,
    "sync": _sync,
    "logs": _logs,
    "inbox": _inbox,
    "route": _route,
    "role list": _roles,
}


def _shorten(name: str, value: Any) -> Any:
    """Return part of a result without its empty fields, and with each worker and workspace in its short form."""
    if isinstance(value, list):
        return [_shorten(name, item) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_worker(value):
        return _worker(name, value)
    if {"branch", "unlanded", "landing"} <= value.keys():
        return render_work.workspace(value)
    fields = {key: _shorten(name, item) for key, item in value.items()}
    if name not in BRIEF_TOOLS:
        return fields  # In a config, for example, `false` and `[]` are settings.
    return {key: item for key, item in fields.items() if not _is_empty(item)}


def _worker(name: str, view: Json) -> Json:
    """Return the short form of a worker: its reply, id, state and next step, and the fields that this command shows."""
    fields = {"reply": view.get("reply"), "id": view["id"], "state": view["state"], "next": _next_step(view)}
    fields |= {key: view.get(key) for key in (*_ALWAYS_SHOWN, *_MORE_KEYS.get(name, ()))}
    if name != "stop" or view["state"] != "stopped":
        fields["reason"] = view.get("reason") or (view.get("lastMessage") or {}).get("reason")
    shortened = {key: _shorten(name, value) for key, value in fields.items()}
    return {key: value for key, value in shortened.items() if not _is_empty(value)}


def _next_step(worker: Json) -> str:
    if question := worker.get("question"):
        if question["choices"]:
            return f"show the question to the person, who runs: agent_fleet choices answer {worker['id']} CHOICE"
        return "answer with intercom_reply"
    if worker["state"] in _UNDER_WAY or worker.get("queuedMessages"):
        return "wait"
    workspace = worker.get("workspace")
    has_workspace = workspace is not None and workspace["owner"] == worker["id"]
    if worker["state"] in _ENDED:
        return "diff, then land" if workspace and has_workspace and workspace["unlanded"] else "spawn this id to resume"
    return "diff, then land or ask for changes; stop when done" if has_workspace else "ask for more, or stop"


def _step_after_landing(landing: Json) -> str:
    if landing.get("dryRun"):
        return "land without dryRun"
    if landing.get("outcome") == "fetched":
        return "nothing is merged yet: land with mode direct to merge it, or stop the worker"
    return "stop the worker, unless it has more to do"


def _is_worker(value: object) -> bool:
    return isinstance(value, dict) and {"id", "state", "statusLine"} <= value.keys()


def _is_empty(value: object) -> bool:
    return value is None or value is False or value in ("", [], {})
