"""Shows tasks, artifacts, runs, schedules and roles' notes as text for people."""

from __future__ import annotations

import time

from fleet.display import render_report
from fleet.display.render_work import how_to_merge
from fleet.display.text import Renderer, cell, clock, counted, fields, listing, one_line, table, words
from fleet.results.times import duration
from fleet.wire import Json

_SCHEDULED = {"drain": "a drain with {}", "message": "a message to {}"}
_TASK_FIELDS = (
    *("priority", "needs", "claimedBy", "role", "harness", "pipeline", "stages"),
    *("maxCost", "maxTokens", "maxMinutes", "issue", "pullRequest", "createdBy"),
)
_task_table = listing("tasks", "id", "priority", "state", "claimedBy", "needs", "title")


def _tasks(document: Json) -> str:
    needs = [line for task in document["tasks"] for line in _what_it_needs(task)]
    return "\n".join([_task_table(document), "", *needs]) if needs else _task_table(document)


def _task_list(document: Json) -> str:
    return _tasks(document) if document["tasks"] else "no tasks"


def _what_it_needs(task: Json) -> list[str]:
    """Return the lines that tell a person what a waiting, failed or proposed task needs of them."""
    if question := task.get("question"):
        return [
            f"Task {task['id']} waits for your answer: {one_line(question['text'], 300)}",
            *_how_to_answer(question),
        ]
    if reason := task.get("reason"):
        advice = reason["hint"].splitlines() or [f"see `agent_fleet task show {task['id']}`"]
        return [f"Task {task['id']} needs you: {one_line(reason['message'], 300)}", *(f"  {line}" for line in advice)]
    if task["state"] == "failed":  # Release 0.1.0 kept the reason only in the notes.
        return [f"Task {task['id']} has failed. Its notes say why: agent_fleet task show {task['id']}"]
    if task["state"] == "proposed":
        return [f"Task {task['id']} waits for your approval: agent_fleet task update {task['id']} --approve"]
    return []


def _how_to_answer(question: Json) -> list[str]:
    choices = [f"  {number}. {one_line(choice, 200)}" for number, choice in enumerate(question["choices"], 1)]
    return [*choices, f"  {question['command']}"]


def _task(document: Json) -> str:
    task = document["task"]
    shown = {words(key): [cell(task[key])] for key in _TASK_FIELDS if task.get(key)}
    shown["files and links"] = [
        f"{one_line(each['name'], 100)}: agent_fleet {each['kind']} get {each['id']}" for each in task["artifacts"]
    ]
    shown |= {"created at": [clock(task["createdAt"])], "notes": task["notes"]}
    if question := task.get("question"):
        shown |= {"question": [question["text"]], "answer": [line.strip() for line in _how_to_answer(question)]}
    if task["state"] == "proposed":
        shown["to approve"] = [f"agent_fleet task update {task['id']} --approve"]
    body = ["", task["body"]] if task["body"] else []
    return "\n".join([_task_line(document), *fields(shown), *body])


def _task_line(document: Json) -> str:
    task = document["task"]
    state = "has failed" if task["state"] == "failed" else f"is {task['state']}"
    return f"task {task['id']} {state}: {task['title']}"


def _board_sync(document: Json) -> str:
    tasks, artifacts, remote = document["tasks"], document["artifacts"], document["remote"]
    paragraphs = [_task_table(document) if tasks else "", _artifacts(document) if artifacts else ""]
    paragraphs.append("\n".join(f"conflict in {conflict}" for conflict in document["conflicts"]))
    lines = [f"received changes to {counted(len(tasks), 'task')} and {counted(len(artifacts), 'shared item')}"]
    if remote is None:
        lines.append("saved the board in refs/agent-fleet/board. The repository has no remote, so nothing was pushed")
    else:
        lines.append(f"pushed the board to {remote}" if document["pushed"] else f"{remote} has all of this board")
    if document["approved"]:
        lines.append(f"approved: {', '.join(document['approved'])}")
    if proposed := [task["id"] for task in tasks if task["state"] == "proposed"]:
        lines.append(f"waiting for your approval: {counted(len(proposed), 'task')}")
        lines.append(f"  to approve one: agent_fleet task update {proposed[0]} --approve")
        lines.append("  to approve all that were approved in another clone: agent_fleet task sync --approve")
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(lines)]))


def _artifacts(document: Json) -> str:
    if not document["artifacts"]:
        return "nothing found"
    columns = ["id", "name", "size", "tags", "createdBy"]
    if any(artifact["task"] for artifact in document["artifacts"]):
        columns.append("task")
    if any(artifact["deletedBy"] for artifact in document["artifacts"]):
        columns.append("deletedBy")
    return listing("artifacts", *columns)(document)


def _artifact(document: Json) -> str:
    artifact = document["artifact"]
    state = "deleted" if artifact["deletedBy"] else f"{artifact['size']:,} bytes"
    if artifact["task"] and not artifact["deletedBy"]:
        state += f", tied to task {artifact['task']}"
    return f"{artifact['name']} (id {artifact['id']}): {state}"


def _artifact_content(document: Json) -> str:
    if "path" in document:
        return f"saved {document['path']}"
    return str(document["content"] if "content" in document else document["base64"])


def _routes(document: Json) -> str:
    keys = ("stage", "role", "harness", "model", "effort", "permissionProfile")
    rows = [[*(cell(stage[key]) for key in keys), _stage_conditions(stage)] for stage in document["routes"]]
    headings = ["STAGE", "ROLE", "HARNESS", "MODEL", "EFFORT", "PERMISSIONS", "NOTES"]
    return table([headings, *rows], optional=["ROLE", "EFFORT"])


def _stage_conditions(stage: Json) -> str:
    parts = [
        "gives a verdict" if stage["checks"] else None,
        f"at most {stage['loop']} rounds" if stage["loop"] else None,
        f"when {' or '.join(stage['when'])}" if stage["when"] else None,
        stage["run"],
    ]
    return ", ".join(filter(None, parts))


def _pipeline_run_or_plan(document: Json) -> str:
    """Show whichever a command about runs has returned: one run, the plan of a dry run, or a list of runs."""
    if "run" in document:
        return _pipeline_run(document)
    if "routes" in document:
        return _routes(document)
    return _pipeline_run_table(document) if document["runs"] else "no runs"


def _pipeline_run_table(document: Json) -> str:
    """Show a list of runs, followed by the reason for each failure."""
    pipeline_runs = document["runs"]
    rows = [
        [
            pipeline_run["handle"],
            pipeline_run["pipeline"],
            pipeline_run["state"],
            clock(pipeline_run["startedAt"]),
            pipeline_run["manager"],
            one_line(pipeline_run["task"], 60),
        ]
        for pipeline_run in pipeline_runs
    ]
    shown = table([["RUN", "PIPELINE", "STATE", "STARTED", "MANAGER", "TASK"], *rows], optional=["MANAGER", "STARTED"])
    failed = [
        pipeline_run for pipeline_run in pipeline_runs if pipeline_run["state"] == "failed" and pipeline_run["reason"]
    ]
    reasons = [
        f"{pipeline_run['handle']} failed: {one_line(pipeline_run['reason']['message'], 200)}"
        for pipeline_run in failed
    ]
    return "\n".join([shown, "", *reasons]) if reasons else shown


def _pipeline_run(document: Json) -> str:
    pipeline_run = document["run"]
    outcome = [_pipeline_run_summary(pipeline_run), *how_to_merge(pipeline_run["landing"] or {})]
    if "tasks" not in document:  # A drain shows its questions beside its tasks.
        outcome += [line for question in pipeline_run.get("questions", []) for line in _how_to_answer(question)]
    parts = [
        pipeline_run["reply"],
        _tasks(document) if document.get("tasks") else None,
        _stages(pipeline_run),
        "\n".join(f"{each['id']}: {each['state']}" for each in pipeline_run.get("participants", [])),
        "\n".join(outcome),
        pipeline_run["advisory"] if pipeline_run.get("proof") else None,
    ]
    return "\n\n".join(part.strip() for part in parts if part)


def _pipeline_run_summary(pipeline_run: Json) -> str:
    if pipeline_run["summary"]:
        return str(pipeline_run["summary"])
    handle = pipeline_run["handle"]
    if pipeline_run["state"] == "active":
        follow, cancel = f"agent_fleet pipeline status {handle} --wait", f"agent_fleet pipeline cancel {handle}"
        return f"{handle} is active\nTo follow it: {follow}\nTo end it: {cancel}"
    reason = one_line(pipeline_run["reason"]["message"], 200) if pipeline_run["reason"] else ""
    if reason.startswith(pipeline_run["state"]):
        return f"{handle} is {reason}"
    return f"{handle} is {pipeline_run['state']}: {reason}" if reason else f"{handle} is {pipeline_run['state']}"


def _stages(pipeline_run: Json) -> str:
    if not pipeline_run["stages"] and pipeline_run["state"] == "active" and not pipeline_run["usage"]["inputTokens"]:
        return ""  # It has only just started, and has used nothing.
    if not pipeline_run["stages"]:
        return "Time: {}. Tokens: {}. Cost: {}.".format(*_time_tokens_and_cost(pipeline_run))
    rows = [["STAGE", "STATE", "HARNESS AND MODEL", "TIME", "TOKENS", "COST"]]
    for stage in pipeline_run["stages"]:
        harness_and_model = " ".join(filter(None, [stage["harness"], stage["model"]]))
        rows.append([stage["name"], stage["state"], harness_and_model, *_time_tokens_and_cost(stage)])
    rows.append(["total", pipeline_run["state"], "", *_time_tokens_and_cost(pipeline_run)])
    return table(rows)


def _time_tokens_and_cost(pipeline_run_or_stage: Json) -> list[str]:
    used, seconds = pipeline_run_or_stage["usage"], pipeline_run_or_stage["seconds"]
    tokens = used["inputTokens"] + used["outputTokens"]
    without_price = "unknown" if tokens else "-"
    cost = without_price if used["costUsd"] is None else f"${used['costUsd']:.4f}"
    if used["costUsd"] is not None and used.get("unpricedTokens"):
        cost += " + unknown"
    return [duration(seconds), f"{tokens:,}", cost]


def _pipelines(document: Json) -> str:
    pipelines = listing("pipelines", "name", "description")(document)
    return f"{pipelines}\n\n{_pipeline_run_table(document)}" if document["runs"] else pipelines


def _proof(document: Json) -> str:
    proof = document["proof"]
    heading = f"proof {proof['revision']}, digest {proof['digest']}"
    if not proof["current"]:
        heading += "\nThe work has CHANGED since."
    checks = [f"$ {each['command']}\n{each['output']}exit status {each['exitCode']}" for each in proof["checks"]]
    parts = [
        heading,
        proof["diff"] or "Nothing is changed.",
        *(checks or ["No checks were run."]),
        _adversary_verdict(proof["adversary"]),
        proof["advisory"],
    ]
    return "\n\n".join(part.rstrip() for part in parts)


def _adversary_verdict(verdict: Json | None) -> str:
    if not verdict:
        return "No verdict."
    return f"The Adversary {'passes' if verdict['passed'] else 'FAILS'} it:\n{verdict['text']}"


def _boss_team(document: Json) -> str:
    closing = "Saved." if document["applied"] else "Nothing is saved yet: add --apply."
    return f"{listing('team', 'role', 'harness', 'model', 'effort')(document)}\n{closing}"


def _schedule_added(document: Json) -> str:
    schedule = document["schedule"]
    return f"{schedule['name']} runs next at {_next_time(schedule)}"


def _schedules(document: Json) -> str:
    if not document["schedules"]:
        return "no schedules"
    headings = ["NAME", "CALENDAR", "NEXT RUN", "WHAT IT RUNS", "TASK", "TARGET BRANCH", "LAST RUN", "SKIPPED"]
    rows = [
        [
            each["name"],
            each["calendar"],
            _next_time(each),
            _SCHEDULED.get(each["kind"], "{}").format(each["runs"]),
            one_line(each["task"], 40),
            cell(each["target"]),
            f"{each['lastRun']} ({each['lastState']})" if each["lastState"] else cell(each["lastRun"]),
            str(each["skipped"]),
        ]
        for each in document["schedules"]
    ]
    return table([headings, *rows], optional=["TARGET BRANCH", "TASK"])


def _next_time(schedule: Json) -> str:
    """Return a schedule's next time in our own format. systemd writes it as "Thu 2030-01-31 02:00:00 CET"."""
    parts = schedule["next"].split()
    if len(parts) != 4:  # It is "never".
        return str(schedule["next"])
    _, day, time_of_day, zone = parts
    if zone == "UTC":
        return clock(f"{day}T{time_of_day}Z")
    # The caller's TZ may differ from the machine's, and an abbreviation is too ambiguous to convert.
    return f"{day} {time_of_day}" if zone in time.tzname else f"{day} {time_of_day} {zone}"


def _notes(document: Json) -> str:
    """Show each note in full, because a person approves exactly the text that is shown."""
    paragraphs = []
    for note in document["notes"]:
        where = "in every repository" if note["isGlobal"] else "in this repository"
        written = f"by {note['author']} at {clock(note['writtenAt'])}" if note["writtenAt"] else "by an unknown worker"
        state = "approved" if note["isApproved"] else "not approved"
        heading = (
            f"note {note['id']} for {note['role']} {where}, {written}, {state} (key {one_line(note['key'], 4000)})"
        )
        lines = [heading, *(f"  | {line}" for line in note["content"].splitlines())]
        if note["isRestricted"]:
            lines.append(
                f"  Its author was restricted. To let builders see it: agent_fleet memory approve {note['id']}"
            )
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs) or "no notes"


def _changed_notes(verb: str) -> Renderer:
    return lambda document: "\n".join(
        f"{verb} note {note['id']} for {note['role']}: {one_line(note['content'], 80)}" for note in document["notes"]
    )


def _schedule_run(document: Json) -> str:
    if "run" in document:
        return _pipeline_run(document)
    worker = document["worker"]
    return f"sent the message to {worker}. Its reply comes to your inbox, or wait for it: agent_fleet wait {worker}"


_ARTIFACT_RENDERERS = {
    "add": _artifact,
    "update": _artifact,
    "get": _artifact_content,
    "list": _artifacts,
    "search": _artifacts,
    "delete": _artifact,
}

RENDERERS: dict[str, Renderer] = {
    **{f"task {verb}": _task_line for verb in ("create", "update", "close")},
    **{f"task {verb}": _task for verb in ("show", "claim")},
    **{f"task {verb}": _task_list for verb in ("list", "search")},
    **{f"{kind} {verb}": each for kind in ("file", "link", "scratch") for verb, each in _ARTIFACT_RENDERERS.items()},
    **{f"pipeline {verb}": _pipeline_run_or_plan for verb in ("run", "status", "cancel", "resume")},
    **{f"boss {verb}": _pipeline_run_or_plan for verb in ("plan", "create", "status", "approve", "reject", "cancel")},
    "task drain": _pipeline_run_or_plan,
    "task sync": _board_sync,
    "task retry": _pipeline_run_or_plan,
    "pipeline list": _pipelines,
    "pipeline verdict": lambda document: f"noted: {document['verdict']}",
    "schedule add": _schedule_added,
    "report": render_report.text,
    "schedule run": _schedule_run,
    "memory list": _notes,
    "memory add": _changed_notes("added"),
    "memory approve": _changed_notes("approved"),
    "memory delete": _changed_notes("deleted"),
    "schedule list": _schedules,
    "schedule remove": lambda document: f"removed {document['name']}",
    "boss doctor": listing("checks", "status", "name", "detail", "fix"),
    "boss setup": _boss_team,
    "boss proof": _proof,
}
