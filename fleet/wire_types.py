"""The objects that wire.py's messages carry. As there: add fields; never change or drop one.

Making these classes takes 5 ms, so a shim imports them only for the type checker.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from fleet.wire import Json

Why = Literal["asked", "crash", "start", "auth", "sandbox", "memory"]
Cause = Literal[
    "auth",
    "rate_limit",
    "billing",
    "model",
    "context",
    "server",
    "crash",
    "empty",
    "cut",
    "refusal",
    "prompt_blocked",
    "other",
]


class Proof(TypedDict):
    """One thing that the shim tests from inside the sandbox. Its `test` is a function in shim/proof.py."""

    promise: str
    test: str
    paths: list[str]
    # Whether the harness may start only if it holds.
    required: bool
    # The device and inode that each path has outside, as far as they matter.
    identities: NotRequired[list[list[int]]]
    # The hidden folders in which the paths are all that may be shown.
    covers: NotRequired[list[str]]
    # Where the hidden paths lie in their file systems, so that a second mount of one can be found: see mountinfo.py.
    locations: NotRequired[list[list[Any]]]
    # The paths inside the hidden ones that are shown on purpose, and the folders in which such parts may be mounted.
    shownSources: NotRequired[list[str]]
    shownFolders: NotRequired[list[str]]


class Finding(TypedDict):
    promise: str
    status: Literal["held", "broken", "unavailable"]
    detail: str


class Guards(TypedDict):
    profile: str
    # As in permissions/shared/guards.yaml.
    rules: Json
    gitIsWritable: bool
    repository: str
    # Where a worker may make repositories of its own.
    scratch: list[str]


class Upstream(TypedDict):
    """The user's own proxy. `login` is as its header has it, or empty."""

    host: str
    port: int
    login: str


class ProxyPolicy(TypedDict):
    """What a worker's proxy admits. Port 0 is any."""

    # The model's. They are admitted whatever they resolve to.
    endpoints: list[tuple[str, int]]
    hosts: list[tuple[str, int]]
    # What a refusal must advise, besides --allow-host.
    flags: str
    upstreams: dict[str, Upstream]
    # The user's NO_PROXY.
    direct: list[str]


class Exits(TypedDict):
    """The ways out of a closed network: ports on its loopback, which the proxy at `socket` serves."""

    socket: str
    proxyPort: int
    forwarded: list[tuple[str, int]]


class Confinement(TypedDict):
    """What the shim adds to systemd's part of the sandbox."""

    landlockAbi: int | None
    # Where there are no namespaces: the paths that Landlock lets it read, and write.
    landlockPaths: tuple[list[str], list[str]] | None
    guards: Guards
    # Where it puts the guards, and where it looks for programs that need one.
    guardFolder: str
    programFolders: list[str]
    exits: Exits | None


class HookFile(TypedDict):
    """The file that shim/hook.py reads."""

    phases: dict[str, list[Json]]
    rules: list[list[Json]]
    tools: list[str] | None
    servers: list[str]
    cwd: str


class HookPlan(TypedDict):
    """The shim's part in a role's hooks."""

    runner: list[str]
    # Those that have any hook.
    phases: list[str]
    nudge: str
    endsByItself: bool
    stopSeconds: float


class Plan(TypedDict):
    """All that a shim needs to start its harness. It holds secrets, so it is never written down."""

    driver: str
    command: list[str]
    cwd: str
    env: dict[str, str]
    stateFolder: str
    # Folders, files and links to make first. A link is its root folder, its name under that, and its target.
    folders: list[str]
    files: dict[str, str]
    links: list[list[str]]
    confinement: Confinement | None
    proofs: list[Proof]
    # Never to appear in an event: these, and the tokens that are in this folder at the time.
    secrets: list[str]
    loginFolder: str | None
    model: str | None
    effort: str | None
    # Whether it has a budget, and so usage is wanted during a turn, even if that takes asking.
    metered: bool
    instructions: str
    instructionsChanged: bool
    sessionId: str | None
    # By name, ours among them. Each has a command, args and env, or a url and headers.
    servers: dict[str, Json]
    conduct: HookPlan
    # For a person: the sandbox alone, with no harness and no hooks.
    isBare: bool
    options: Json


class Ready(TypedDict):
    type: Literal["ready"]
    sessionId: str
    resumed: bool
    # Which of the harness's providers is in use, where it has several.
    account: str
    # False if a later run could not take up this conversation.
    resumable: NotRequired[bool]


class Proved(TypedDict):
    type: Literal["proved"]
    findings: list[Finding]


class Hindered(TypedDict):
    """The sandbox stopped something: a connection, or a process that was over a limit."""

    type: Literal["hindered"]
    kind: Literal["network", "memory", "tasks"]
    text: str
    fix: str


class Seen(TypedDict):
    type: Literal["seen"]
    message: str


class TurnStarted(TypedDict):
    """The harness began to work without a message from us. `message` is a new id, which a `turnEnded` will name."""

    type: Literal["turnStarted"]
    message: str


class Said(TypedDict):
    """`text` is the model's, `notice` the harness's, `warning` is for the caller, and `model` names the one in use."""

    type: Literal["text", "notice", "warning", "model"]
    text: str


class ToolStarted(TypedDict):
    type: Literal["toolStarted"]
    id: str
    name: str
    input: str


class ToolEnded(TypedDict):
    type: Literal["toolEnded"]
    id: str
    failed: bool
    output: str


class Used(TypedDict):
    """What was used since the last such event. `inputTokens` includes `cachedTokens`."""

    type: Literal["used"]
    inputTokens: int
    cachedTokens: int
    outputTokens: int
    costUsd: float | None
    # How many calls to the model were a subagent's. The daemon counts the main agent's calls from its output.
    subagentCalls: NotRequired[int]


class TurnEnded(TypedDict):
    """`text` is the reply, or what went wrong."""

    type: Literal["turnEnded"]
    messages: list[str]
    outcome: Literal["answered", "interrupted", "failed"]
    text: str
    cause: Cause | None
    # For a usage limit, where the provider says.
    resetsAt: NotRequired[float | None]
    # For a failure: what the model had replied before it was stopped.
    output: NotRequired[str]
    # For an answer: whether `text` was too large to store, and has been shortened.
    isCut: NotRequired[bool]


class Checked(TypedDict):
    type: Literal["checked"]
    message: str
    exitCode: int
    output: str


class Ended(TypedDict):
    """The shim's last event. `output` is the last that the harness printed outside its protocol."""

    type: Literal["ended"]
    why: Why
    text: str
    output: str


Event = (
    Ready | Proved | Hindered | Seen | TurnStarted | Said | ToolStarted | ToolEnded | Used | TurnEnded | Checked | Ended
)
