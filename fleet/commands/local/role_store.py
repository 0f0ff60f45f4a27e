"""Defines the `role` commands that add roles. They read no settings, so they have their own module and start sooner."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.roles import RoleFileResult, RoleInstallResult, RoleTemplatesResult
from fleet.services import role_store
from fleet.services.local_context import LocalContext

Force = Annotated[bool, Arg("Replace a role of yours that has that name.")]


@command("role templates", where="here", reads=True)
def templates(context: LocalContext) -> RoleTemplatesResult:
    """List the templates for `role create`, with the values that each takes."""
    return role_store.templates()


@command("role create", where="here", served="people")
def create(
    context: LocalContext,
    name: Annotated[str, Arg("The new role's name.")],
    *,
    template: Annotated[str, Arg("See `role templates`.", "TEMPLATE", short="-t")] = "plain",
    config: Annotated[
        list[str] | None, Arg("KEY=VALUE, a JSON object, or a JSON or YAML file.", "VALUES", short="-c")
    ] = None,
    force: Force = False,
) -> RoleFileResult:
    """Make a role of your own from a template."""
    return role_store.create(context, name, template=template, values=config or [], force=force)


@command("role install", where="here", served="people")
def install(
    context: LocalContext,
    source: Annotated[str, Arg("A built-in's name, a file, a folder or an https URL.")],
    *,
    force: Force = False,
) -> RoleInstallResult:
    """Check roles and copy them into your own store, and show the commands that they would run."""
    return role_store.install(context, source, force=force)
