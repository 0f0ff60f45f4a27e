"""Declares the flags that the commands for pipelines, drains, schedules and Boss runs share."""

from __future__ import annotations

from typing import Annotated, TypedDict

from fleet.commands.landing import Draft, Follow, Mode, MoreChecks, Strategy
from fleet.commands.registry import Arg

Harness = Annotated[
    str | None,
    Arg("Use this coding agent for each stage that does not name its own. By default, routing chooses.", "NAME"),
]
Host = Annotated[
    str | None,
    Arg(
        "Run the workers on this host, on any added host with `auto`, or here with `home`.",
        "NAME",
        details="On another host, they get a private workspace. By default, `hosts.default` decides.",
    ),
]
HostLabels = Annotated[list[str] | None, Arg("Run the workers on hosts that have these labels.", "LABEL")]
Detach = Annotated[bool, Arg("Return at once, and let the run go on. Its result comes to your inbox.")]
Base = Annotated[
    str | None, Arg("Start the work from this branch or commit. By default, it starts from the target.", "REF")
]
Target = Annotated[
    str | None,
    Arg(
        "Land the work on this branch. By default, the target is the base, or else the branch that is checked out.",
        "BRANCH",
    ),
]
MaxCost = Annotated[float | None, Arg("Limit the cost of the whole run to this many US dollars.", "USD")]
MaxTokens = Annotated[int | None, Arg("Limit the whole run to this many tokens, input and output together.", "N")]
MaxMinutes = Annotated[
    float | None,
    Arg("Limit the run to this many minutes.", "N", details="Time spent waiting for an answer does not count."),
]


class PipelineFlags(TypedDict, total=False):
    """Lists the flags that `pipeline run` and `schedule add` both take."""

    harness: Harness
    host: Host
    host_label: HostLabels
    worktree: Annotated[bool, Arg("Work in a private workspace, and land the work at the end.")]
    base: Base
    target: Target
    mode: Mode
    strategy: Strategy
    draft: Draft
    follow: Follow
    check: MoreChecks
    flag: Annotated[
        list[str] | None, Arg("Set this flag for the run, so that the stages whose `when` names it run too.", "NAME")
    ]
    max_cost: MaxCost
    max_tokens: MaxTokens
    max_minutes: MaxMinutes
