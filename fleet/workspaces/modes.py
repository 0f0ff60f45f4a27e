"""Which way a worker's work lands. Pure."""

from __future__ import annotations

from fleet.config.keys import MODES, Integration, split_mode
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.roles.landing import rules
from fleet.roles.model import Role

# These move nothing of the user's, so anyone may choose them.
_HARMLESS = ("artifact_only", "none")


def choose(asked: str | None, summary: str | None, role: Role, project: Integration, *, is_sandboxed: bool) -> str:
    """A caller in a sandbox has only the choices that the user's role or config gives."""
    given = rules(role).reintegration
    default = given.mode or project.default_intent or "artifact_only"
    mode, is_recorded = split_mode(asked or default)
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    listed = given.allowed_modes or ([default, *_HARMLESS] if is_sandboxed else list(MODES))
    forms = [
        split_mode(each) for each in (listed if asked or given.mode or project.default_intent else [*listed, default])
    ]
    banned = [split_mode(each)[0] for each in role.banned_modes]
    if mode in banned or not (recorded := [needs for name, needs in forms if name == mode]):
        others = [name for name in dict(forms) if name not in banned]
        hint = f"choose from: {', '.join(others)}" if others else "change the role"
        raise FleetError(ErrorCode.FORBIDDEN, f"the mode {mode} is not allowed for this worker", hint)
    if (is_recorded or all(recorded) or split_mode(default) == (mode, True)) and not (summary or "").strip():
        raise FleetError(
            ErrorCode.USAGE, f"{mode},recorded needs a written summary of the work", "give it with --summary"
        )
    return mode
