"""Lists the keys of a role that only one harness understands."""

from __future__ import annotations

from fleet.roles.model import Role


def harness_specific_keys(role: Role) -> list[str]:
    """Return the keys that this role sets for one particular harness, spelt as in a role's file."""
    values = {
        "codexConfig": role.codex_config,
        "codexProfile": role.codex_profile,
        "hermesProfile": role.hermes_profile,
        "pi_extra_config_dirs": role.pi_extra_config_dirs,
    }
    return [key for key, value in values.items() if value]
