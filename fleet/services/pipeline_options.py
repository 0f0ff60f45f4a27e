"""Turns a caller's flags into the request for a pipeline's run."""

from __future__ import annotations

import os
from dataclasses import dataclass

from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import to_spawn_options
from fleet.services.inputs import check_command, check_text
from fleet.services.request import RequestContext
from fleet.teams import pipelines
from fleet.teams.job_params import PipelineRequest
from fleet.workspaces import landing


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    """Holds the flags that pipelines, drains, schedules and Boss runs share. Each field has its flag's name."""

    harness: str | None = None
    host: str | None = None
    host_label: list[str] | None = None
    worktree: bool = False
    base: str | None = None
    target: str | None = None
    mode: str | None = None
    strategy: str | None = None
    branch: str | None = None
    draft: bool = False
    follow: bool = False
    check: str | None = None
    flag: list[str] | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    max_minutes: float | None = None

    def to_request(
        self, request: RequestContext, *, pipeline: str | None, roles: list[str], task: str | None
    ) -> PipelineRequest:
        """Return the request to run a pipeline, or else `roles`, in the caller's folder. A drain's `task` is None."""
        if task is not None:
            check_text("task", task)
        check_command(self.check)
        landing.check_flags(strategy=self.strategy, branch=self.branch)
        where = to_spawn_options({"host": self.host, "host_label": self.host_label})
        return PipelineRequest(
            name=lasting_name(request, pipeline) if pipeline else None,
            roles=roles,
            task=task or "",
            cwd=caller_folder(request),
            harness=self.harness,
            host=where.host,
            host_labels=list(where.host_labels),
            worktree=self.worktree,
            base=self.base,
            target=self.target,
            mode=self.mode,
            strategy=self.strategy,
            branch=self.branch,
            draft=self.draft,
            follow=self.follow,
            check=self.check,
            flags=self.flag or [],
            max_cost=self.max_cost,
            max_tokens=self.max_tokens,
            max_minutes=self.max_minutes,
        )


def split_roles(stages: str) -> list[str]:
    """Return the roles that the value of `--stages` lists with commas between them."""
    return [role.strip() for role in stages.split(",") if role.strip()]


def lasting_name(request: RequestContext, pipeline: str) -> str:
    """Return a pipeline's name, or the absolute path of its file, so that it means the same from any folder."""
    return os.path.join(caller_folder(request), pipeline) if pipelines.is_path(pipeline) else pipeline


def caller_folder(request: RequestContext) -> str:
    """Return the caller's current folder, and refuse a caller whose folder has been deleted."""
    if request.cwd is None:
        raise FleetError(ErrorCode.NO_FOLDER, "the current folder no longer exists", "change to another folder")
    return request.cwd
