"""Defines the `role` commands that add roles. They read no settings, so they have their own module and start sooner."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.roles import RoleFileResult, RoleInstallResult, RoleTemplatesResult
from fleet.services import role_store
from fleet.services.local_context import LocalContext

Force = Annotated[bool, Arg("Replace your existing role of the same name.")]


@command("role templates", where="here", reads=True)
def templates(context: LocalContext) -> RoleTemplatesResult:
    """List the templates for `role create`, with the values that each one takes."""
    return role_store.templates()


@command("role create", where="here", served="people")
def create(
    context: LocalContext,
    name: Annotated[str, Arg("The name of the new role.")],
    *,
    template: Annotated[
        str, Arg("Start from this template. `role templates` lists them.", "TEMPLATE", short="-t")
    ] = "plain",
    config: Annotated[
        list[str] | None,
        Arg(
            "Fill in the template with these values. Give KEY=VALUE, a JSON object, or the path of a JSON or YAML"
            " file.",
            "VALUES",
            short="-c",
        ),
    ] = None,
    force: Force = False,
) -> RoleFileResult:
    """Create a role of your own from a template."""
    return role_store.create(context, name, template=template, values=config or [], force=force)


@command("role install", where="here", served="people")
def install(
    context: LocalContext,
    source: Annotated[str, Arg("The name of a built-in role, or else a file, a folder or an https URL.")],
    *,
    force: Force = False,
) -> RoleInstallResult:
    """Check roles, install them as your own, and show the commands that they would run."""
    return role_store.install(context, source, force=force)
