"""Merges several roles into one. This reads no file: the caller passes in the function that finds each role."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from fleet.errors import ErrorCode, FleetError
from fleet.roles import keys, lookalikes, tools
from fleet.roles.model import MERGES, NOT_MERGED, Role

# These are the only fields that a repository's role may set, unless the config trusts that repository.
_FOR_ANY_REPOSITORY = """name description prompt initial_prompt stop_nudge_text nudges stale_timeout_secs
    harness model provider effort tier tools disallowed_tools tool_rules tool_aliases permitted_actions
    allowed_lifecycle_operations banned_modes named_commands
    skills max_turns escalates hooks stop_hook_delay completion reintegration_checks""".split()  # noqa: SIM905
# An untrusted role may also set these values, since they only take rights away.
_NARROWING = {
    "permission_mode": ["read-only"],
    "permission_profile": ["review-readonly", "review-offline"],
    "scope": ["worker"],
}
# These values of `permission_profile` and `permission_mode` take no right away.
_NOT_NARROWING = ("builder-restricted", "trusted", "write")


class Composed(NamedTuple):
    """Describes a merged role, and the roles that it was made from."""

    role: Role
    # Each role comes after those that it composes.
    parts: list[Role]
    # For each field, the names of the roles that set it.
    set_by: dict[str, list[str]]


def compose(names: Sequence[str], find: Callable[[str], Role]) -> Composed:
    """Merge these roles in order, each after the roles that it composes. No role is taken twice."""
    composed = _merged(_expanded(names, find))
    for part in composed.parts:
        _check_parents(part, composed, find)
    return composed


def _expanded(names: Sequence[str], find: Callable[[str], Role]) -> list[Role]:
    """Return the roles to merge, in order: the hooks of each mixin, and then each role after its dependencies."""
    parts: dict[str, Role] = {}
    mixins: dict[str, Role] = {}

    def expand(name: str, path: list[Role], into: dict[str, Role]) -> None:
        role = find(name)
        if any(role.source == each.source for each in path):
            cycle = " -> ".join(each.name for each in (*path, role))
            raise FleetError(
                ErrorCode.BAD_ROLE, f"the roles form a cycle: {cycle}", "remove one of these roles from `composes`"
            )
        if role.source in into:
            return
        # The roles that it composes are limited too, or a repository could borrow the rights of the user's roles.
        if any(each.untrusted for each in (*path, role)):
            role = _limited(role, by_agent_file=any(each.is_agent_file for each in (*path, role)))
        for other in role.composes:
            expand(other, [*path, role], into)
        for other in role.hook_mixins:
            expand(other, [*path, role], mixins)
        into[role.source] = role

    for name in names:
        expand(name, [], parts)
    only_hooks = [Role(name=each.name, hooks=each.hooks) for source, each in mixins.items() if source not in parts]
    return [*only_hooks, *parts.values()]


def _check_parents(part: Role, composed: Composed, find: Callable[[str], Role]) -> None:
    """Refuse a role that uses a key such as `extends`, if it would silently lack the named role's restrictions.

    The key is not treated as `composes`, because a guess must never give a role the other role's rights.
    """
    for key, value in part.unknown.items():
        if not lookalikes.names_a_parent(key):
            continue
        for name in re.findall(r"[\w.-]+", str(value)):
            try:
                parent = _merged(_expanded([name], find)).role
            except FleetError:
                # The value may not be a role's name in another product. The unknown key already gets a warning.
                continue
            is_composed = any(each.source == parent.source for each in composed.parts)
            if not is_composed and _lacks_restrictions(composed.role, parent):
                problem = f"`{key}` has no effect, so the role would lack the restrictions of {name}"
                raise FleetError(ErrorCode.BAD_ROLE, f"{part.source}: {problem}", f"write `composes: [{name}]` instead")


def _lacks_restrictions(role: Role, parent: Role) -> bool:
    """Say whether the parent has a restriction for which the role has no value of its own."""
    own = {field for field, value in _given(role).items() if value not in _NOT_NARROWING}
    missing = (field for field in _given(parent) if field in keys.RESTRICTIONS and field not in own)
    return any(getattr(parent, field) not in _NOT_NARROWING for field in missing)


def _merged(parts: list[Role]) -> Composed:
    """Merge the roles field by field, by the rules in `MERGES`."""
    fields: dict[str, Any] = {}
    set_by: dict[str, list[Role]] = {}
    has_headings = sum(bool(part.prompt) for part in parts) > 1
    for part in parts:
        for field, value in _given(part).items():
            value = f"# {part.name}\n\n{value}" if field == "prompt" and has_headings else value
            if MERGES.get(field) == "must agree" and fields.get(field, value) != value:
                other = set_by[field][-1]
                problem = f"{to_camel(field)} is {fields[field]} in {other.source}, and {value} in {part.source}"
                hint = "give the key the same value in both roles, or remove it from one"
                raise FleetError(ErrorCode.BAD_ROLE, f"the roles disagree: {problem}", hint)
            fields[field] = _combined(field, fields[field], value) if field in fields else value
            set_by.setdefault(field, []).append(part)
    for notes in ("warnings", "faults"):
        fields[notes] = [
            f"{part.name}: {text}" if len(parts) > 1 else text for part in parts for text in getattr(part, notes)
        ]
    role = parts[-1].model_copy(update={**fields, "composes": [], "hook_mixins": []})
    return Composed(role, parts, {field: [part.name for part in setters] for field, setters in set_by.items()})


def _combined(field: str, earlier: Any, later: Any) -> Any:
    """Return the value of a field that two roles set."""
    match MERGES.get(field):
        case "intersection":
            return tools.both(earlier, later)
        case "joined" if field == "args":  # A flag may rightly come twice, each time with its own value.
            return earlier if later == earlier[-len(later) :] else [*earlier, *later]
        case "joined":
            return [*earlier, *(item for item in later if item not in earlier)]
        case "later key wins":
            return earlier | later
        case "joined by phase":
            return {phase: [*earlier.get(phase, []), *later.get(phase, [])] for phase in earlier | later}
        case "joined text":
            return f"{earlier}\n\n{later}"
    return later


def _given(role: Role) -> dict[str, Any]:
    """Return the fields that take part in a merge, and that the role has changed from their defaults."""
    return {name: value for name, value in role if name not in NOT_MERGED and value != Role.model_fields[name].default}


def _limited(role: Role, *, by_agent_file: bool) -> Role:
    """Return the role without the fields that an untrusted repository may not set, and with a warning about them."""
    forbidden = [
        name
        for name, value in _given(role).items()
        if name not in _FOR_ANY_REPOSITORY and value not in _NARROWING.get(name, [])
    ]
    if not forbidden:
        return role
    defaults = {name: Role.model_fields[name].default for name in forbidden}
    # A permission mode that is not read-only changes nothing, and most of Codex's agent files have one.
    listed = ", ".join(to_camel(name) for name in forbidden if name != "permission_mode")
    if not listed:
        return role.model_copy(update=defaults)
    if by_agent_file:
        warning = f"a repository's agent file may not set {listed}, unless you copy it with `agent_fleet role install`"
    else:
        warning = f"a repository's role may not set {listed}, unless projects.PATH.trusted is true"
    return role.model_copy(update={**defaults, "warnings": [*role.warnings, warning]})
