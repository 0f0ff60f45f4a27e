"""Declares the flags that the commands for pipelines, drains, schedules and Boss runs share."""

from __future__ import annotations

from typing import Annotated, TypedDict

from fleet.commands.landing import Mode, MoreChecks
from fleet.commands.registry import Arg

Harness = Annotated[str | None, Arg("For each stage that names none.", "NAME")]
Detach = Annotated[bool, Arg("Return at once. Its result comes as mail.")]
Base = Annotated[str | None, Arg("The branch or commit to start from. By default, the target.", "REF")]
Target = Annotated[str | None, Arg("The branch to land on. By default, the base, or the one checked out.", "BRANCH")]
MaxCost = Annotated[float | None, Arg("A budget in US dollars.", "USD")]
MaxMinutes = Annotated[float | None, Arg("A budget of time.", "N")]


class PipelineFlags(TypedDict, total=False):
    """Lists the flags that `pipeline run` and `schedule add` both take."""

    harness: Harness
    worktree: Annotated[bool, Arg("Work in a private workspace, and land the work at the end.")]
    base: Base
    target: Target
    mode: Mode
    check: MoreChecks
    flag: Annotated[list[str] | None, Arg("Also run the stages that wait for this flag.", "NAME")]
    max_cost: MaxCost
    max_minutes: MaxMinutes
