"""Chooses the mode in which a worker's work lands."""

from __future__ import annotations

from fleet.config.fields import HARMLESS_MODES, MODES, split_mode
from fleet.config.keys import Integration
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.roles.landing import rules
from fleet.roles.model import Role


def choose(
    asked: str | None,
    summary: str | None,
    role: Role,
    project: Integration,
    *,
    is_sandboxed: bool,
    is_for_job: bool = False,
) -> str:
    """Return the mode that was asked for, or else the default, and refuse one that is not allowed.

    A caller in a sandbox has only the choices that the user's role or config gives. A job needs no summary,
    since it has no caller who could write one.
    """
    role_rules = rules(role).reintegration
    configured = role_rules.mode or project.default_intent
    default = configured or "artifact_only"
    mode, is_recorded = split_mode(asked or default)
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    listed = role_rules.allowed_modes or ([default, *HARMLESS_MODES] if is_sandboxed else list(MODES))
    if not (asked or configured):
        listed = [*listed, default]
    allowed = [split_mode(each) for each in listed]
    banned = [split_mode(each)[0] for each in role.banned_modes]
    # A mode may be listed twice: with `,recorded`, and without.
    recorded_flags = [flag for name, flag in allowed if name == mode]
    if mode in banned or not recorded_flags:
        others = [name for name in dict(allowed) if name not in banned]
        hint = f"choose from: {', '.join(others)}" if others else "change the role"
        raise FleetError(ErrorCode.FORBIDDEN, f"the mode {mode} is not allowed for this worker", hint)
    needs_summary = is_recorded or all(recorded_flags) or split_mode(default) == (mode, True)
    if needs_summary and not is_for_job and not (summary or "").strip():
        problem = f"{mode},recorded needs a written summary of the work"
        raise FleetError(ErrorCode.USAGE, problem, "give it with --summary")
    return mode
