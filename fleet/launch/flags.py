"""Declares the flags that describe a new worker, and turns them into the options that routing takes."""

from __future__ import annotations

from typing import Annotated, TypedDict

from fleet.config.keys import TIERS, Project
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.manifest.model import Arg
from fleet.model.enumerations import SUBAGENT_NEEDS
from fleet.model.launch import Budget
from fleet.routing.route import SpawnOptions, none_if_auto

TASK = Arg("What the worker should do.", from_file=True)
Harness = Annotated[str | None, Arg("The coding agent to run. By default, routing chooses.", "NAME")]
Permission = Annotated[str | None, Arg("What it may touch. By default, builder-restricted.", "NAME")]
Cwd = Annotated[str | None, Arg("The workspace. By default, the current folder.", "FOLDER")]
Check = Annotated[str | None, Arg("A shell command to run in the sandbox afterwards. If it fails, so does run.", "CMD")]


class SpawnFlags(TypedDict, total=False):
    """Holds the flags that were given to `spawn`, `run` or `route`."""

    id: Annotated[str | None, Arg("Its name. That of an ended worker resumes its conversation.")]
    role: Annotated[str | None, Arg("Such as builder or reviewer. Commas stack several.", "NAME", joins=True)]
    tools: Annotated[str | None, Arg("In place of the role's, such as fs_read,fs_list.", "LIST")]
    harness: Harness
    profile: Annotated[str | None, Arg("The launch profile.", "NAME")]
    permission_profile: Permission
    model: Annotated[str | None, Arg("By default, the harness's own.")]
    effort: Annotated[str | None, Arg("Such as low, medium or high.")]
    tier: Annotated[str | None, Arg("flash, pro or max: the model that the config's `tiers` names.", for_people=True)]
    subagents: Annotated[str | None, Arg("auto, required or not-required.", "NEED")]
    instructions: Annotated[str | None, Arg("Added to the system prompt.", "TEXT", from_file=True)]
    cwd: Cwd
    worktree: Annotated[bool, Arg("Give it a private clone and branch.")]
    no_worktree: Annotated[bool, Arg("Don't, even if that is the project's default.", for_people=True)]
    base: Annotated[str | None, Arg("The commit for --worktree.", "REF")]
    review: Annotated[str | None, Arg("A worker whose private workspace it is to review.", "ID")]
    fresh: Annotated[bool, Arg("Start anew, even if the id had a conversation.")]
    scope: Annotated[str | None, Arg("worker; or project_controller or cluster_controller, which may spawn.")]
    read: Annotated[list[str] | None, Arg("More paths to read.", "PATH")]
    write: Annotated[list[str] | None, Arg("More paths to write.", "PATH")]
    env: Annotated[list[str] | None, Arg("Variables to give it: NAME for yours, or NAME=VALUE.", "NAME[=VALUE]")]
    network: Annotated[str | None, Arg("open, allowlist or none.", "MODE")]
    allow_host: Annotated[list[str] | None, Arg("More hosts for an allowlist.", "HOST[:PORT]")]
    restart: Annotated[str | None, Arg("never, failure or always.", "WHEN")]
    on_limit: Annotated[str | None, Arg("At a usage limit: wait, or fail as run does.", "WHAT")]
    max_cost: Annotated[float | None, Arg("A budget in US dollars.", "USD")]
    max_tokens: Annotated[int | None, Arg("A budget of tokens, in and out.", "N")]
    max_turns: Annotated[int | None, Arg("A budget of calls to the model.", "N")]


def to_spawn_options(flags: SpawnFlags, *, is_utility: bool = False) -> SpawnOptions:
    """Return the choices that the flags make. The value `auto` leaves a choice to routing."""
    subagents = none_if_auto(flags.get("subagents")) or "auto"
    if subagents not in SUBAGENT_NEEDS:
        raise FleetError(ErrorCode.USAGE, f"--subagents is {subagents!r}", f"choose from: {', '.join(SUBAGENT_NEEDS)}")
    tier = none_if_auto(flags.get("tier"))
    if tier is not None and tier not in TIERS:
        raise unknown("tier", tier, TIERS)
    return SpawnOptions(
        role=none_if_auto(flags.get("role")),
        harness=none_if_auto(flags.get("harness")),
        profile=none_if_auto(flags.get("profile")),
        permission_profile=none_if_auto(flags.get("permission_profile")),
        model=none_if_auto(flags.get("model")),
        effort=none_if_auto(flags.get("effort")),
        tier=tier,
        needs_subagents=SUBAGENT_NEEDS[subagents],
        instructions=flags.get("instructions"),
        cwd=flags.get("cwd"),
        restart=none_if_auto(flags.get("restart")),
        on_limit=none_if_auto(flags.get("on_limit")),
        budget=Budget(cost=flags.get("max_cost"), tokens=flags.get("max_tokens"), turns=flags.get("max_turns")),
        tools=none_if_auto(flags.get("tools")),
        scope=none_if_auto(flags.get("scope")),
        network=none_if_auto(flags.get("network")),
        grants=Project.model_construct(
            read=flags.get("read") or [],
            write=flags.get("write") or [],
            env=flags.get("env") or [],
            allow_hosts=flags.get("allow_host") or [],
        ),
        is_utility=is_utility,
    )


def wants_worktree(flags: SpawnFlags) -> bool | None:
    """Return whether the flags ask for a private workspace, or None if they leave that to the project's config.

    This also refuses workspace flags that contradict each other.
    """
    is_asked_for = flags.get("worktree") or flags.get("base")
    is_declined = flags.get("no_worktree") or flags.get("review")
    if is_asked_for and is_declined:
        problem = "--worktree and --base don't go with --review or --no-worktree"
        raise FleetError(ErrorCode.USAGE, problem, "leave one out")
    if flags.get("review") and flags.get("cwd"):
        raise FleetError(ErrorCode.USAGE, "--cwd doesn't go with --review, which names the workspace", "leave one out")
    if is_asked_for:
        return True
    return False if is_declined else None
