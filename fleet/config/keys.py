"""Defines the config's keys, and the values that each may have.

Users see the name and the docstring of each section in `agent_fleet config schema`.
"""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from fleet.config.fields import (
    Allowance,
    Commands,
    Cores,
    Count,
    Dollars,
    Duration,
    Effort,
    FullPath,
    Host,
    Mode,
    Positive,
    Size,
    Strategy,
    Variable,
    as_assignments,
    as_list,
    as_source,
    check_branch_template,
    check_call,
    check_fixed_size,
    check_header,
    check_inside,
    check_named,
    check_pattern,
    check_source_url,
    check_url,
)
from fleet.model.enumerations import Network as Network
from fleet.model.enumerations import Restart as Restart

# These keys are accepted so that one file serves Agent Intercom Orchestrator too. Each is reported as having no effect.
WITHOUT_EFFECT = (
    "leaseMinutes",
    "heartbeatSeconds",
    "cleanupExpiredOnStart",
    "boss.worktreeRoot",
    "boss.resourceLeaseMinutes",
    "boss.onboarding",
)


class Section(BaseModel):
    """Serves as the base of each part of the config. Keys are in camel case, and an unknown key is an error."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True)


class Profile(Section):
    """Describes a launch profile: the command, arguments and variables with which a harness is started."""

    harness: str
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    spawnable: bool = True
    description: str = ""
    mode: Literal["persistent", "one-shot"] | None = None
    max_runtime: Duration = None


class Role(Section):
    """Overrides the settings in a role's file. If no file has this name, it defines a new role."""

    description: str = ""
    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: Effort | Literal["auto", ""] | None = None
    instructions: str = ""
    tier: Literal["flash", "pro", "max"] | None = None
    persistent: bool = False
    restart: Restart | None = None


class Declared(Section):
    """Describes a permanent worker, which agent-fleet starts and keeps running."""

    cwd: FullPath
    task: str | None = None
    role: str | None = None
    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: Effort | None = None
    instructions: str | None = None
    scope: str | None = None
    restart: Restart | None = None
    host: str | None = None
    host_labels: list[str] = []


class Limits(Section):
    """Limits memory, processes and threads, and CPU."""

    memory: Size = None
    tasks: Annotated[int, Field(ge=32)] | None = None
    cpu: Cores = None


class FleetLimits(Section):
    """Describes the resource limits of each worker, and of all workers together."""

    worker: Limits = Field(default_factory=Limits)
    fleet: Limits = Field(default_factory=Limits)


class Permissions(Section):
    """Describes a permission profile: what a worker may read, write and reach.

    docs/reference/permissions.md explains each key.
    """

    description: str | None = None
    extends: str | None = None
    hardened: bool | None = None
    workspace: Literal["host", "read-only", "read-write"] | None = None
    git: Literal["full", "read-only"] | None = None
    network: Network | None = None
    allow_hosts: list[Host] = []
    allow_registries: bool | None = None
    readable_paths: list[FullPath] = []
    writable_paths: list[FullPath] = []
    inaccessible_paths: list[FullPath] = []
    pass_env: list[str] = []
    path_env: list[str] = []
    environment: dict[Variable, str] = {}
    limits: Limits = Field(default_factory=Limits)
    # The only tools that a worker gets, by its harness's own names. It applies where the driver reads it.
    native_tools: Annotated[list[str], Field(alias="piTools")] = []
    systemd_properties: dict[str, str | int | bool] = {}


class Integration(Section):
    """Says how a worker's work is checked and landed in this project."""

    default_intent: Mode | None = None
    backend: Literal["local", "pull_request"] = "local"
    remote: str = "origin"
    # The repository as HOST/OWNER/NAME, for a remote whose URL does not show that.
    repository: str | None = None
    checks: Commands = []
    # The findings that a landing accepts, instead of stopping to ask.
    allow: Annotated[list[Allowance], BeforeValidator(as_list)] = []
    strategy: Strategy = "squash"
    # Whether a landing must be signed. Without this, it is signed if the user's git signs, and a failure is a warning.
    sign: bool = False
    # Whether the project's commit hooks run as checks. While this is not set, a landing warns that they do not.
    hooks: bool | None = None
    # The template for the name of the branch that a landing makes or pushes.
    branch: Annotated[str, AfterValidator(check_branch_template)] | None = None
    # The remote whose repository gets the pull requests and has the issues, if `remote` is a fork of it.
    upstream: str | None = None
    # Whether every new pull request is a draft, and whether every pull request is followed.
    draft: bool = False
    follow: bool = False
    # How often a followed pull request may go back to its worker, and the time between two readings of it.
    follow_rounds: Annotated[int, Field(ge=0)] = 5
    follow_seconds: Positive = 60


class ProjectFile(Section):
    """Holds the settings that a repository may commit in `.agent-fleet/config.yaml`."""

    read: list[str] = []
    write: list[str] = []
    # Each item is NAME or NAME=VALUE. A map from names to values is accepted too.
    env: Annotated[list[str], BeforeValidator(as_assignments)] = []
    allow_hosts: list[Host] = []
    sockets: Annotated[list[str], BeforeValidator(as_list)] = []
    # The names of those of the user's or the repository's MCP servers that workers get.
    mcp: Annotated[list[str], BeforeValidator(as_list)] = []
    shell_rc: str = ""
    worktree: bool = False
    copy_files: Annotated[list[Annotated[str, AfterValidator(check_inside)]], Field(alias="copy")] = []
    setup: Commands = []
    teardown: Commands = []
    integration: Integration = Field(default_factory=Integration)


class PersistentAgent(Section):
    """Describes a project's permanent worker in Cacophony's words. Any other key is kept, to be named in a warning."""

    model_config = ConfigDict(extra="allow")

    # This is the role, or several roles to stack.
    profile: Annotated[list[str], BeforeValidator(as_list)] = []
    goal: str | None = None
    # This is the harness.
    type: str | None = None
    model: str | None = None
    effort: Effort | None = None
    restart: Restart | None = None
    # Each of these three can keep the worker from being started.
    enabled: bool = True
    autostart: bool = True
    disabled: bool = False


class Agents(Section):
    """Holds the workers that a project declares."""

    persistent: dict[str, PersistentAgent] = {}


class Project(ProjectFile):
    """Holds the settings for workers in one folder, its subfolders and its linked worktrees."""

    # Whether the repository's roles may set everything that the user's roles may.
    trusted: bool = False
    agents: Agents = Field(default_factory=Agents)


class McpServer(Section):
    """Describes an MCP server that roles can use by name. It has either a command or a URL."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class Sandbox(Section):
    """Says what to do on a host that lacks a feature of the full sandbox."""

    fallback: Literal["none", "landlock"] = "none"
    max_landlock_abi: Annotated[int, Field(ge=0)] | None = None


class PackageSource(Section):
    """Names a private registry or git repository that workers may read, and says where its token comes from."""

    url: Annotated[str, AfterValidator(check_source_url)]
    # With neither of these, the login comes from `~/.netrc`, or for a repository from git's credential helper.
    token_variable: Variable | None = None
    token_command: str | None = None
    # The token is sent as this user's password, or as the whole value of this header. By default it is a bearer token
    # for a registry, and a password for a repository.
    username: Annotated[str, Field(pattern=r"^[^:\x00-\x1f]+$")] | None = None
    header: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9-]*$")] | None = None

    @model_validator(mode="after")
    def _check_choices(self) -> PackageSource:
        if self.token_variable and self.token_command:
            raise ValueError("expected tokenVariable or tokenCommand, and not both")
        if self.header and (self.username or not (self.token_variable or self.token_command)):
            raise ValueError("expected header only with tokenVariable or tokenCommand, and without username")
        return self


def _check_repository(source: PackageSource) -> PackageSource:
    if not re.fullmatch(r"https://[^/]+/[^/].*", source.url):
        raise ValueError("expected an HTTPS URL with a path, such as https://github.com/acme/lib or .../acme/*")
    return source


class Gateway(Section):
    """Says which credentials the gateway keeps out of sandboxes, and which further calls it admits."""

    # Whether a sandboxed worker gets placeholders instead of its keys.
    enabled: bool = True
    # Whether the same applies to subscription logins.
    subscriptions: bool = False
    # Each entry is METHOD and PATH, such as `POST /v1/embeddings`. A `*` matches within one segment.
    allow_calls: list[Annotated[str, AfterValidator(check_call)]] = []
    # Each entry is a header with which the user's own model proxy chooses its upstream, as "NAME: VALUE".
    allow_headers: list[Annotated[str, AfterValidator(check_header)]] = []
    # Whether to serve the registries for which the settings of the user's package managers have a login.
    find_registries: bool = True
    # Each entry may be a plain URL.
    registries: list[Annotated[PackageSource, BeforeValidator(as_source)]] = []
    repositories: list[Annotated[PackageSource, BeforeValidator(as_source), AfterValidator(_check_repository)]] = []


class DailyBudget(Section):
    """Limits what all the workers together may use between one local midnight and the next."""

    cost: Positive | None = None
    tokens: Count | None = None


class Price(Section):
    """Gives a model's prices, in US dollars for a million tokens. A cache price that is left out equals `input`."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Telemetry(Section):
    """Says where traces are sent. A caller's standard `OTEL_*` variables take precedence."""

    # False sends no traces, even if the variables ask for them.
    enabled: bool = True
    # The base URL of a collector that takes OTLP over HTTP, such as http://localhost:4318.
    endpoint: Annotated[str, AfterValidator(check_url)] | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str] = {}
    # Whether spans include messages, replies, and the input and output of tools.
    capture_content: bool = False


class Controllers(Section):
    """Limits the workers that spawn other workers."""

    max_depth: Count = 2
    max_workers: Count = 8


class ModelRule(Section):
    """Describes a rule that sends the models which match these patterns to one harness."""

    harness: str
    patterns: list[Annotated[str, AfterValidator(check_pattern)]]


class ModelRouting(Section):
    """Says how a model's name chooses the harness."""

    rules: list[ModelRule] = []
    strip_prefixes: dict[str, list[str]] = {}
    unmatched_harness: str | None = None


class Requirements(Section):
    """Says what a role needs of its harness."""

    requires_subagents: bool = False


class Capabilities(Section):
    """Describes the harnesses that meet each requirement."""

    requires_subagents: list[str] = []


class Fallback(Section):
    """Says what happens when a role runs on another harness than the one that it prefers."""

    preserve_role_instructions: bool = True


class Routing(Section):
    """Says how a harness and a launch profile are chosen when the caller names none."""

    preference: list[str] = []
    explicit_only: list[str] = []
    roles: dict[str, list[str]] = {}
    profile_preferences: dict[str, list[str]] = {}
    role_requirements: dict[str, Requirements] = {}
    capabilities: Capabilities = Field(default_factory=Capabilities)
    fallback: Fallback = Field(default_factory=Fallback)
    model_routing: ModelRouting = Field(default_factory=ModelRouting)

    model_config = ConfigDict(protected_namespaces=())


class BossRole(Section):
    """Describes the harness, model and effort of one member of a Boss run."""

    harness: str | None = None
    model: str | None = None
    effort: Effort | None = None


class Boss(Section):
    """Holds the settings for Boss runs."""

    roles: dict[Literal["manager", "worker", "scout", "adversary"], BossRole] = {}
    handle_prefix: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$")] = "boss"
    worktree_root: str | None = None
    resource_lease_minutes: Positive | None = None
    onboarding: Any = None


class NomadCluster(Section):
    """Describes a team's existing Nomad cluster. A key that is left out is taken from Nomad's standard variable."""

    address: Annotated[str, AfterValidator(check_url)] | None = None
    ca_cert: FullPath | None = None
    client_cert: FullPath | None = None
    client_key: FullPath | None = None
    token_file: FullPath | None = None
    namespace: str | None = None
    region: str | None = None
    tls_server_name: str | None = None
    # This selects an existing cluster when `address` is left to NOMAD_ADDR.
    from_environment: bool = False


class Hosts(Section):
    """Says how workers are placed on other hosts."""

    # Where a worker runs without `--host`: `home`, `auto` or a host's name.
    default: str = "home"
    # Where a landing's checks run: `home`, `auto` or a host's name.
    checks: str = "home"
    # A remote worker that may restart is ended once it has not heard from the home for this long, and can then move.
    watchdog_seconds: Annotated[Positive, Field(ge=3, le=86400)] = 60
    # The most that the home saves of a remote worker's conversation, and again of its artifacts.
    max_saved_megabytes: Positive = 256
    # The memory that a worker reserves on a host, unless its permission profile has a memory limit.
    reserve_memory: Annotated[Size, AfterValidator(check_fixed_size)] = None
    nomad: NomadCluster = Field(default_factory=NomadCluster)


class Config(Section):
    """Describes the config file of agent-fleet. docs/reference/configuration.md explains the keys."""

    default_harness: str = ""
    disabled_harnesses: list[str] = []
    default_models: dict[str, str] = {}
    default_efforts: dict[str, Effort] = {}
    default_profiles: dict[str, str] = {}
    profiles: dict[str, Profile] = {}
    roles: dict[str, Role] = {}
    # When `profiles` is a list, its items are added here.
    inline_roles: list[Annotated[dict[str, Any], AfterValidator(check_named)]] = []
    profile_dirs: list[FullPath] = []
    tiers: dict[Literal["flash", "pro", "max"], dict[str, str]] = {}
    mcp_servers: dict[str, McpServer] = {}
    # Whether a worker's model is offered agent-fleet's core tools and one general tool, or a tool for each command.
    worker_tools: Literal["core", "all"] = "core"
    shell_rc: str = ""
    permission_profiles: dict[str, Permissions] = {}
    projects: dict[FullPath, Project] = {}
    controllers: Controllers = Field(default_factory=Controllers)
    sandbox: Sandbox = Field(default_factory=Sandbox)
    gateway: Gateway = Field(default_factory=Gateway)
    hosts: Hosts = Field(default_factory=Hosts)
    limits: FleetLimits = Field(default_factory=FleetLimits)
    daily_budget: DailyBudget = Field(default_factory=DailyBudget)
    prices: dict[Annotated[str, AfterValidator(check_pattern)], Price] = {}
    telemetry: Telemetry = Field(default_factory=Telemetry)
    routing: Routing = Field(default_factory=Routing)
    stop_timeout_seconds: Annotated[Positive, Field(le=45)] = 5

    workers: dict[str, Declared] = {}
    max_workers: Count | None = None
    max_workers_per_harness: dict[str, Count] = {}
    queue_slots: Count = 2
    notify_command: str | list[str] | None = None
    notify_on: Literal["all", "attention"] = "all"
    hibernate_after_minutes: Positive | None = 10
    stall_after_minutes: Positive = 10
    idle_timeout_minutes: Positive = 60
    checkpoint_warning_minutes: Positive = 10
    checkpoint_retry_minutes: Positive = 5
    cleanup_grace_minutes: Positive = 15
    max_runtime: Duration = "12h"
    cleanup_timer_enabled: bool = True
    cleanup_timer_minutes: Positive = 15
    recent_stopped_worker_hours: Positive = 6
    stopped_worker_retention_days: Positive = 7
    dirty_stopped_worker_retention_days: Positive = 30
    orphan_runtime_retention_minutes: Positive = 60
    prune_stopped_workers_on_cleanup: bool = True
    prune_runtime_caches_on_stop: bool = True
    cleanup_on_shutdown: bool = False
    boss: Boss = Field(default_factory=Boss)
    lease_minutes: Positive | None = None
    heartbeat_seconds: Positive | None = None
    cleanup_expired_on_start: bool | None = None
