"""Finds the role that a spawn names, says which other files have that name, and refuses a likely typo."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.roles.library import Found, Library, split_place
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions, role_name

# These fields describe a role's file. Two roles that differ only in them are copies of one role.
_ABOUT_THE_FILE = {"source", "dialect", "untrusted", "is_agent_file"}
_MOST_NOTES = 5


class RoleChoice(NamedTuple):
    """Holds the role of a spawn."""

    role: Role
    # The warnings about other files that the name might have meant. They name paths that a sandbox hides.
    notes: list[str]


def find_role(options: SpawnOptions, library: Library) -> RoleChoice:
    """Return the role of a spawn. A single name that no file defines gives an empty role, unless it is a typo."""
    name = role_name(options.role)
    if options.kept_role or name is None:
        return RoleChoice((options.kept_role or Role()).model_copy(update={"warnings": []}), [])
    names = name.split(",")
    try:
        return _compose(names, library)
    except FleetError as error:
        is_plain = len(names) == 1 and "/" not in name and not split_place(name)[0]
        if error.code != ErrorCode.UNKNOWN_ROLE or not is_plain or library.find(name):
            raise
    notes = [
        f"{folder} is a link out of the repository, and is not read; to use its roles, add it to profileDirs"
        for folder in library.folders_not_read()
    ]
    known = library.names()
    if name in known:
        return RoleChoice(Role(name=name, source=f"roles.{name}"), notes)
    if ":" in name and any(library.all_named(name.rpartition(":")[2])):
        raise library.unknown_role(name, name.rpartition(":")[2])
    # A typo in `reviewer` would otherwise give a worker that was meant to be read-only the right to write.
    if near := sorted(other for other in known if _differ_by_one_typo(name, other)):
        hint = f"did you mean {' or '.join(near)}? To make it a role of its own: agent_fleet role create {name}"
        raise FleetError(ErrorCode.UNKNOWN_ROLE, f"cannot find role {options.role!r}", hint)
    warning = "no file defines it, so it has no prompt and no limits"
    return RoleChoice(Role(name=name, source=f"roles.{name}", warnings=[warning]), notes)


def _compose(names: list[str], library: Library) -> RoleChoice:
    """Merge the named roles into one, with a warning for each other role file that has one of their names."""
    composed = library.compose(names)
    borrowed = (name for part in composed.parts for name in (*part.composes, *part.hook_mixins))
    doubtful = dict.fromkeys([*names, *(name for name in borrowed if library.get(name).untrusted)])
    notes = [note for name in doubtful if not split_place(name)[0] for note in _notes_on(name, library)]
    return RoleChoice(composed.role, notes[:_MOST_NOTES])


def _notes_on(name: str, library: Library) -> Iterator[str]:
    """Yield a warning for each role file that has this name but is not the one that will be used."""
    chosen = library.find(name)
    if chosen and chosen.is_agent_file and name in library.config.roles:
        yield f"role {name} is the repository's {chosen.source}, with the config's roles.{name} applied over it"
    if chosen is None:
        winner = f"the config's roles.{name}"
    else:
        winner = "the built-in role" if chosen.origin == "built-in" else chosen.source
    seen = [chosen] if chosen else []
    for other in library.all_named(name):
        if other.origin == "built-in" or any(_is_same_role(other, each) for each in seen):
            continue
        seen.append(other)
        selector = library.selector(other)
        way = f"pass --role {shlex.quote(selector)}" if selector else "give it another name"
        yield f"role {name} is {winner}, which hides {other.source}; to use that one, {way}"


def _is_same_role(one: Found, other: Found) -> bool:
    if isinstance(one.role, Role) and isinstance(other.role, Role):
        return all(value == getattr(other.role, field) for field, value in one.role if field not in _ABOUT_THE_FILE)
    return one.source == other.source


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
