"""Describes how a worker is launched, which is everything that a later run needs without its caller."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fleet.model.enumerations import Network, OnLimit, Restart
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as

PORTS_EACH = 10
# These are the values of `--host` that name no added host.
HOME, ANY_HOST = "home", "auto"


class Capabilities(BaseModel):
    """Says what a harness can do, as its YAML file states."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True)

    steer: bool = False
    reports_failures: bool = False
    # Whether a person can take up a conversation in its own interface.
    opens: bool = False
    usage: Literal["cost", "tokens", "partial"] = "partial"


class Grants(BaseModel):
    """Lists what a spawn may reach beyond its permission profile."""

    read: list[str] = []
    write: list[str] = []
    hosts: list[str] = []
    # The names of the variables. Their values are secret.
    variables: list[str] = []
    sockets: list[str] = []
    # The names of the user's or the repository's MCP servers that the worker gets.
    mcp: list[str] = []


class Budget(BaseModel):
    """Limits what one spawn may use. None means no limit."""

    cost: float | None = None
    tokens: int | None = None
    # A turn here is one call to the model.
    turns: int | None = None


class Nudge(BaseModel):
    """Holds a message that a role sends its worker after it has been idle or stalled for a while."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    on: Literal["idle", "stalled"]
    after_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    text: str


class RolePolicy(BaseModel):
    """Holds the parts of a role that the daemon's own rules need. The whole role is saved in a file."""

    has_file: bool = False
    nudges: dict[str, Nudge] = {}
    stall_seconds: float | None = None
    restart_backoff: float = 1
    # The agent-fleet commands that the worker may use. None means all that its scope allows.
    commands: list[str] | None = None
    tool_aliases: list[str] = []
    memory: str | None = None
    skills: list[str] | None = None
    has_secrets: bool = False
    escalates: bool = True


class Checkout(BaseModel):
    """Holds the facts about a private workspace that never change."""

    id: str
    # The worker that owns the workspace. Others, such as a reviewer, may work in it too.
    owner: str
    root: str
    # The user's checkout that the workspace was made from, and that checkout's git folder.
    source: str
    repository: str
    branch: str
    base: str
    # The user's branch that the work is meant for.
    target: str | None
    # The user's git object folders that the clone reads.
    borrowed: list[str] = []
    # The first of the ports that are set aside for the workspace.
    port: int = 0
    # Whether the workspace was made only to run checks in.
    is_scratch: bool = False
    # Whether its files are on another host. `root` is then only the path that they would have at home.
    is_remote: bool = False


class Placement(BaseModel):
    """Says which of the added hosts may run a worker."""

    # None means any host that has the labels.
    host: str | None = None
    labels: list[str] = []


class Choices(BaseModel):
    """Holds the flags that a worker was given, over all of its spawns. None means that a flag was not given."""

    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: str | None = None
    tier: str | None = None
    tools: str | None = None
    scope: str | None = None
    network: str | None = None
    restart: str | None = None
    on_limit: str | None = None
    budget: Budget = Budget()


class EarlierSandbox(BaseModel):
    """Holds the sandbox that a worker had, and the role that it had then."""

    role: str | None
    permission_profile: str
    network: Network


class Launch(BaseModel):
    """Holds what a later run needs without its caller. The caller's environment is secret, and is kept in a file."""

    model_config = KEEPS_STORED_NAMES

    role: str | None
    harness: str
    profile: str
    permission_profile: str
    model: str | None
    effort: str | None
    role_instructions: str
    caller_instructions: str
    cwd: str
    writes: bool
    # The git folder that all worktrees share; outside a repository, the workspace.
    repository: str
    command: str
    start_seconds: float
    stop_seconds: float
    one_shot: bool
    # From the harness's file, which may be changed or deleted while the worker lives.
    title: str
    install: str
    login_hint: str
    capabilities: Capabilities
    hardened: bool = True
    network: Network = "open"
    grants: Grants = Grants()
    # Those of its granted MCP servers that only its project asks for, and that its harness may therefore lack.
    optional_mcp: list[str] = []
    # Those of a remote worker's granted paths that only its project asks for, and that its host may therefore lack.
    optional_paths: list[str] = []
    # Whether a flag changed its network mode, or made its workspace writable.
    departs_from_profile: bool = False
    # Whether Landlock alone will do, on a host that has no user namespaces.
    may_fall_back: bool = False
    scope: str = "worker"
    # Whether the worker has agent-fleet's tools and commands.
    has_tools: bool = False
    # The commands whose tools are listed in full, beside the core tools. None means all, as in release 0.1.0.
    listed_commands: list[str] | None = None
    brief: str = ""
    role_policy: Annotated[RolePolicy, stored_as("manner")] = RolePolicy()
    # For a controller that is read-only only because its role has no tool that writes: the most that it may give.
    delegates: str | None = None
    # Whether this is a sandbox of our own, as for git or a check. It is not listed, and maxWorkers ignores it.
    is_utility: Annotated[bool, stored_as("is_trial")] = False
    persistent: bool = False
    restart: Restart = "never"
    on_limit: OnLimit = "wait"
    max_runtime: float | None = None
    budget: Budget = Budget()
    # A digest that is the same for workers with the same keys or login.
    login_key: str = ""
    checkout: Checkout | None = None
    # The job that spawned the worker, and that stops it.
    job: str | None = None
    tier: str | None = None
    # The flags that the worker was given. Release 0.1.0 did not record them.
    choices: Choices | None = None
    # For a launch without a sandbox, this is the sandbox that the next resume goes back to.
    earlier_sandbox: EarlierSandbox | None = None
    # None means that the worker runs at home.
    placement: Placement | None = None
    # The memory that each run reserves on its host, in MiB.
    reserved_mb: int = 512

    @property
    def instructions(self) -> str:
        """Return all that is added to the harness's system prompt."""
        return "\n\n".join(filter(None, [self.brief, self.role_instructions, self.caller_instructions]))
