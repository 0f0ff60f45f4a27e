"""Shows workers, their transcripts and their usage as text for people."""

from __future__ import annotations

import time

from fleet.display import render_work
from fleet.display.render_setup import SANDBOX_NAMES, launch_settings, permission_profile, promise_lines
from fleet.display.text import Renderer, clock, duration, fields, listing, one_line, seconds_of, table
from fleet.wire import Json

_ENTRY_LABELS = {"text": "agent", "message": "from", "undelivered": "undelivered, from", "state": "worker"}
_ENTRY_INDENT = " " * 11
_PROGRESS_KINDS = ("tool", "notice", "check", "blocked", "question")


def transcript_entry(entry: Json, *, with_worker: bool = False) -> str:
    """Return one entry of a transcript, with its time and, if asked, its worker."""
    prefix = f"{clock(entry['at'])} [{entry['worker']}]" if with_worker else clock(entry["at"])
    heading = " ".join(filter(None, [_ENTRY_LABELS.get(entry["kind"], entry["kind"]), one_line(entry["label"], 200)]))
    body = entry["text"].rstrip("\n").replace("\n", "\n" + _ENTRY_INDENT)
    return f"{prefix} {heading}: {body}" if body else f"{prefix} {heading}"


def event(item: Json) -> str:
    """Return one event of the journal as a line."""
    return f"{item['seq']} {clock(item['at'])} {item['worker']} {item['kind']} {one_line(item['text'], 200)}".rstrip()


def progress(entry: Json, width: int) -> str | None:
    """Return a line on what a worker is doing, or None for a reply or an error, which is printed at the end."""
    if entry["kind"] in _PROGRESS_KINDS or entry["label"] in ("started", "resumed"):
        return one_line(transcript_entry(entry), width)
    return None


def activity(worker: Json) -> str:
    """Return the most important thing to know of what a worker is doing, or of why it is not working."""
    if worker["limitResetsAt"]:
        return f"usage limit, until {clock(worker['limitResetsAt'])}"
    if worker["queuedBecause"]:
        return str(worker["queuedBecause"])
    if worker["question"]:
        return f"asks: {worker['question']['text']}"
    if worker["statusLine"] and not worker["reason"]:
        return str(worker["statusLine"])
    if worker["currentTool"]:
        return _tool_call(worker["currentTool"], 40)
    reason = worker["reason"] or (worker["lastMessage"] or {}).get("reason")
    return reason["message"] if reason else ""


def question(worker_id: str, asked: Json) -> str:
    """Return a worker's question, with its choices and the command that answers it."""
    choices = [f"  {number}. {choice}" for number, choice in enumerate(asked["choices"], 1)]
    command = f"choices answer {worker_id} NUMBER" if choices else f"intercom reply --to {worker_id} TEXT"
    return "\n".join([f"{worker_id} asks: {asked['text']}", *choices, f"Answer with: agent_fleet {command}"])


def processes(worker: Json) -> list[str]:
    """Return a line for each of a worker's processes, indented as a tree."""
    return [
        f"{'  ' * each['depth']}{one_line(each['name'], 40)} ({each['pid']}) {each['rssBytes'] / 2**20:.1f} MiB"
        for each in worker["processes"]
    ]


def _spawned(document: Json) -> str:
    worker = document["worker"]
    verb = "resumed" if document["resumed"] else "started"
    if worker["state"] == "queued":
        verb = "queued"
    if document["taskDelivered"]:
        advice = f"It has its task. Next: agent_fleet wait {worker['id']}"
    else:
        advice = f"It is idle. Next: agent_fleet ask {worker['id']} TEXT"
    return f"{worker['id']} {verb}: {launch_settings(worker)}, in {worker['cwd']}\n{advice}"


def _worker_table(document: Json) -> str:
    if not document["workers"]:
        return "no workers"
    headings = ["ID", "STATE", "HARNESS", "PERMISSIONS", "AGE", "FOLDER", "NOW"]
    rows = [_worker_row(worker) for worker in document["workers"]]
    return table([headings, *rows], optional=["AGE", "PERMISSIONS", "HARNESS", "FOLDER"])


def _worker_row(worker: Json) -> list[str]:
    if "cwd" not in worker:  # A controller sees only this much of a worker that it does not manage.
        return [worker["id"], worker["state"], worker["harness"], "", "", "", worker["statusLine"] or ""]
    return [
        worker["id"],
        _state_with_marks(worker),
        worker["harness"],
        permission_profile(worker),
        _age(worker),
        _folder_or_workspace(worker),
        one_line(activity(worker), 60),
    ]


def _adopted(document: Json) -> str:
    return _worker_table(document) if document["workers"] else "no orphans in this repository"


def _folder_or_workspace(worker: Json) -> str:
    return render_work.workspace(worker["workspace"]) if worker["workspace"] else str(worker["cwd"])


def _state_with_marks(worker: Json) -> str:
    marks = {
        "stalled": worker["stalled"],
        "at a terminal": worker["atTerminal"],
        "orphaned": worker.get("orphaned"),
        f"{worker['unread']} unread": worker["unread"],
    }
    return ", ".join([worker["state"], *(mark for mark, applies in marks.items() if applies)])


def _status(document: Json) -> str:
    worker = document["worker"]
    reason, usage, workspace = worker["reason"], worker["usage"], worker["workspace"]
    cost = "cost unknown" if usage["costUsd"] is None else f"${usage['costUsd']:.4f}"
    sandbox = f"{SANDBOX_NAMES[worker['sandbox']]}; network {worker['network']}"
    shown = {
        "why": [reason["message"]] if reason else [],
        "fix": [reason["hint"]] if reason and reason["hint"] else [],
        "held by": [activity(worker)] if worker["limitResetsAt"] or worker["queuedBecause"] else [],
        "handoff": [worker["handoff"] or ""],
        "lease": [f"stopped at {clock(worker['leaseEndsAt'])} unless it is active"] if worker["leaseEndsAt"] else [],
        "budget": [f"{limit} {name}" for name, limit in worker["budget"].items() if limit],
        "says": [worker["statusLine"] or ""],
        "question": [question(worker["id"], worker["question"])] if worker["question"] else [],
        "running": [_tool_call(worker["currentTool"], 100)] if worker["currentTool"] else [],
        "last message": [_message_state(worker["lastMessage"])] if worker["lastMessage"] else [],
        "queued": [f"from {message['sender']}: {one_line(message['text'], 80)}" for message in worker["queue"]],
        "launch": [launch_settings(worker)],
        "billed to": [worker["billing"]],
        "warning": worker["warnings"],
        "limits": _harness_limits(worker["capabilities"]),
        "blocked": [f"{each['message']}. To allow it: {each['hint']}" for each in worker["blocked"]],
        "sandbox": [sandbox, *promise_lines(worker, brief=True)],
        "granted": [f"{kind}: {', '.join(names)}" for kind, names in worker["grants"].items() if names],
        "folder": [worker["cwd"]],
        "work": [render_work.workspace(workspace), *workspace["unlanded"]] if workspace else [],
        "artifacts": [worker["artifactFolder"]],
        "cache": [worker["cacheFolder"] or ""],
        "manager": [worker["manager"]],
        "scope": [worker["scope"]] if worker["scope"] != "worker" else [],
        "unit": [worker["unit"]],
        "usage": [f"{usage['inputTokens']:,} tokens in, {usage['outputTokens']:,} out, {cost}"],
        "processes": processes(worker),
    }
    heading = f"{worker['id']}: {_state_with_marks(worker)}, started {_age(worker)} ago"
    return "\n".join([heading, *fields(shown)])


def _message_state(message: Json) -> str:
    return f"{message['state']}: {message['reason']['message']}" if message["reason"] else str(message["state"])


def _harness_limits(capabilities: Json) -> list[str]:
    limits = {
        "cannot report a failure, so a reply may be the text of an error": not capabilities["reportsFailures"],
        "cannot be steered during a turn": not capabilities["steer"],
        "does not report all the tokens that it uses": capabilities["usage"] == "partial",
    }
    return [f"this harness {limit}" for limit, applies in limits.items() if applies]


def _tool_call(tool: Json, width: int) -> str:
    return f"{tool['name']} for {duration(tool['ageSeconds'])}: {one_line(tool['input'], width)}"


def _age(worker: Json) -> str:
    return duration(time.time() - seconds_of(worker["startedAt"]))


def _logs(document: Json) -> str:
    has_several_workers = any(entry["worker"] != document["id"] for entry in document["entries"])
    return "\n".join(transcript_entry(entry, with_worker=has_several_workers) for entry in document["entries"])


def _stopped(document: Json) -> str:
    return "\n".join(f"{worker['id']}: {worker['state']}" for worker in document["workers"]) or "no live workers"


def _shut_down(document: Json) -> str:
    stopped = [_stopped(document)] if document["workers"] else []
    return "\n".join([*stopped, "shut down" if document["wasRunning"] else "nothing was running"])


def _deletions(document: Json) -> str:
    if not document["actions"]:
        return "nothing to clean up"
    shown = listing("actions", "kind", "name", "status", "reason")(document)
    return shown if document.get("executed", True) else f"{shown}\nNothing is deleted yet: add --execute."


def _usage(document: Json) -> str:
    grouping = document["by"]
    rows = [_usage_row(each[grouping] or "-", each) for each in document["rows"]]
    return table([[grouping.upper(), "IN", "CACHED", "OUT", "COST"], *rows, _usage_row("total", document["totals"])])


def _usage_row(name: str, used: Json) -> list[str]:
    cost = "unknown" if used["costUsd"] is None else f"${used['costUsd']:.4f}"
    if used["costUsd"] and used["unpricedTokens"]:
        cost += f", and unknown for {used['unpricedTokens']:,} tokens"
    return [name, *(f"{used[key]:,}" for key in ("inputTokens", "cachedTokens", "outputTokens")), cost]


RENDERERS: dict[str, Renderer] = {
    "spawn": _spawned,
    "list": _worker_table,
    "status": _status,
    "logs": _logs,
    "stop": _stopped,
    "shutdown": _shut_down,
    "uninstall": lambda document: f"Every unit is removed. The state is still in {document['state']}",
    "adopt": _adopted,
    "renew": _worker_table,
    "hibernate": lambda document: f"{document['worker']['id']}: {document['worker']['state']}",
    "history": _worker_table,
    "forget": _deletions,
    "prune": _deletions,
    "cleanup": _deletions,
    "usage": _usage,
    "events": lambda document: "\n".join(map(event, document["events"])),
}
