"""The keys of each dialect, and the field that each stands for. Case, dashes and underscores don't matter."""

from __future__ import annotations

import difflib
import functools
import re

# In every dialect. A field's own name needs no row, and None is a key that is known and has no effect.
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
        """composes_well_with agent_types voice background_image color warmup_cache_injection watchdog lifecycle comms
        message_subscriptions override_pi_agent_dir emoji vibe version author category tags mode temperature type role
        """.split()  # noqa: SIM905
    ),
}
# What differs.
DIALECTS: dict[str, dict[str, str]] = {
    "agent-fleet": {},
    "cacophony": {"type": "harness"},
    "cao": {"provider": "harness", "role": "cao_role"},
    "claude": {},
    "codex": {},
    "hermes": {},
    "opencode": {},
    "pi": {},
}
FIELDS = """name description prompt composes harness profile model provider effort tier permission_profile
    permission_mode
    memory persistent restart restart_backoff_secs authorization scope tools disallowed_tools permission
    permitted_actions allowed_lifecycle_operations banned_modes skills mcp_servers args hook_mixins pi_extra_config_dirs
    env git_remotes nudges codex_config shell_rc hooks initial_prompt stop_nudge_text stop_hook_delay stale_timeout_secs
    completion reintegration reintegration_checks include_caco_instructions native_agent codex_profile hermes_profile
    max_turns""".split()  # noqa: SIM905
RESTRICTIONS = {
    *("tools", "disallowed_tools", "permission", "permission_profile", "permission_mode", "permitted_actions"),
    *("allowed_lifecycle_operations", "banned_modes", "hooks", "composes"),
    *("completion", "reintegration", "reintegration_checks"),
}


def normal(key: str) -> str:
    return re.sub("[-_]", "", key).lower()


_TABLE = {normal(key): field for key, field in (dict(zip(FIELDS, FIELDS, strict=True)) | _RENAMED).items()}


def field_of(key: str, dialect: str = "claude") -> str | None:
    return DIALECTS[dialect].get(normal(key)) or _TABLE.get(normal(key))


@functools.lru_cache(1024)
def misspelt_restriction(key: str) -> str | None:
    """The field that an unknown key was probably meant to be, if leaving it out would give the role more rights."""
    spellings = [name for name, field in _TABLE.items() if field in RESTRICTIONS]
    near = [] if normal(key) in _TABLE else difflib.get_close_matches(normal(key)[:50], spellings, 1, 0.8)
    return _TABLE[near[0]] if near else None


def is_known(key: str) -> bool:
    return normal(key) in _TABLE or misspelt_restriction(key) is not None


def is_restriction(key: str) -> bool:
    return (field_of(key) or misspelt_restriction(key)) in RESTRICTIONS
