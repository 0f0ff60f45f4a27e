"""Defines the one model of a role, and in `MERGES` how the values of two roles combine.

docs/reference/roles.md explains each field.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel, to_snake

from fleet.config.fields import Count, Effort, Positive, Variable
from fleet.config.keys import Restart
from fleet.model.launch import Nudge

PHASES = """on_start before_tool after_tool post_tool_use on_notification on_stop on_session_end before_complete
    before_reintegration on_merge_commit on_complete on_failure""".split()  # noqa: SIM905
TOOL_PHASES = ("before_tool", "after_tool", "post_tool_use")

Merge = Literal["last wins", "must agree", "intersection", "joined", "later key wins", "joined by phase", "joined text"]
_MERGES: dict[Merge, str] = {
    "must agree": "permission_profile permission_mode memory persistent restart scope",
    "intersection": "tools permitted_actions allowed_lifecycle_operations",
    "joined": "disallowed_tools banned_modes tool_rules skills args pi_extra_config_dirs tool_aliases named_commands",
    "later key wins": "env git_remotes nudges codex_config mcp_servers reintegration reintegration_checks",
    "joined by phase": "hooks",
    "joined text": "prompt shell_rc",
}
MERGES = {field: rule for rule, fields in _MERGES.items() for field in fields.split()}

Keys = Annotated[dict[str, Any], AfterValidator(lambda given: {to_snake(key): given[key] for key in given})]


class _Model(BaseModel):
    """Serves as the base of a role and its parts. A field is accepted by its own name and in camel case."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True, defer_build=True
    )


class Hook(_Model):
    """Describes a command that runs in the sandbox at one phase of a worker's life."""

    command: str
    timeout: Annotated[Positive, Field(le=3600)] = 60
    # The tools whose calls trigger it, by the exact names that a matcher uses. If this is empty, every call does.
    tools: list[str] = []


class ToolRule(_Model):
    """Allows or denies the calls whose tool, and command or path, match. In a list, the last match decides."""

    tool: str
    given: str = "*"
    allow: bool


class McpServer(_Model):
    """Describes an MCP server, which is either started with a command or reached at a URL."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class Role(_Model):
    """Holds a worker's prompt, preferences and restrictions, from one role file or from several merged roles."""

    name: str = ""
    description: str = ""
    prompt: str = ""
    composes: list[str] = []
    hook_mixins: list[str] = []

    harness: str | None = None
    profile: str | None = None
    model: str | None = None
    provider: str | None = None
    effort: Effort | None = None
    tier: Literal["flash", "pro", "max"] | None = None
    # With False, the worker is not invited to escalate, and a reply that asks to is an ordinary reply.
    escalates: bool | None = None

    permission_profile: str | None = None
    permission_mode: str | None = None
    scope: Literal["worker", "project_controller", "cluster_controller"] | None = None
    memory: Literal["project", "global"] | None = None
    persistent: bool | None = None
    restart: Restart | None = None
    restart_backoff_secs: Positive | None = None
    max_turns: Count | None = None

    # None is unrestricted, and empty allows nothing.
    tools: list[str] | None = None
    disallowed_tools: list[str] = []
    # A call must pass each of these lists.
    tool_rules: list[list[ToolRule]] = []
    # The other products' names for our tools that the role's prompt may use.
    tool_aliases: list[str] = []
    # The agent-fleet commands that the role's lists of tools and actions name one by one.
    named_commands: list[str] = []
    permitted_actions: list[str] | None = None
    allowed_lifecycle_operations: list[str] | None = None
    banned_modes: list[str] = []

    skills: list[str] | None = None
    # None stands for the config's server of that name.
    mcp_servers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], McpServer | None] = {}
    args: list[str] = []
    env: dict[Variable, str] = {}
    shell_rc: str = ""
    hooks: dict[str, list[Hook]] = {}
    nudges: dict[str, Nudge] = {}
    initial_prompt: str | None = None
    stop_nudge_text: str | None = None
    stop_hook_delay: Annotated[Positive, Field(le=30)] | None = None
    stale_timeout_secs: Positive | None = None
    include_caco_instructions: bool | None = None

    git_remotes: dict[str, str] = {}
    completion: Any = None
    # roles/landing.py reads these, once they are merged.
    reintegration: Keys = {}
    reintegration_checks: Keys = {}

    # Each of these comes from one dialect, and only that harness's driver reads it.
    native_agent: str | None = None
    codex_profile: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    codex_config: dict[str, Any] = {}
    hermes_profile: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    pi_extra_config_dirs: list[str] = []

    # These describe the role's file, and are not merged.
    dialect: str = "agent-fleet"
    source: str = ""
    warnings: list[str] = []
    # The warnings that make `role validate --strict` fail.
    faults: list[str] = []
    unknown: dict[str, Any] = {}
    without_effect: list[str] = []
    # Whether the role comes from a repository that the config doesn't trust.
    untrusted: bool = False
    # Whether the role is a repository's agent file for another tool. No config makes such a file trusted.
    is_agent_file: bool = False

    @property
    def has_tool_hooks(self) -> bool:
        """Say whether each tool call must pass through the role's rules or hooks."""
        return bool(self.tool_rules) or any(self.hooks.get(phase) for phase in TOOL_PHASES)


NOT_MERGED = {
    "composes",
    "hook_mixins",
    "dialect",
    "source",
    "warnings",
    "faults",
    "unknown",
    "without_effect",
    "untrusted",
    "is_agent_file",
}
