"""Defines the keys that all role dialects share, and the field that each sets.

Case, dashes and underscores do not matter.
"""

from __future__ import annotations

import difflib
import functools
import re

# The other names of fields. None marks a key that is known, and has no effect.
_RENAMED: dict[str, str | None] = {
    **dict.fromkeys(["allowed_tools", "toolsets"], "tools"),
    **dict.fromkeys(["denied_tools", "exclude_tools", "blocked_tools", "forbidden_tools"], "disallowed_tools"),
    **dict.fromkeys(["instructions", "developer_instructions", "system_prompt"], "prompt"),
    **dict.fromkeys(["thinking", "model_reasoning_effort", "reasoning_effort"], "effort"),
    "environment": "env",
    "permissions": "permission",
    "sandbox_mode": "permission_mode",
    "model_provider": "provider",
    "steps": "max_turns",
    "max_steps": "max_turns",
    **dict.fromkeys(
        """composes_well_with agent_types voice background_image color warmup_cache_injection lifecycle comms
        message_subscriptions override_pi_agent_dir emoji vibe version author category tags mode temperature type role
        """.split()  # noqa: SIM905
    ),
}
FIELDS = """name description prompt composes harness profile model provider effort tier permission_profile
    permission_mode memory persistent restart restart_backoff_secs authorization scope tools disallowed_tools permission
    permitted_actions allowed_lifecycle_operations banned_modes skills mcp_servers args hook_mixins pi_extra_config_dirs
    env git_remotes nudges codex_config shell_rc hooks initial_prompt stop_nudge_text stop_hook_delay stale_timeout_secs
    completion reintegration reintegration_checks include_caco_instructions native_agent codex_profile hermes_profile
    max_turns watchdog escalates""".split()  # noqa: SIM905
# A role that lost one of these fields would have more rights.
RESTRICTIONS = {
    *("tools", "disallowed_tools", "permission", "permission_profile", "permission_mode", "permitted_actions"),
    *("allowed_lifecycle_operations", "banned_modes", "hooks", "composes"),
    *("completion", "reintegration", "reintegration_checks"),
}


def normal(key: str) -> str:
    """Return a key in lower case, without dashes or underscores."""
    return re.sub("[-_]", "", key).lower()


_FIELD_BY_KEY = {normal(field): field for field in FIELDS} | {normal(key): field for key, field in _RENAMED.items()}
_RESTRICTING_KEYS = frozenset(key for key, field in _FIELD_BY_KEY.items() if field in RESTRICTIONS)


def field_of(key: str) -> str | None:
    """Return the field that a key sets, or None if the key is unknown or has no effect."""
    return _FIELD_BY_KEY.get(normal(key))


@functools.lru_cache(1024)
def misspelt(key: str, candidates: frozenset[str]) -> str | None:
    """Return the candidate that an unknown key was probably meant to be."""
    if normal(key) in _FIELD_BY_KEY:
        return None
    return next(iter(difflib.get_close_matches(normal(key)[:50], candidates, 1, 0.8)), None)


def misspelt_restriction(key: str) -> str | None:
    """Return the field that an unknown key was probably meant to set, if that field is a restriction."""
    meant = misspelt(key, _RESTRICTING_KEYS)
    return _FIELD_BY_KEY[meant] if meant else None


def is_known(key: str) -> bool:
    """Say whether a dialect has this key, or it is a misspelt restriction."""
    return normal(key) in _FIELD_BY_KEY or misspelt_restriction(key) is not None


def is_restriction(key: str) -> bool:
    """Say whether a key, which may be misspelt, sets a field that takes rights away."""
    return (field_of(key) or misspelt_restriction(key)) in RESTRICTIONS
