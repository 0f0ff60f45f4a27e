"""Tasks, artifacts, runs and schedules, as text for people."""

from __future__ import annotations

from collections.abc import Callable

from fleet.display.text import cell, duration, fields, listing, one_line, table
from fleet.wire import Json

_task_table = listing("tasks", "id", "priority", "state", "claimedBy", "needs", "title")
_runs = listing("runs", "handle", "pipeline", "state", "manager", "task")


def _tasks(document: Json) -> str:
    calls = [line for task in document["tasks"] for line in _what_it_needs(task)]
    return "\n".join([_task_table(document), *([""] if calls else []), *calls])


def _what_it_needs(task: Json) -> list[str]:
    """Return the lines that tell a person what a waiting or failed task needs of them."""
    if question := task.get("question"):
        return [
            f"Task {task['id']} waits for your answer: {one_line(question['text'], 300)}",
            *_how_to_answer(question),
        ]
    if reason := task.get("reason"):
        return [f"Task {task['id']} needs you: {one_line(reason['message'], 300)}"]
    return []


def _how_to_answer(question: Json) -> list[str]:
    choices = [f"  {number}. {one_line(choice, 200)}" for number, choice in enumerate(question["choices"], 1)]
    return [*choices, f"  {question['command']}"]


def _task(document: Json) -> str:
    task = document["task"]
    keys = ("priority", "needs", "claimedBy", "role", "harness", "pipeline", "pullRequest", "createdBy")
    shown = {key: [cell(task[key])] for key in keys if task[key]} | {"notes": task["notes"]}
    if question := task.get("question"):
        shown |= {"question": [question["text"]], "answer": [line.strip() for line in _how_to_answer(question)]}
    return "\n".join([_one_task(document), *fields(shown), *(["", task["body"]] if task["body"] else [])])


def _one_task(document: Json) -> str:
    return "task {id} is {state}: {title}".format_map(document["task"])


def _artifacts(document: Json) -> str:
    columns = [
        "id",
        "name",
        "size",
        "tags",
        "createdBy",
        *["deletedBy"] * any(a["deletedBy"] for a in document["artifacts"]),
    ]
    return listing("artifacts", *columns)(document) if document["artifacts"] else "none"


def _artifact(document: Json) -> str:
    found = document["artifact"]
    return f"{found['id']} {found['name']}: " + ("deleted" if found["deletedBy"] else f"{found['size']:,} bytes")


def _routes(document: Json) -> str:
    def about(stage: Json) -> str:
        loop = stage["loop"] and f"at most {stage['loop']} rounds"
        when = stage["when"] and f"when {' or '.join(stage['when'])}"
        return ", ".join(filter(None, [stage["checks"] and "checks", loop, when, stage["run"]]))

    keys = ("stage", "role", "harness", "model", "effort", "permissionProfile")
    rows = [[*(cell(stage[key]) for key in keys), about(stage)] for stage in document["routes"]]
    return table([["STAGE", "ROLE", "HARNESS", "MODEL", "EFFORT", "PERMISSIONS", ""], *rows], ["ROLE", "EFFORT"])


def _run(document: Json) -> str:
    def figures(part: Json) -> list[str]:
        used, seconds = part["usage"], part["seconds"]
        tokens = used["inputTokens"] + used["outputTokens"]
        cost = f"${used['costUsd']:.4f}" if used["costUsd"] is not None else "unknown" if tokens else "-"
        return [f"{seconds}s" if seconds < 120 else duration(seconds), f"{tokens:,}", cost]

    if "run" not in document:
        return _routes(document) if "routes" in document else _runs(document) if document["runs"] else "no runs"
    run = document["run"]
    rows = [
        [s["name"], s["state"], " ".join(filter(None, [s["harness"], s["model"]])), *figures(s)] for s in run["stages"]
    ]
    rows = [["STAGE", "STATE", "ON", "TIME", "TOKENS", "COST"], *rows, ["total", run["state"], "", *figures(run)]]
    stages = table(rows) if run["stages"] else "time {}, tokens {}, cost {}".format(*figures(run))
    team = [f"{each['id']}: {each['state']}" for each in run.get("participants", [])]
    closing = run["summary"] or f"{run['handle']} is {run['state']}" + (
        f": {one_line(run['reason']['message'], 200)}" if run["reason"] else ""
    )
    parts = [run["reply"], "tasks" in document and document["tasks"] and _tasks(document), stages, "\n".join(team)]
    if "tasks" not in document:  # A drain shows its questions beside its tasks.
        closing = "\n".join([closing, *(line for each in run.get("questions", []) for line in _how_to_answer(each))])
    return "\n\n".join(part.strip() for part in (*parts, closing, run.get("proof") and run["advisory"]) if part)


def _proof(document: Json) -> str:
    proof, verdict = document["proof"], document["proof"]["adversary"]
    heading = f"proof {proof['revision']}, digest {proof['digest']}" + "\nThe work has CHANGED since." * (
        not proof["current"]
    )
    checks = [f"$ {each['command']}\n{each['output']}exit status {each['exitCode']}" for each in proof["checks"]]
    said = (
        f"The Adversary {'passes' if verdict['passed'] else 'FAILS'} it:\n{verdict['text']}"
        if verdict
        else "No verdict."
    )
    parts = [
        heading,
        proof["diff"] or "Nothing is changed.",
        *(checks or ["No checks were run."]),
        said,
        proof["advisory"],
    ]
    return "\n\n".join(part.rstrip() for part in parts)


def _team(document: Json) -> str:
    closing = "Saved." if document["applied"] else "Nothing is saved yet: add --apply."
    return f"{listing('team', 'role', 'harness', 'model', 'effort')(document)}\n{closing}"


RENDERERS: dict[str, Callable[[Json], str]] = {
    **dict.fromkeys(["task create", "task update", "task close"], _one_task),
    **dict.fromkeys(["task show", "task claim"], _task),
    **dict.fromkeys(
        ["task list", "task search"], lambda document: _tasks(document) if document["tasks"] else "no tasks"
    ),
    **{
        f"{kind} {name}": render
        for kind in ("file", "link", "scratch")
        for name, render in {
            **dict.fromkeys(["add", "update", "delete"], _artifact),
            **dict.fromkeys(["list", "search"], _artifacts),
            "get": lambda got: f"saved {got['path']}" if "path" in got else got.get("content", got.get("base64")),
        }.items()
    },
    **dict.fromkeys([f"pipeline {name}" for name in ("run", "status", "cancel", "resume")], _run),
    **dict.fromkeys([f"boss {name}" for name in ("plan", "create", "status", "approve", "reject", "cancel")], _run),
    "task drain": _run,
    "pipeline list": lambda document: "\n\n".join(
        [listing("pipelines", "name", "description")(document), *([_runs(document)] if document["runs"] else [])]
    ),
    "pipeline verdict": lambda document: f"noted: {document['verdict']}",
    "schedule add": lambda document: "{name} runs next at {next}".format_map(document["schedule"]),
    "schedule list": listing(
        "schedules", "name", "calendar", "next", "runs", "target", "lastRun", "lastState", "skipped"
    ),
    "schedule remove": lambda document: f"removed {document['name']}",
    "boss doctor": listing("checks", "status", "name", "detail", "fix"),
    "boss setup": _team,
    "boss proof": _proof,
}
