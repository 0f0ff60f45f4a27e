"""Declares the flags that describe a new worker, and turns them into the options that routing takes."""

from __future__ import annotations

from typing import Annotated, TypedDict

from fleet.config.fields import TIERS
from fleet.config.keys import Project
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.manifest.model import Arg
from fleet.model.enumerations import SUBAGENT_NEEDS
from fleet.model.launch import Budget
from fleet.routing.options import SpawnOptions, none_if_auto

TASK = Arg("The task that the worker should do.", from_file=True)
Harness = Annotated[
    str | None,
    Arg(
        "Run this coding agent. By default, routing chooses.",
        "NAME",
        details="Examples are `claude`, `codex`, `pi` and `opencode`.",
    ),
]
Permission = Annotated[
    str | None,
    Arg(
        "Use this permission profile, which says what the sandbox allows.",
        "NAME",
        details="By default, the role decides, and a worker without a role gets `builder-restricted`.",
    ),
]
HostName = Annotated[
    str | None,
    Arg(
        "Run on this host, on any added host with `auto`, or here with `home`.",
        "NAME",
        details="A worker on another host gets a private workspace. By default, `hosts.default` decides.",
    ),
]
HostLabels = Annotated[list[str] | None, Arg("Run on a host that has these labels.", "LABEL")]
Cwd = Annotated[str | None, Arg("Work in this folder, instead of the current one.", "FOLDER")]
Check = Annotated[
    str | None,
    Arg("Run this shell command in the sandbox after the task. If the command fails, `run` fails too.", "CMD"),
]


class SpawnFlags(TypedDict, total=False):
    """Holds the flags that were given to `spawn`, `run` or `route`."""

    id: Annotated[str | None, Arg("Give the worker this id. An ended worker's id resumes its conversation.")]
    role: Annotated[
        str | None, Arg("Use this role, such as `builder` or `reviewer`. Commas combine roles.", "NAME", joins=True)
    ]
    tools: Annotated[str | None, Arg("Replace the role's tools with these, such as `fs_read,fs_list`.", "LIST")]
    harness: Harness
    profile: Annotated[
        str | None,
        Arg("Start the harness with this launch profile.", "NAME", details="`agent_fleet profiles` lists them."),
    ]
    permission_profile: Permission
    model: Annotated[
        str | None,
        Arg("Have the harness use this model.", details="By default, the role, the config or the harness chooses it."),
    ]
    effort: Annotated[str | None, Arg("Set the reasoning effort, such as `low`, `medium` or `high`.")]
    tier: Annotated[
        str | None,
        Arg(
            "Use the model that the config's `tiers` names for this tier, which is `flash`, `pro` or `max`.",
            for_people=True,
        ),
    ]
    subagents: Annotated[
        str | None,
        Arg(
            "Say if the harness needs subagents: `auto`, `required` or `not-required`.",
            "NEED",
            details="With `auto`, the need depends on the role.",
        ),
    ]
    instructions: Annotated[str | None, Arg("Add this text to the system prompt.", "TEXT", from_file=True)]
    cwd: Cwd
    host: HostName
    host_label: HostLabels
    worktree: Annotated[
        bool,
        Arg(
            "Give the worker a workspace, which is a private clone with its own branch.",
            details="It is not a git worktree. Use `diff` to see the work, and `land` to bring it back.",
        ),
    ]
    no_worktree: Annotated[
        bool,
        Arg("Work in the current checkout, even if the project uses private workspaces by default.", for_people=True),
    ]
    base: Annotated[
        str | None,
        Arg(
            "Start a private workspace from this branch or commit.",
            "REF",
            details="This implies `--worktree`. By default, a workspace starts from your last commit.",
        ),
    ]
    branch: Annotated[
        str | None,
        Arg(
            "Give this name to the branch of a new private workspace.",
            "NAME",
            details="This implies `--worktree`. The work lands under that name, as a branch or as a pull request.",
            for_people=True,
        ),
    ]
    review: Annotated[
        str | None,
        Arg("Review the private workspace of the worker with this id.", "ID", details="The reviewer cannot change it."),
    ]
    fresh: Annotated[bool, Arg("Start a new conversation, even if the id has an earlier one.")]
    scope: Annotated[
        str | None,
        Arg(
            "Use `project_controller` or `cluster_controller` to let the worker spawn others.",
            details="The first can spawn them in its own repository, and the second in other repositories too. "
            "The usual scope, `worker`, cannot spawn any.",
        ),
    ]
    read: Annotated[list[str] | None, Arg("Also let the worker read these paths.", "PATH")]
    write: Annotated[list[str] | None, Arg("Also let the worker write to these paths.", "PATH")]
    env: Annotated[list[str] | None, Arg("Pass on your variable NAME, or set one with NAME=VALUE.", "NAME[=VALUE]")]
    socket: Annotated[
        list[str] | None,
        Arg(
            "Let the worker connect to these Unix sockets, such as a database's.",
            "PATH",
            details="The sandbox does not limit what the socket's server does for the worker.",
        ),
    ]
    mcp: Annotated[
        list[str] | None,
        Arg(
            "Give the worker these MCP servers of yours or of the repository's.",
            "NAME",
            details="They run in the sandbox.",
        ),
    ]
    network: Annotated[
        str | None,
        Arg(
            "Set network access to `open`, `allowlist` or `none`.",
            "MODE",
            details="With `allowlist`, the worker can reach only the allowed hosts.",
        ),
    ]
    allow_host: Annotated[list[str] | None, Arg("Add these hosts to the network's allowlist.", "HOST[:PORT]")]
    restart: Annotated[
        str | None,
        Arg(
            "Set when the worker restarts: `never`, `failure` or `always`.",
            "WHEN",
            details="With `always`, it restarts after a failure and also at its limit on running time.",
        ),
    ]
    on_limit: Annotated[
        str | None,
        Arg(
            "Choose whether to `wait`, `fail` or `switch` harness at a provider's usage limit.",
            "WHAT",
            details="By default, `spawn` waits and `run` fails.",
        ),
    ]
    max_cost: Annotated[float | None, Arg("Limit the worker's cost to this many US dollars.", "USD")]
    max_tokens: Annotated[int | None, Arg("Limit the worker to this many input and output tokens.", "N")]
    max_turns: Annotated[int | None, Arg("Limit the worker to this many calls to the model.", "N")]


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
            sockets=flags.get("socket") or [],
            mcp=[name.strip() for names in flags.get("mcp") or [] for name in names.split(",")],
        ),
        is_utility=is_utility,
        host=(flags.get("host") or "").strip() or None,
        host_labels=tuple(label.strip() for labels in flags.get("host_label") or [] for label in labels.split(",")),
    )


def wants_worktree(flags: SpawnFlags) -> bool | None:
    """Return whether the flags ask for a private workspace, or None if they leave that to the project's config.

    This also refuses workspace flags that contradict each other.
    """
    is_asked_for = flags.get("worktree") or flags.get("base") or flags.get("branch") is not None
    is_declined = flags.get("no_worktree") or flags.get("review")
    if is_asked_for and is_declined:
        problem = "--worktree, --base and --branch don't go with --review or --no-worktree"
        hint = "keep --worktree, --base and --branch only if the worker should get a new private workspace"
        raise FleetError(ErrorCode.USAGE, problem, hint)
    if flags.get("review") and flags.get("cwd"):
        problem = "--cwd doesn't go with --review, which names the workspace"
        raise FleetError(ErrorCode.USAGE, problem, "leave out --cwd")
    if is_asked_for:
        return True
    return False if is_declined else None
