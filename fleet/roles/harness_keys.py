"""Lists the keys of a role that only one harness understands."""

from __future__ import annotations

from fleet.roles.model import Role

# This key names a profile of an ACP agent's own.
AGENT_PROFILE_KEY = "hermesProfile"


def agent_profile(role: Role) -> str | None:
    """Return the named set of an ACP agent's own settings that a role chooses, or None."""
    return role.hermes_profile


def harness_specific_keys(role: Role) -> list[str]:
    """Return the keys that this role sets for one particular harness, spelt as in a role's file."""
    values = {
        "codexConfig": role.codex_config,
        "codexProfile": role.codex_profile,
        AGENT_PROFILE_KEY: agent_profile(role),
        "pi_extra_config_dirs": role.pi_extra_config_dirs,
    }
    return [key for key, value in values.items() if value]
