"""Defines the `role` commands that read roles. None of them needs a daemon, or runs anything that a role says."""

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
    context: LocalContext, name: Annotated[str, Arg("A role's name, or the path of its file.", "NAME")]
) -> RoleShowResult:
    """Show a role as a worker would get it, and what of it holds on which harness."""
    return RoleService(context).show(name)


@command("role validate", where="here", reads=True)
def validate(
    context: LocalContext,
    names: Annotated[list[str] | None, Arg("Names, files or folders. By default, every role.", "NAME")] = None,
    *,
    strict: Annotated[bool, Arg("Also fail on an unknown key or value.")] = False,
) -> RoleValidationResult:
    """Check roles. The exit status is 1 if one is broken."""
    return RoleService(context).validate(names, strict=strict)


@command("role compose", where="here", reads=True)
def compose(
    context: LocalContext,
    names: Annotated[list[str], Arg("The roles to stack, in order.", "NAME")],
    *,
    dry_run: Annotated[bool, Arg("Accepted for clarity: this never changes anything.")] = False,
    show_prompt: Annotated[bool, Arg("Include the whole prompt.")] = False,
    summary_only: Annotated[bool, Arg("Leave the fields out.")] = False,
) -> RoleComposeResult:
    """Show what a stack of roles comes to: each field, who set it, and by which rule."""
    return RoleService(context).compose(names, show_prompt=show_prompt, summary_only=summary_only)


@command("role remove", where="here", served="people", destroys=True)
def remove(context: LocalContext, name: Annotated[str, Arg("A role in your own store.")]) -> RoleFileResult:
    """Delete a role from your own store. Workers that have it keep it."""
    return RoleService(context).remove(name)
