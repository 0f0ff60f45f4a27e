"""Writes the prompts for the workers of a pipeline's stages."""

from __future__ import annotations

from fleet.store.database import Store
from fleet.teams.job_params import PipelineParams
from fleet.teams.pipelines import Stage
from fleet.teams.stage_result import StageResult

_GIVE_A_VERDICT = (
    "This stage is a check. Before you end your turn, call the tool pipeline_verdict with `pass` or `fail` (in a "
    "shell: agent_fleet pipeline verdict pass). Words in your reply don't count, and without that call it has failed."
)
VERDICT_REMINDER = f"You gave no verdict. {_GIVE_A_VERDICT}"
_OUTCOMES = {True: ", which passed", False: ", which failed", None: ""}


def first_turn(params: PipelineParams, stage: Stage, results: list[StageResult], *, material: str = "") -> str:
    """Return the prompt for a worker that is new to the run, with the results so far and the task.

    `material` lists the files and links that are tied to the task.
    """
    heading = f"You are the stage {stage.name} of the pipeline {params.pipeline.name}."
    background = [*_instructions(params, stage), *_sections(results), material, _earlier_failure(params)]
    return _joined([heading, *background, "## The task", params.task, _retry_note(params)])


def later_turn(params: PipelineParams, stage: Stage, new_results: list[StageResult], *, material: str = "") -> str:
    """Return the prompt for a worker that has had a turn, with only the results that it has not seen."""
    heading = "## Your stage comes round again. Go on with the same task"
    new_task = f"## The task has been rewritten\n\n{params.task}" if params.retry and params.retry.is_rewritten else ""
    background = [*_sections(new_results), material, _earlier_failure(params)]
    return _joined([*background, heading, *_instructions(params, stage), new_task, _retry_note(params)])


def material(store: Store, task_id: str | None) -> str:
    """Return the section that lists the files, links and notes which are tied to a task, or "" if there are none."""
    task = store.tasks.get(task_id or "")
    lines = []
    for artifact in store.artifacts.tied_to(task) if task else []:
        if artifact.kind == "link":
            where = store.artifacts.content(artifact.id).decode(errors="replace")
        else:
            where = f"read it with `agent_fleet {artifact.kind} get {artifact.id}`, or save it by adding --output PATH"
        lines.append(f"- {' '.join(artifact.name.split())}: {where}")
    return "\n".join(["## Files and links for this task", "", *lines]) if lines else ""


def _earlier_failure(params: PipelineParams) -> str:
    if not (params.retry and params.retry.failure):
        return ""
    return f"## Why the last try failed\n\nIts work is still in your workspace.\n\n{params.retry.failure}"


def _retry_note(params: PipelineParams) -> str:
    return f"## A note from your manager\n\n{params.retry.note}" if params.retry and params.retry.note else ""


def _instructions(params: PipelineParams, stage: Stage) -> list[str]:
    paragraphs = [stage.prompt.strip()]
    if stage.checks:
        paragraphs.append(_GIVE_A_VERDICT)
        if flags := params.pipeline.flags:
            paragraphs.append(f"To ask for more stages, add any of these flags to the verdict: {', '.join(flags)}.")
    return paragraphs


def _sections(results: list[StageResult]) -> list[str]:
    """Return a section for the latest result of each stage."""
    latest = {result.stage: result for result in results}
    return [f"## From the stage {name}{_OUTCOMES[each.passed]}\n\n{each.text}" for name, each in latest.items()]


def _joined(paragraphs: list[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))
