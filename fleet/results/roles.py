"""Defines the results of the `role` commands."""

from __future__ import annotations

from typing import Any

from fleet.results.base import Result
from fleet.roles.model import McpServer, Role


class RoleListing(Result):
    """Shows a role in a list. A broken role has an `error`, and any other has a `description`."""

    name: str
    source: str
    origin: str
    # The sources of the later roles of the same name, which this role hides.
    shadows: list[str]
    description: str = ""
    error: str = ""
    broken: bool


class RoleListResult(Result):
    """Lists the roles that a worker can have."""

    roles: list[RoleListing]


class RoleView(Role):
    """Shows a role's fields, with its secrets hidden."""

    # For each harness, this says which of the role's needs that harness enforces.
    holds: dict[str, dict[str, bool]]


class RoleShowResult(Result):
    """Shows one role as a worker would get it."""

    role: RoleView


class RoleValidation(Result):
    """Says what is wrong with one role, if anything."""

    name: str
    error: str | None
    warnings: list[str]


class RoleValidationResult(Result):
    """Lists the roles that were checked."""

    valid: bool
    roles: list[RoleValidation]


class ComposedField(Result):
    """Shows one field of a stack of roles, the roles that set it, and the rule that merged their values."""

    field: str
    # Its type is that of the role's field.
    value: Any
    set_by: list[str]
    rule: str


class RoleComposeResult(Result):
    """Shows the result of combining roles. In `order`, each role follows its dependencies."""

    order: list[str]
    fields: list[ComposedField]
    prompt: str | None
    warnings: list[str]


class TemplateView(Result):
    """Shows a template for a role."""

    name: str
    description: str
    # The default of each value that the template takes, or None for a value that must be given.
    values: dict[str, str | None]


class RoleTemplatesResult(Result):
    """Lists the templates for `role create`."""

    templates: list[TemplateView]


class RoleFileResult(Result):
    """Names the file of a role that was created or removed."""

    path: str


class HookView(Result):
    """Shows a command that a role runs at one phase."""

    command: str
    timeout: int | float
    tools: list[str]


class InstalledRole(Result):
    """Shows the fields of an installed role that run commands or give rights, so that the user can review them."""

    path: str
    name: str
    hooks: dict[str, list[HookView]]
    mcp_servers: dict[str, McpServer | None]
    shell_rc: str
    args: list[str]
    permission_profile: str | None
    scope: str | None
    # The known keys of the role's file that have no effect in agent-fleet. Each unknown key has a warning instead.
    without_effect: list[str]
    warnings: list[str]


class RoleInstallResult(Result):
    """Lists the roles that were copied into the user's store."""

    installed: list[InstalledRole]
