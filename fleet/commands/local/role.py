"""Defines the `role` commands that read roles. None of them needs a daemon, or runs any of a role's commands."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.roles import RoleComposeResult, RoleFileResult, RoleListResult, RoleShowResult, RoleValidationResult
from fleet.services import roles
from fleet.services.local_context import CallerContext, LocalContext
from fleet.services.roles import RoleService


@command("role list", where="either", scope="controller", served="default", reads=True)
def list_roles(caller: CallerContext) -> RoleListResult:
    """List the roles that a worker can have."""
    return roles.list_roles(caller)


@command("role show", where="here", reads=True)
def show(
    context: LocalContext, name: Annotated[str, Arg("The name of a role, or the path of its file.", "NAME")]
) -> RoleShowResult:
    """Show a role as a worker would get it, and which parts each harness can enforce."""
    return RoleService(context).show(name)


@command("role validate", where="here", reads=True)
def validate(
    context: LocalContext,
    names: Annotated[
        list[str] | None,
        Arg("The roles to check, as names, files or folders. By default, every role is checked.", "NAME"),
    ] = None,
    *,
    strict: Annotated[bool, Arg("Also fail if a role has an unknown key or value.")] = False,
) -> RoleValidationResult:
    """Check roles for mistakes.

    The exit status is 1 if a role is broken.
    """
    return RoleService(context).validate(names, strict=strict)


@command("role compose", where="here", reads=True)
def compose(
    context: LocalContext,
    names: Annotated[list[str], Arg("The roles to combine, in order.", "NAME")],
    *,
    dry_run: Annotated[bool, Arg("This flag has no effect, because the command never changes anything.")] = False,
    show_prompt: Annotated[bool, Arg("Also show the whole prompt.")] = False,
    summary_only: Annotated[bool, Arg("Show only the summary, without the individual fields.")] = False,
) -> RoleComposeResult:
    """Show the result of combining roles, with the role and the rule that set each field."""
    return RoleService(context).compose(names, show_prompt=show_prompt, summary_only=summary_only)


@command("role remove", where="here", served="people", destroys=True)
def remove(
    context: LocalContext, name: Annotated[str, Arg("The name of a role that you have installed or created.")]
) -> RoleFileResult:
    """Delete a role that you have installed or created.

    Workers that already have the role keep it.
    """
    return RoleService(context).remove(name)
