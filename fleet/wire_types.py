"""Defines the objects that the messages of wire.py carry. Add fields; never change or drop one.

Making these classes takes 5 ms, so a shim imports them only for the type checker.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from fleet.wire import Json

# Why a run has ended.
Why = Literal["asked", "crash", "start", "auth", "sandbox", "memory"]
# Why a turn has failed.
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
    """Describes one promise that the shim tests from inside the sandbox. `test` names a test in shim/proof.py."""

    promise: str
    test: str
    paths: list[str]
    # Whether the harness may start only if this promise holds.
    required: bool
    # The device and inode that each path has outside, as far as they matter.
    identities: NotRequired[list[list[int]]]
    # Whether a read-only path may be missing, as long as the worker cannot make it.
    mayBeMissing: NotRequired[bool]
    # The hidden folders in which the paths are all that may be shown.
    covers: NotRequired[list[str]]
    # Where the hidden paths lie in their file systems, so that a second mount of one can be found: see mountinfo.py.
    locations: NotRequired[list[list[Any]]]
    # The paths inside the hidden ones that are shown on purpose, and the folders in which such parts may be mounted.
    shownSources: NotRequired[list[str]]
    shownFolders: NotRequired[list[str]]
    # The fingerprints of the credentials that must not be readable in the sandbox.
    fingerprints: NotRequired[list[str]]
    # Why the promise cannot be kept, if that is known before the run starts.
    unavailable: NotRequired[str]


class Finding(TypedDict):
    """Gives the result of one proof."""

    promise: str
    status: Literal["held", "broken", "unavailable"]
    detail: str


class Guards(TypedDict):
    """Holds what shim/guard.py needs to decide whether a command may run."""

    profile: str
    # The rules for each program, as in permissions/shared/guards.yaml.
    rules: Json
    gitIsWritable: bool
    repository: str
    # Where a worker may make repositories of its own.
    scratch: list[str]


class Upstream(TypedDict):
    """Names the user's own proxy. `login` is encoded for a Basic header, or is empty."""

    host: str
    port: int
    login: str


class ProxyPolicy(TypedDict):
    """Lists the destinations that a worker's proxy admits. Port 0 stands for any port."""

    # The model's hosts, which are admitted whatever they resolve to.
    endpoints: list[tuple[str, int]]
    hosts: list[tuple[str, int]]
    # What a refusal must advise, besides --allow-host.
    flags: str
    upstreams: dict[str, Upstream]
    # The user's NO_PROXY.
    direct: list[str]
    # The worker's ports that the proxy makes reachable on the host's loopback.
    ports: NotRequired[list[int]]
    # This changes each time that the policy is written.
    revision: NotRequired[str]
    # Whether every destination is admitted, as in an open network.
    isOpen: NotRequired[bool]


class ProxyState(TypedDict):
    """Says which revision of its policy a proxy has applied."""

    revision: str
    # Each published port of the worker's, with the host's port that leads to it.
    ports: list[tuple[int, int]]


class Exits(TypedDict):
    """Lists the ports on a worker's loopback that the gateway at `socket` serves."""

    socket: str
    # The shim sends these two first, to tell the gateway which run the listeners belong to.
    runId: str
    ticket: str
    proxyPort: int
    forwarded: list[tuple[str, int]]


class Confinement(TypedDict):
    """Describes what the shim adds to systemd's part of the sandbox."""

    landlockAbi: int | None
    # Where there are no namespaces: the paths that Landlock lets the worker read, and those it may write.
    landlockPaths: tuple[list[str], list[str]] | None
    guards: Guards
    # Where the shim puts the guards, and where it searches for programs that need one.
    guardFolder: str
    programFolders: list[str]
    exits: Exits | None


class HookConventions(TypedDict):
    """Says how harnesses name their tools and those tools' inputs. See harnesses/shared/hooks.yaml."""

    toolNames: dict[str, str]
    pathKeys: list[str]
    patchKeys: list[str]
    folderVariables: list[str]


class HookFile(TypedDict):
    """Holds a role's hooks and tool limits, in the file that shim/hook.py reads."""

    # The hooks of each phase.
    phases: dict[str, list[Json]]
    rules: list[list[Json]]
    # The words for the tools that the role allows, or None if it allows all.
    tools: list[str] | None
    servers: list[str]
    conventions: HookConventions
    cwd: str


class HookPlan(TypedDict):
    """Holds what the shim needs to run the hooks that are not about a tool."""

    runner: list[str]
    # The phases that have any hook.
    phases: list[str]
    # The message that sends a worker back to work when a stop hook fails.
    nudge: str
    # Whether the worker ends after its task, so that the end of a turn is also the end of the session.
    endsByItself: bool
    stopSeconds: float


class Plan(TypedDict):
    """Holds all that a shim needs to start its harness. It has secrets in it, so it is never written to disk."""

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
    # No event may hold these secrets, or the tokens that are in the login folder at the time.
    secrets: list[str]
    loginFolder: str | None
    # The fingerprints of more secrets that no event may hold. The shim is not given those secrets themselves.
    fingerprints: NotRequired[list[str]]
    model: str | None
    effort: str | None
    # Whether the worker has a budget, so that usage must be reported during a turn, even if that takes asking.
    metered: bool
    instructions: str
    instructionsChanged: bool
    sessionId: str | None
    # The dollars that have been counted for this conversation in earlier runs.
    costSoFar: NotRequired[float]
    # The MCP servers by name, ours among them. Each has a command, args and env, or a url and headers.
    servers: dict[str, Json]
    conduct: HookPlan
    # Whether to start the sandbox alone, for a person, with no harness and no hooks.
    isBare: bool
    # What the driver's `setup` module passes to its `protocol` module.
    options: Json


class Ready(TypedDict):
    """Reports that the harness has finished its handshake, and can take messages."""

    type: Literal["ready"]
    sessionId: str
    resumed: bool
    # Which of the harness's providers is in use, where it has several.
    account: str
    # False if a later run could not take up this conversation.
    resumable: NotRequired[bool]
    # The shim of release 0.1.0 lacks this, and would ignore an offer's attachments.
    takesAttachments: NotRequired[bool]


class Proved(TypedDict):
    """Reports the results of the sandbox's proofs."""

    type: Literal["proved"]
    findings: list[Finding]


class Denied(TypedDict):
    """Reports that the sandbox has stopped something: a connection, or a process that was over a limit."""

    type: Literal["hindered"]
    kind: Literal["network", "memory", "tasks"]
    text: str
    fix: str


class Seen(TypedDict):
    """Reports that the model has been shown a message."""

    type: Literal["seen"]
    message: str


class TurnStarted(TypedDict):
    """Reports that the harness began to work unasked. `message` is a new id, which a `turnEnded` will name."""

    type: Literal["turnStarted"]
    message: str


class Said(TypedDict):
    """Carries a text from a run.

    The type says whose text it is: the model's (`text`), the harness's (`notice`), or a warning for the caller
    (`warning`). With the type `model`, the text is the name of the model in use.
    """

    type: Literal["text", "notice", "warning", "model"]
    text: str


class ToolStarted(TypedDict):
    """Reports that a tool call has begun."""

    type: Literal["toolStarted"]
    id: str
    name: str
    input: str


class ToolEnded(TypedDict):
    """Reports the result of a tool call."""

    type: Literal["toolEnded"]
    id: str
    failed: bool
    output: str


class Used(TypedDict):
    """Reports the tokens and cost used since the last such event. `inputTokens` includes `cachedTokens`."""

    type: Literal["used"]
    inputTokens: int
    cachedTokens: int
    outputTokens: int
    costUsd: float | None
    # How many calls to the model were a subagent's. The daemon counts the main agent's calls from its output.
    subagentCalls: NotRequired[int]
    # The input tokens that were written to the cache, and the model's name if the harness gives it.
    cacheWriteTokens: NotRequired[int]
    model: NotRequired[str]
    # Whether the harness takes the cost from its vendor's prices, even when another server has answered.
    assumesVendor: NotRequired[bool]


class TurnEnded(TypedDict):
    """Reports the outcome of the turn that took these messages. `text` is the reply, or says what went wrong."""

    type: Literal["turnEnded"]
    messages: list[str]
    outcome: Literal["answered", "interrupted", "failed"]
    text: str
    cause: Cause | None
    # For a usage limit: when it resets, if the provider says.
    resetsAt: NotRequired[float | None]
    # For a failure: what the model had replied before it was stopped.
    output: NotRequired[str]
    # For an answer: whether `text` was too large to store, and has been shortened.
    isCut: NotRequired[bool]


class Checked(TypedDict):
    """Answers an offer that is not for the model: a check's command, or a request for the list of models."""

    type: Literal["checked"]
    message: str
    exitCode: int
    output: str


class Ended(TypedDict):
    """Reports the end of the run. `output` is the end of what the harness printed outside its protocol."""

    type: Literal["ended"]
    why: Why
    text: str
    output: str


Event = (
    Ready | Proved | Denied | Seen | TurnStarted | Said | ToolStarted | ToolEnded | Used | TurnEnded | Checked | Ended
)
