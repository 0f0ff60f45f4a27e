"""Describes the steps of a landing to the caller who waits for it."""

from __future__ import annotations

from fleet.model.job import Job, Step
from fleet.store.database import Store
from fleet.workspaces.landing import LandingParams

_REASON_CHARS = 300


def lines_so_far(store: Store, job: Job) -> list[str]:
    """Return a line for each step of a landing that has begun, in order.

    The lines of a later attempt have its number, because a client does not print the same line twice.
    """
    params = LandingParams.model_validate(job.params)
    steps = store.steps.of(job.id)
    reasons = send_backs(steps)
    lines = []
    for step in steps:
        kind, _, numbers = step.key.partition(" ")
        attempt, _, race = numbers.partition(".")
        if kind == "gates":
            line = "reading its work"
        elif kind == "message":
            line = "its work is not all committed, so the worker may be asked for a commit message"
        elif kind == "checks":
            line = _checking(params, race=int(race))
        elif kind == "move":
            line = f"the work is ready, and goes to {_destination(params, steps)}"
        elif kind == "mend":
            line = f"sending the work back to the worker, because {reasons[step.key]}"
        else:
            continue
        subject = params.worker if attempt == "1" else f"{params.worker}, attempt {attempt}"
        lines.append(f"{subject}: {line}")
        is_between_steps = job.is_open and step is steps[-1] and step.state == "done"
        if kind in ("gates", "message") and is_between_steps:
            lines.append(f"{subject}: waiting for another landing in this repository to end")
    return lines


def send_backs(steps: list[Step]) -> dict[str, str]:
    """Return why a landing sent the work back to its worker each time, as one line under the key of that step."""
    results = {step.key: step.result for step in steps}
    reasons = {}
    for key in results:
        if key.startswith("mend "):
            message = results[key.replace("mend", "attempt")]["error"]["message"]
            reasons[key] = _one_line(message)
    return reasons


def _checking(params: LandingParams, *, race: int) -> str:
    if race > 1:
        return f"merging and checking again, because the target branch has moved (round {race})"
    if params.mode == "artifact_only":
        return "running any checks"
    return "merging it with the target branch, and running any checks on the result"


def _destination(params: LandingParams, steps: list[Step]) -> str:
    if params.mode.startswith("pr_"):
        return "its pull request"
    checked = [step.result["result"] for step in steps if step.key.startswith("checks ") and step.state == "done"]
    return f"the branch {checked[-1]['branch']}"


def _one_line(message: str) -> str:
    """Return an error's first line, followed by the start of its details, such as the output of a check."""
    first_line, _, details = message.partition("\n")
    line = f"{first_line.removesuffix(':')}: {' '.join(details[:_REASON_CHARS].split())}" if details else first_line
    return line if len(line) <= _REASON_CHARS else f"{line[: _REASON_CHARS - 1]}…"
