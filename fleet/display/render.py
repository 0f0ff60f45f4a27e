"""Results, as text for people."""

from __future__ import annotations

import json
import textwrap
import time
from collections.abc import Callable

from fleet.display import render_roles, render_teams, render_work
from fleet.display.text import cell, clock, duration, fields, listing, one_line, seconds_of, table, value
from fleet.wire import Json

_LABELS = {"text": "agent", "message": "from", "undelivered": "undelivered, from", "state": "worker"}
_STATUSES = {"held": "held", "broken": "BROKEN", "unavailable": "not available"}
_SANDBOXES = {
    "namespaces": "namespaces",
    "landlock": "Landlock alone, which guards against accidents only",
    "none": "no sandbox",
    None: "not started",
}


def result(command: str, document: Json) -> str:
    return _RENDERERS.get(command, json.dumps)(document)


def entry(item: Json, *, with_worker: bool = False) -> str:
    at = clock(item["at"]) + f" [{item['worker']}]" * with_worker
    heading = " ".join(filter(None, [_LABELS.get(item["kind"], item["kind"]), one_line(item["label"], 200)]))
    body = item["text"].rstrip("\n").replace("\n", "\n" + " " * 11)
    return f"{at} {heading}: {body}" if body else f"{at} {heading}"


def event(item: Json) -> str:
    return f"{item['seq']} {clock(item['at'])} {item['worker']} {item['kind']} {one_line(item['text'], 200)}".rstrip()


def progress(item: Json, width: int) -> str | None:
    """One line on what a worker is doing. The reply and any error are printed at the end instead."""
    if item["kind"] in ("tool", "notice", "check", "blocked", "question") or item["label"] in ("started", "resumed"):
        return one_line(entry(item), width)
    return None


def _reply(document: Json) -> str:
    return document.get("reply") or ""


def _spawned(document: Json) -> str:
    worker = document["worker"]
    verb = "queued" if worker["state"] == "queued" else "resumed" if document["resumed"] else "started"
    task = "It has its task" if document["taskDelivered"] else "It is idle"
    follow_up = f"wait {worker['id']}" if document["taskDelivered"] else f"ask {worker['id']} TEXT"
    return f"{worker['id']} {verb}: {_settings(worker)}, in {worker['cwd']}\n{task}. Next: agent_fleet {follow_up}"


def _sent(document: Json) -> str:
    if document["duplicate"]:
        return f"{document['worker']['id']} already has this as its task"
    return f"accepted for {document['worker']['id'] if 'worker' in document else 'your manager'}"


def _broadcast(document: Json) -> str:
    sent = f"accepted for {', '.join(document['sent'])}" if document["sent"] else "sent to nobody"
    return "\n".join([sent, *(each["reason"] for each in document["skipped"])])


def _inbox(document: Json) -> str:
    letters = (f"{each['kind']} from {each['from']} ({each['id']}):\n{each['text']}" for each in document["messages"])
    return "\n\n".join(letters) or "nothing new"


def _team(document: Json) -> str:
    heading = f"You are {document['self']}." + (f" Your manager is {document['manager']}." * bool(document["manager"]))
    return f"{heading}\n\n{listing('team', 'id', 'state', 'role', 'harness', 'statusLine')(document)}"


def _question(worker_id: str, question: Json) -> str:
    numbered = [f"  {number}. {choice}" for number, choice in enumerate(question["choices"], 1)]
    how = f"choices answer {worker_id} NUMBER" if numbered else f"intercom reply --to {worker_id} TEXT"
    return "\n".join([f"{worker_id} asks: {question['text']}", *numbered, f"Answer with: agent_fleet {how}"])


def _set_up(document: Json) -> str:
    blocks = [
        f"{each['action']} {each['path']}\n{textwrap.indent(each['text'], '    ')}" for each in document["changes"]
    ]
    closing = "Done. Restart the harness." if document["executed"] else "Nothing is changed yet: add --execute."
    return "\n".join([*blocks, closing]) if blocks else "nothing to change"


def _waited(document: Json) -> str:
    workers = document["workers"]
    if len(workers) == 1 and workers[0]["reply"] and not workers[0]["question"]:
        return _reply(workers[0])
    blocks = [
        f"{w['id']}: {w['state']}\n{w['reply'] or ('' if w['question'] else activity(w))}".rstrip() for w in workers
    ]
    asked = [_question(worker["id"], worker["question"]) for worker in workers if worker["question"]]
    return "\n\n".join([*blocks, *asked]) or "none of your workers is busy, or has news"


def _interrupted(document: Json) -> str:
    worker_id = document["worker"]["id"]
    return f"interrupted {worker_id}" if document["interrupted"] else f"{worker_id} had no turn to interrupt"


def _listed(document: Json) -> str:
    rows = [
        [w["id"], _standing(w), w["harness"], _permission(w), _age(w), _place(w), one_line(activity(w), 60)]
        if "cwd" in w
        else [w["id"], w["state"], w["harness"], "", "", "", w["statusLine"] or ""]
        for w in document["workers"]
    ]
    heading = ["ID", "STATE", "HARNESS", "PERMISSIONS", "AGE", "FOLDER", "NOW"]
    return table([heading, *rows], ["AGE", "PERMISSIONS", "HARNESS", "FOLDER"]) if rows else "no workers"


def _place(worker: Json) -> str:
    return render_work.workspace(worker["workspace"]) if worker["workspace"] else str(worker["cwd"])


def _standing(worker: Json) -> str:
    marks = ["orphaned"] * worker.get("orphaned", False) + [f"{worker['unread']} unread"] * bool(worker["unread"])
    return ", ".join(
        [worker["state"], *["stalled"] * worker["stalled"], *["at a terminal"] * worker["atTerminal"], *marks]
    )


def _status(document: Json) -> str:
    worker = document["worker"]
    usage, last = worker["usage"], worker["lastMessage"]
    cost = "cost unknown" if usage["costUsd"] is None else f"${usage['costUsd']:.4f}"
    shown = {
        "why": [worker["reason"]["message"]] if worker["reason"] else [],
        "fix": [worker["reason"]["hint"]] if worker["reason"] and worker["reason"]["hint"] else [],
        "held by": [activity(worker)] if worker["limitResetsAt"] or worker["queuedBecause"] else [],
        "handoff": [worker["handoff"] or ""],
        "lease": [f"stopped at {clock(worker['leaseEndsAt'])} unless it is active"] if worker["leaseEndsAt"] else [],
        "budget": [f"{limit} {name}" for name, limit in worker["budget"].items() if limit],
        "says": [worker["statusLine"] or ""],
        "question": [_question(worker["id"], worker["question"])] if worker["question"] else [],
        "running": [_tool(worker["currentTool"], 100)] if worker["currentTool"] else [],
        "last message": [last["state"] + (f": {last['reason']['message']}" if last["reason"] else "")] if last else [],
        "queued": [f"from {m['sender']}: {one_line(m['text'], 80)}" for m in worker["queue"]],
        "launch": [_settings(worker)],
        "billed to": [worker["billing"]],
        "warning": worker["warnings"],
        "limits": _limits(worker["capabilities"]),
        "blocked": [f"{each['message']}. To allow it: {each['hint']}" for each in worker["blocked"]],
        "sandbox": [_SANDBOXES[worker["sandbox"]] + f"; network {worker['network']}", *_findings(worker, brief=True)],
        "granted": [f"{kind}: {', '.join(names)}" for kind, names in worker["grants"].items() if names],
        "folder": [worker["cwd"]],
        "work": [_place(worker), *worker["workspace"]["unlanded"]] if worker["workspace"] else [],
        "artifacts": [worker["artifactFolder"]],
        "cache": [worker["cacheFolder"] or ""],
        "manager": [worker["manager"]],
        "scope": [worker["scope"]] if worker["scope"] != "worker" else [],
        "unit": [worker["unit"]],
        "usage": [f"{usage['inputTokens']:,} tokens in, {usage['outputTokens']:,} out, {cost}"],
        "processes": processes(worker),
    }
    lines = [f"{worker['id']}: {_standing(worker)}, started {_age(worker)} ago"]
    return "\n".join([*lines, *fields(shown)])


def processes(worker: Json) -> list[str]:
    return [
        f"{'  ' * each['depth']}{one_line(each['name'], 40)} ({each['pid']}) {each['rssBytes'] / 2**20:.1f} MiB"
        for each in worker["processes"]
    ]


def _findings(verdict: Json, *, brief: bool = False) -> list[str]:
    found = [*verdict["promises"], *verdict["browser"]]
    held = [each for each in found if brief and each["status"] == "held"]
    rows = [
        [_STATUSES[each["status"]], each["promise"] + (f" ({each['detail']})" if each["detail"] else "")]
        for each in found
        if each not in held
    ]
    return [*([f"{len(held)} of {len(found)} promises hold"] if held else []), *table(rows).splitlines()]


def _verdicts(document: Json, *, brief: bool = False) -> str:
    blocks = []
    for verdict in document["sandboxes"]:
        untried = f"not tried yet: agent_fleet permissions verify {verdict['permissionProfile']}"
        heading = _SANDBOXES[verdict["sandbox"]] if verdict["promises"] or verdict["problem"] else untried
        blocks.append("\n  ".join([f"{verdict['permissionProfile']}: {heading}", *_findings(verdict, brief=brief)]))
    return ("\n" if brief else "\n\n").join(blocks)


def _capabilities(document: Json) -> str:
    harnesses = listing("harnesses", "name", "steer", "subagents", "reportsFailures", "usage", "program")
    return f"{harnesses(document)}\n\n{_verdicts(document, brief=True)}"


def _permissions(document: Json) -> str:
    shown = listing("permissions", "name", "workspace", "git", "network", "description")(document)
    reach = {each["network"]: each["reaches"] for each in document["permissions"]}
    return "\n".join([shown, "", *(f"Network {mode} reaches {what}." for mode, what in reach.items())])


def _unit_properties(document: Json) -> str:
    lines = []
    for name, given in document["properties"].items():
        for each in given if isinstance(given, list) else [given]:
            lines.append(f"{name}={':'.join(each) if isinstance(each, list | tuple) else cell(each)}")
    return "\n".join([*lines, *(f"# the proxy admits {host}" for host in document["hosts"])])


def _limits(can: Json) -> list[str]:
    limits = {
        "cannot report a failure, so a reply may be the text of an error": not can["reportsFailures"],
        "cannot be steered during a turn": not can["steer"],
        "does not report all the tokens that it uses": can["usage"] == "partial",
    }
    return [f"this harness {limit}" for limit, applies in limits.items() if applies]


def _logs(document: Json) -> str:
    several = any(each["worker"] != document["id"] for each in document["entries"])
    return "\n".join(entry(each, with_worker=several) for each in document["entries"])


def _stopped(document: Json) -> str:
    return "\n".join(f"{worker['id']}: {worker['state']}" for worker in document["workers"]) or "no live workers"


def _cleaned(document: Json) -> str:
    shown = listing("actions", "kind", "name", "status", "reason")(document)
    closing = "" if document.get("executed", True) else "\nNothing is deleted yet: add --execute."
    return shown + closing if document["actions"] else "nothing to clean up"


def _usage(document: Json) -> str:
    def row(name: str, used: Json) -> list[str]:
        cost = "unknown" if used["costUsd"] is None else f"${used['costUsd']:.4f}"
        cost += f", and unknown for {used['unpricedTokens']:,} tokens" * bool(
            used["costUsd"] and used["unpricedTokens"]
        )
        return [name, *(f"{used[key]:,}" for key in ("inputTokens", "cachedTokens", "outputTokens")), cost]

    rows = [row(each[document["by"]] or "-", each) for each in document["rows"]]
    return table([[document["by"].upper(), "IN", "CACHED", "OUT", "COST"], *rows, row("total", document["totals"])])


def _shut_down(document: Json) -> str:
    stopped = [_stopped(document)] if document["workers"] else []
    return "\n".join([*stopped, "shut down" if document["wasRunning"] else "nothing was running"])


def _routed(document: Json) -> str:
    rows = [
        [str(each["rank"]), each["harness"], "chosen" if each["chosen"] else "passed over", each["reason"]]
        for each in document["candidates"]
    ]
    unchecked = "; ".join(document["unchecked"]) or "nothing"
    return f"{_settings(document)}\n\n{table(rows)}\n\nunchecked: {unchecked}"


def _examined(document: Json) -> str:
    lines = []
    for check in document["checks"]:
        fix = check["fix"] if check["fix"] and check["fix"] not in document["rootCommands"] else None
        text = f"{check['name']}: {check['detail']}" + (f"\nfix: {fix}" if fix else "")
        lines.append(f"{check['status']:<9}" + text.replace("\n", "\n" + " " * 9))
    fixed = [f"\nfixed: {', '.join(document['fixed'])}"] if document["fixed"] else []
    as_root = [f"\nThese need root:\n\n{document['rootCommands']}"] if document["rootCommands"] else []
    return "\n".join([*lines, *fixed, *as_root])


def _updated(document: Json) -> str:
    lines = []
    for step in document["updates"]:
        lines += [f"# {step['name']} ({step['source']}): {step['reason'] or step['status']}", *step["commands"]]
    return "\n".join([*lines, *([] if document["executed"] else ["# --execute runs these"])])


def _configured(document: Json) -> str:
    rows = [
        [row["key"], one_line(value(row["value"]), 50), row["source"] + ("" if row["inEffect"] else " (no effect)")]
        for row in document["settings"]
    ]
    return table([["KEY", "VALUE", "FROM"], *rows])


def _settings(worker: Json) -> str:
    model = worker.get("activeModel") or worker["model"]
    effort = worker["effort"] and f"{worker['effort']} effort"
    return ", ".join(filter(None, [worker["role"], worker["profile"], model, effort, _permission(worker)]))


def _permission(worker: Json) -> str:
    label = " (Landlock: accidents only)" if worker.get("sandbox") == "landlock" else ""
    return f"{worker['permissionProfile']}{label}"


def activity(worker: Json) -> str:
    if worker["limitResetsAt"]:
        return f"usage limit, until {clock(worker['limitResetsAt'])}"
    if worker["queuedBecause"]:
        return str(worker["queuedBecause"])
    if worker["question"]:
        return f"asks: {worker['question']['text']}"
    if worker["statusLine"] and not worker["reason"]:
        return str(worker["statusLine"])
    if worker["currentTool"]:
        return _tool(worker["currentTool"], 40)
    reason = worker["reason"] or (worker["lastMessage"] or {}).get("reason")
    return reason["message"] if reason else ""


def _tool(tool: Json, width: int) -> str:
    return f"{tool['name']} for {duration(tool['ageSeconds'])}: {one_line(tool['input'], width)}"


def _age(worker: Json) -> str:
    return duration(time.time() - seconds_of(worker["startedAt"]))


_RENDERERS: dict[str, Callable[[Json], str]] = {
    **render_roles.RENDERERS,
    **render_work.RENDERERS,
    **render_teams.RENDERERS,
    "run": _reply,
    "spawn": _spawned,
    "send": _sent,
    "ask": _reply,
    "broadcast": _broadcast,
    "wait": _waited,
    "inbox": _inbox,
    "inbox read": lambda document: document["text"],
    "adopt": lambda document: _listed(document) if document["workers"] else "no orphans in this repository",
    "greeting": lambda document: document["text"],
    "intercom send": _sent,
    "intercom ask": _reply,
    "intercom reply": lambda document: f"answered {document['to']}",
    "intercom team": _team,
    "intercom list": lambda document: "\n".join(document["targets"]),
    "intercom status": lambda document: document["status"],
    "choices present": lambda document: document["choice"],
    "choices list": lambda document: "\n\n".join(_question(q["worker"], q) for q in document["questions"]) or "none",
    "choices answer": lambda document: f"answered {document['to']}: {document['choice']}",
    "setup": _set_up,
    "interrupt": _interrupted,
    "list": _listed,
    "status": _status,
    "logs": _logs,
    "stop": _stopped,
    "shutdown": _shut_down,
    "uninstall": lambda document: f"Every unit is removed. The state is still in {document['state']}",
    "renew": _listed,
    "hibernate": lambda document: f"{document['worker']['id']}: {document['worker']['state']}",
    "history": _listed,
    "forget": _cleaned,
    "prune": _cleaned,
    "cleanup": _cleaned,
    "usage": _usage,
    "events": lambda document: "\n".join(map(event, document["events"])),
    "route": _routed,
    "profiles": listing("profiles", "name", "harness", "mode", "description"),
    "permissions": _permissions,
    "permissions show": _unit_properties,
    "permissions verify": _verdicts,
    "permissions check": lambda document: "allowed" if document["allowed"] else f"refused\n{document['refusal']}",
    "capabilities": _capabilities,
    "models": listing("models", "harness", "model", "efforts"),
    "variants": listing("variants", "harness", "model", "efforts"),
    "doctor": _examined,
    "versions": listing("versions", "name", "version", "source", "status", "latest"),
    "update": _updated,
    "completion": lambda document: document["script"],
    "complete-word": lambda document: "\n".join(document["words"]),
    "config": _configured,
    "config get": lambda document: value(document["value"]),
    "config set": lambda document: f"saved {document['path']}",
    "config unset": lambda document: f"saved {document['path']}",
    "config path": lambda document: document["path"],
    "config validate": lambda document: f"{document['path']} is valid",
    "config schema": lambda document: json.dumps(document, indent=2),
}
