"""Shows workers, their transcripts and their usage as text for people."""

from __future__ import annotations

import time

from fleet.display import render_work
from fleet.display.render_metrics import exposition
from fleet.display.render_setup import launch_settings, permission_profile
from fleet.display.render_usage import usage_report
from fleet.display.text import Renderer, clock, counted, listing, one_line, seconds_of, short_path, table
from fleet.errors import ErrorCode
from fleet.results.times import duration
from fleet.wire import Json

_ENTRY_LABELS = {"text": "agent", "message": "from", "undelivered": "undelivered, from", "state": "worker"}
_ENTRY_INDENT = " " * 4
_TASK_WIDTH = 50
_PROGRESS_KINDS = ("tool", "notice", "check", "blocked", "question")


def transcript_entry(entry: Json, *, with_worker: bool = False) -> str:
    """Return one entry of a transcript, with its time and, if asked, its worker."""
    prefix = f"{clock(entry['at'])} [{entry['worker']}]" if with_worker else clock(entry["at"])
    heading = " ".join(filter(None, [_ENTRY_LABELS.get(entry["kind"], entry["kind"]), one_line(entry["label"], 200)]))
    body = entry["text"].rstrip("\n").replace("\n", "\n" + _ENTRY_INDENT)
    return f"{prefix} {heading}: {body}" if body else f"{prefix} {heading}"


def event(item: Json) -> str:
    """Return one event of the journal as a line."""
    heading = f"{item['seq']} {clock(item['at'])} [{item['worker']}] {item['kind']}"
    return f"{heading}: {one_line(item['text'], 200)}" if item["text"] else heading


def progress(entry: Json, width: int) -> str | None:
    """Return a line on what a worker is doing, or None for a reply or an error, which is printed at the end."""
    if entry["kind"] in _PROGRESS_KINDS or entry["label"] in ("started", "resumed"):
        return one_line(transcript_entry(entry), width)
    return None


def activity(worker: Json) -> str:
    """Return the most important thing to know of what a worker is doing, or of why it is not working."""
    if worker.get("unreachableSince"):
        return f"{worker['host']} has been unreachable since {clock(worker['unreachableSince'])}"
    if worker["limitResetsAt"]:
        return f"usage limit, until {clock(worker['limitResetsAt'])}"
    if worker["queuedBecause"]:
        return str(worker["queuedBecause"])
    if worker["question"]:
        return f"asks: {worker['question']['text']}"
    if worker["statusLine"] and not worker["reason"]:
        return str(worker["statusLine"])
    if worker["currentTool"]:
        return tool_call(worker["currentTool"], 40)
    if worker.get("checkFailed"):
        return "its check failed"
    reason, message = worker["reason"], worker["lastMessage"]
    # A failed `run` also stops its worker, and the failure is the more useful of the two reasons.
    was_only_stopped = reason is None or reason["code"] == ErrorCode.STOPPED
    if was_only_stopped and message and message["reason"] and message["reason"]["code"] != ErrorCode.STOPPED:
        return f"{message['state']}: {message['reason']['message']}"
    reason = reason or (message or {}).get("reason")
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
    workspace = worker["workspace"]
    place = f"a private workspace, on the branch {workspace['branch']}" if workspace else worker["cwd"]
    if worker.get("host") and verb != "queued":  # A queued worker's host is its last one, which it may be leaving.
        verb += f" on {worker['host']},"
    return f"{worker['id']} {verb} in {place}\nIt uses {launch_settings(worker)}.\n{advice}"


def _forked(document: Json) -> str:
    context = "a copy of the conversation" if document["context"] == "session" else "a transcript of the conversation"
    started, _, rest = _spawned(document).partition("\n")
    return f"{started}\nIt has {context} of {document['forkedFrom']}.\n{rest}"


def _recent_workers(document: Json) -> str:
    """Return the table of `list`. Finished one-shot workers are only counted below it."""
    left_out = [worker for worker in document["workers"] if _is_finished_one_shot(worker)]
    if not left_out:
        return worker_table(document)
    others = [worker for worker in document["workers"] if not _is_finished_one_shot(worker)]
    failures = sum(map(_has_failed, left_out))
    interruptions = sum(_last_message_state(worker) == "interrupted" for worker in left_out if not _has_failed(worker))
    outcomes = [f"{failures} failed"] if failures else []
    outcomes += [f"{interruptions} ended early"] if interruptions else []
    note = f"Not shown: {counted(len(left_out), 'finished one-shot worker')}"
    if outcomes:
        note += f", of which {' and '.join(outcomes)}"
    note += ". To include them, add --finished."
    return f"{worker_table({'workers': others})}\n\n{note}" if others else f"No workers are live.\n{note}"


def _is_finished_one_shot(worker: Json) -> bool:
    """Return whether a worker was started for one task or one job, has ended, and has left nothing to read or land."""
    if not worker.get("endedAt") or not (worker.get("oneShot") or worker["job"]):
        return False
    workspace = worker["workspace"]
    has_unlanded_work = workspace and workspace["unlanded"] and workspace["owner"] == worker["id"]
    return not (worker["unread"] or has_unlanded_work)


def _has_failed(worker: Json) -> bool:
    has_failed_task = _last_message_state(worker) == "failed" or worker.get("checkFailed", False)
    return worker["state"] in ("failed", "lost") or has_failed_task


def _last_message_state(worker: Json) -> str | None:
    return worker["lastMessage"]["state"] if worker["lastMessage"] else None


def worker_table(document: Json) -> str:
    """Return a table with a row for each worker of a result."""
    if not document["workers"]:
        return "no workers"
    headings = ["ID", "STATE", "TASK", "HARNESS", "PERMISSIONS", "AGE", "WHERE", "NOW"]
    rows = [_worker_row(worker) for worker in document["workers"]]
    if any(worker.get("placement") for worker in document["workers"]):
        for row, host in zip([headings, *rows], ["HOST", *map(host_name, document["workers"])], strict=True):
            row.insert(2, host)
    return table([headings, *rows], optional=["AGE", "PERMISSIONS", "HARNESS", "WHERE"])


def host_name(worker: Json) -> str:
    """Return the name of the machine that a worker is on, or a dash if it has no host yet or that is not shown."""
    if worker.get("placement") or "cwd" not in worker:
        return worker.get("host") or "-"
    return "home"


def _worker_row(worker: Json) -> list[str]:
    if "cwd" not in worker:  # A controller sees only this much of a worker that it does not manage.
        status_line = one_line(worker["statusLine"] or "", 60)
        return [worker["id"], worker["state"], _purpose(worker), worker["harness"], "", "", "", status_line]
    return [
        worker["id"],
        state_with_marks(worker),
        _purpose(worker),
        worker["harness"],
        permission_profile(worker),
        age(worker),
        _folder_or_workspace(worker),
        one_line(activity(worker), 60),
    ]


def _purpose(worker: Json) -> str:
    """Return what a worker is for: its role, if it has one, and the first line of its task."""
    first_line = (worker.get("task") or "").strip().partition("\n")[0]
    return one_line(": ".join(filter(None, [worker["role"], first_line])), _TASK_WIDTH) or "-"


def _renewed(document: Json) -> str:
    return "\n".join(f"renewed the lease of {worker['id']}" for worker in document["workers"]) or "no workers to renew"


def _adopted(document: Json) -> str:
    adopted = (f"adopted {worker['id']}: {state_with_marks(worker)}" for worker in document["workers"])
    return "\n".join(adopted) or "no orphans in this repository"


def _folder_or_workspace(worker: Json) -> str:
    return render_work.workspace(worker["workspace"]) if worker["workspace"] else short_path(worker["cwd"])


def state_with_marks(worker: Json) -> str:
    """Return a worker's state, followed by whatever else its manager should notice, such as unread replies."""
    marks = {
        "unreachable": worker.get("unreachableSince"),
        "stalled": worker["stalled"],
        "waiting for a slot": worker.get("waitsForSlot"),
        "at a terminal": worker["atTerminal"],
        "orphaned": worker.get("orphaned"),
        f"{worker['unread']} unread": worker["unread"],
    }
    return ", ".join([worker["state"], *(mark for mark, applies in marks.items() if applies)])


def tool_call(tool: Json, width: int) -> str:
    """Return the name of a tool call that is under way, how long it has run, and the start of its input."""
    return f"{tool['name']} for {duration(tool['ageSeconds'])}: {one_line(tool['input'], width)}"


def age(worker: Json) -> str:
    """Return how long ago a worker was started."""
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


RENDERERS: dict[str, Renderer] = {
    "spawn": _spawned,
    "fork": _forked,
    "list": _recent_workers,
    "logs": _logs,
    "stop": _stopped,
    "shutdown": _shut_down,
    "uninstall": lambda document: f"Every unit is removed. The state is still in {document['state']}",
    "adopt": _adopted,
    "renew": _renewed,
    "hibernate": lambda document: f"{document['worker']['id']}: {document['worker']['state']}",
    "history": worker_table,
    "forget": _deletions,
    "prune": _deletions,
    "cleanup": _deletions,
    "usage": usage_report,
    "metrics": exposition,
    "events": lambda document: "\n".join(map(event, document["events"])),
}
