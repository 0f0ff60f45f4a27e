"""Several roles as one. Pure: each is found through a function that is passed in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from fleet.errors import ErrorCode, FleetError
from fleet.roles import tools
from fleet.roles.model import MERGES, NOT_MERGED, Role

# All that a repository's role may set, unless the config trusts that repository.
_FOR_ANY_REPOSITORY = """name description prompt initial_prompt stop_nudge_text nudges stale_timeout_secs
    harness model provider effort tier tools disallowed_tools tool_rules tool_aliases permitted_actions
    allowed_lifecycle_operations banned_modes
    skills max_turns hooks stop_hook_delay completion reintegration_checks""".split()  # noqa: SIM905
# These only take rights away, so dropping them would widen the role.
_NARROWING = {
    "permission_mode": ["read-only"],
    "permission_profile": ["review-readonly", "review-offline"],
    "scope": ["worker"],
}


class Composed(NamedTuple):
    role: Role
    # Dependencies first.
    parts: list[Role]
    # By field: the names of those that set it.
    set_by: dict[str, list[str]]


def compose(names: Sequence[str], find: Callable[[str], Role]) -> Composed:
    parts: dict[str, Role] = {}
    mixins: dict[str, Role] = {}

    def expand(name: str, path: list[Role], into: dict[str, Role]) -> None:
        role = find(name)
        if (names := [each.name for each in path]) and role.source in (each.source for each in path):
            raise FleetError(
                ErrorCode.BAD_ROLE, f"the roles form a cycle: {' -> '.join([*names, role.name])}", "take one out"
            )
        if role.source in into:
            return
        # Or a repository could borrow the rights of one of the user's roles.
        role = _limited(role) if any(each.untrusted for each in (*path, role)) else role
        for other in role.composes:
            expand(other, [*path, role], into)
        for other in role.hook_mixins:
            expand(other, [*path, role], mixins)
        into[role.source] = role

    for name in names:
        expand(name, [], parts)
    only_hooks = [Role(name=each.name, hooks=each.hooks) for source, each in mixins.items() if source not in parts]
    return _merged([*only_hooks, *parts.values()])


def _merged(parts: list[Role]) -> Composed:
    fields: dict[str, Any] = {}
    set_by: dict[str, list[Role]] = {}
    has_headings = sum(bool(part.prompt) for part in parts) > 1
    for part in parts:
        for field, value in _given(part).items():
            value = f"# {part.name}\n\n{value}" if field == "prompt" and has_headings else value
            if MERGES.get(field) == "must agree" and fields.get(field, value) != value:
                other = set_by[field][-1]
                problem = f"{to_camel(field)} is {fields[field]} in {other.source}, and {value} in {part.source}"
                raise FleetError(
                    ErrorCode.BAD_ROLE, f"the roles disagree: {problem}", "make them agree, or leave one out"
                )
            fields[field] = _combined(field, fields[field], value) if field in fields else value
            set_by.setdefault(field, []).append(part)
    last = parts[-1]
    for notes in ("warnings", "faults"):
        fields[notes] = [
            f"{part.name}: {text}" if len(parts) > 1 else text for part in parts for text in getattr(part, notes)
        ]
    role = last.model_copy(update={**fields, "composes": [], "hook_mixins": []})
    return Composed(role, parts, {field: [part.name for part in setters] for field, setters in set_by.items()})


def _combined(field: str, earlier: Any, later: Any) -> Any:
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
    return {name: value for name, value in role if name not in NOT_MERGED and value != Role.model_fields[name].default}


def _limited(role: Role) -> Role:
    beyond = [
        n for n, value in _given(role).items() if n not in _FOR_ANY_REPOSITORY and value not in _NARROWING.get(n, [])
    ]
    told = f"a repository's role may not set {', '.join(map(to_camel, beyond))}, unless projects.PATH.trusted is true"
    dropped = {name: Role.model_fields[name].default for name in beyond}
    return role.model_copy(update={**dropped, "warnings": [*role.warnings, *([told] if beyond else [])]})
