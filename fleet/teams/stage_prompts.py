"""Words what the worker of a pipeline's stage is told."""

from __future__ import annotations

from fleet.teams.job_params import PipelineParams
from fleet.teams.pipelines import Stage
from fleet.teams.stage_result import StageResult

_GIVE_A_VERDICT = (
    "This stage is a check. Before you end your turn, call the tool pipeline_verdict with `pass` or `fail` (in a "
    "shell: agent_fleet pipeline verdict pass). Words in your reply don't count, and without that call it has failed."
)
VERDICT_REMINDER = f"You gave no verdict. {_GIVE_A_VERDICT}"
_OUTCOMES = {True: ", which passed", False: ", which failed", None: ""}


def first_turn(params: PipelineParams, stage: Stage, results: list[StageResult]) -> str:
    """Return the prompt for a worker that is new to the run, with the results so far and the task."""
    heading = f"You are the stage {stage.name} of the pipeline {params.pipeline.name}."
    return _joined([heading, *_instructions(params, stage), *_sections(results), "## The task", params.task])


def later_turn(params: PipelineParams, stage: Stage, new_results: list[StageResult]) -> str:
    """Return the prompt for a worker that has had a turn, with only the results that it has not seen."""
    heading = "## Your stage comes round again. Go on with the same task"
    return _joined([*_sections(new_results), heading, *_instructions(params, stage)])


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
