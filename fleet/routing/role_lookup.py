"""Finds the role that a spawn names, and refuses a name that looks like a typo."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.roles.library import Library
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions, role_name


def find_role(options: SpawnOptions, library: Library) -> Role:
    """Return the role of a spawn. A single name that no file defines gives an empty role, unless it is a typo."""
    name = role_name(options.role)
    if options.kept_role or name is None:
        return (options.kept_role or Role()).model_copy(update={"warnings": []})
    names = name.split(",")
    try:
        return library.compose(names).role
    except FleetError as error:
        if error.code != ErrorCode.UNKNOWN_ROLE or len(names) > 1 or library.find(name) or "/" in name:
            raise
    known = library.names()
    if name in known:
        return Role(name=name, source=f"roles.{name}", warnings=[])
    # A typo in `reviewer` would otherwise give a worker that was meant to be read-only the right to write.
    if near := sorted(other for other in known if _differ_by_one_typo(name, other)):
        hint = f"did you mean {' or '.join(near)}? To make it a role of its own: agent_fleet role create {name}"
        raise FleetError(ErrorCode.UNKNOWN_ROLE, f"cannot find role {options.role!r}", hint)
    return Role(name=name, source=f"roles.{name}", warnings=["no file defines it, so it has no prompt and no limits"])


def _differ_by_one_typo(typed: str, meant: str) -> bool:
    """Return whether two names differ by one added, dropped or changed character, or by two swapped neighbours."""
    while typed and meant and typed[0] == meant[0]:
        typed, meant = typed[1:], meant[1:]
    if not typed or not meant:
        return len(typed + meant) == 1
    was_added = typed[1:] == meant
    was_dropped = typed == meant[1:]
    was_changed = typed[1:] == meant[1:]
    were_swapped = typed[:2][::-1] + typed[2:] == meant
    return was_added or was_dropped or was_changed or were_swapped
