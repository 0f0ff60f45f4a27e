"""Checks the flags that say what a schedule does: run a task, drain the board, or send a worker a message."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.errors import ErrorCode, FleetError
from fleet.services.drains import check_workers
from fleet.services.pipeline_options import PipelineOptions


@dataclass(frozen=True, kw_only=True)
class ScheduledAction:
    """Holds the flags of `schedule add` that say what the schedule does. Each field has its flag's name."""

    task: str | None = None
    role: str | None = None
    pipeline: str | None = None
    drain: bool = False
    workers: int | None = None
    watch: bool = False
    to: str | None = None
    options: PipelineOptions

    def check(self) -> None:
        """Refuse flags that contradict each other, or that would have no effect."""
        if self.role and self.pipeline:
            raise _usage("a schedule runs a role or a pipeline, but not both", "leave out --role or --pipeline")
        if self.drain and self.to:
            raise _usage("a schedule drains the board or sends a message, but not both", "leave out --drain or --to")
        if self.drain:
            self._check_drain()
            return
        if self.workers is not None or self.watch:
            raise _usage("--workers and --watch are for a schedule that drains the board", "add --drain")
        if self.task is None:
            raise _usage("the schedule has no task", "add its text after the times, or add --drain to drain the board")
        if self.to:
            self._check_message()
        elif not (self.role or self.pipeline):
            hint = (
                "add --role NAME or --pipeline NAME; `agent_fleet role list` and `agent_fleet pipeline list` name them"
            )
            raise _usage("a schedule needs a role or a pipeline to run its task, or a worker to send it to", hint)

    def _check_drain(self) -> None:
        if self.task is not None:
            hint = "leave the text out, and put it on the board: agent_fleet task create TITLE"
            raise _usage("a drain takes its tasks from the board, so its schedule has no task of its own", hint)
        if self.workers is not None:
            check_workers(self.workers)

    def _check_message(self) -> None:
        flags = {"role": self.role, "pipeline": self.pipeline, **vars(self.options)}
        if given := [name for name, value in flags.items() if value is not None and value is not False]:
            flag = f"--{given[0].replace('_', '-')}"
            raise _usage(f"{flag} has no effect on a message, because the worker has its own settings", "leave it out")


def _usage(problem: str, hint: str) -> FleetError:
    return FleetError(ErrorCode.USAGE, problem, hint)
