"""The config's keys, and the values that each may have."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

# Accepted, so that one file serves Agent Intercom Orchestrator too. Each is reported as having no effect.
WITHOUT_EFFECT = (
    *("leaseMinutes", "heartbeatSeconds", "cleanupExpiredOnStart", "boss", "maxRuntime", "cleanupOnShutdown"),
    *("idleTimeoutMinutes", "checkpointWarningMinutes", "checkpointRetryMinutes", "cleanupGraceMinutes"),
    *("cleanupTimerEnabled", "cleanupTimerMinutes", "stoppedWorkerRetentionDays", "dirtyStoppedWorkerRetentionDays"),
    *("orphanRuntimeRetentionMinutes", "pruneStoppedWorkersOnCleanup", "pruneRuntimeCachesOnStop"),
    "recentStoppedWorkerHours",
)

_UNITS = {
    "us usec": 1e-6,
    "ms msec": 1e-3,
    " s sec second seconds": 1,
    "m min minute minutes": 60,
    "h hr hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 604800,
    "M month months": 2629800,
    "y year years": 31557600,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split(" ")}
_SPAN = r"\s*(\d+(?:\.\d+)?)(?![\d.])\s*([a-zA-Z]*)"


def seconds(duration: str | float) -> float:
    """A time span as systemd writes one: see systemd.time(7)."""
    text = str(duration).strip()
    if text == "infinity":
        return float("inf")
    parts = re.findall(_SPAN, text) if re.fullmatch(f"(?:{_SPAN})+", text) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts) or not any(float(count) for count, _ in parts):
        raise ValueError("expected a duration above 0, such as 90min, 12h or 1d 6h")
    return sum(float(count) * _SECONDS[unit] for count, unit in parts)


def _check_duration(duration: str | float) -> str | float:
    seconds(duration)
    return duration


def _check_pattern(pattern: str) -> str:
    if not re.fullmatch(r"[^*?\[\]]+\*?", pattern):
        raise ValueError("expected a model's exact name, or a prefix and one trailing *")
    return pattern


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Duration = Annotated[Any, AfterValidator(_check_duration)]
Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True)


class Profile(Section):
    harness: str
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    spawnable: bool = True
    description: str = ""
    mode: Literal["persistent", "one-shot"] | None = None
    max_runtime: Duration = None


class Role(Section):
    description: str = ""
    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: Effort | Literal["auto", ""] | None = None
    instructions: str = ""


class Permissions(Section):
    description: str | None = None
    workspace: Literal["host", "read-only", "read-write"] | None = None
    git: Literal["full", "read-only"] | None = None
    hardened: bool | None = None
    inaccessible_paths: list[Annotated[str, Field(pattern="^~?/")]] = []
    environment: dict[str, str] = {}
    writable_paths: list[str] = []
    pi_tools: list[str] = []
    systemd_properties: dict[str, Any] = {}


class ModelRule(Section):
    harness: str
    patterns: list[Annotated[str, AfterValidator(_check_pattern)]]


class ModelRouting(Section):
    rules: list[ModelRule] = []
    strip_prefixes: dict[str, list[str]] = {}
    unmatched_harness: str | None = None


class Requirements(Section):
    requires_subagents: bool = False


class Capabilities(Section):
    requires_subagents: list[str] = []


class Fallback(Section):
    preserve_role_instructions: bool = True


class Routing(Section):
    preference: list[str] = []
    explicit_only: list[str] = []
    roles: dict[str, list[str]] = {}
    profile_preferences: dict[str, list[str]] = {}
    role_requirements: dict[str, Requirements] = {}
    capabilities: Capabilities = Field(default_factory=Capabilities)
    fallback: Fallback = Field(default_factory=Fallback)
    model_routing: ModelRouting = Field(default_factory=ModelRouting)

    model_config = ConfigDict(protected_namespaces=())


class Config(Section):
    default_harness: str = ""
    disabled_harnesses: list[str] = []
    default_models: dict[str, str] = {}
    default_efforts: dict[str, Effort] = {}
    default_profiles: dict[str, str] = {}
    profiles: dict[str, Profile] = {}
    roles: dict[str, Role] = {}
    permission_profiles: dict[str, Permissions] = {}
    routing: Routing = Field(default_factory=Routing)
    stop_timeout_seconds: Annotated[Positive, Field(le=45)] = 5

    idle_timeout_minutes: Positive = 60
    checkpoint_warning_minutes: Positive = 10
    checkpoint_retry_minutes: Positive = 5
    cleanup_grace_minutes: Positive = 15
    max_runtime: Duration = "12h"
    cleanup_timer_enabled: bool = True
    cleanup_timer_minutes: Positive = 15
    recent_stopped_worker_hours: Positive = 6
    stopped_worker_retention_days: Positive = 7
    dirty_stopped_worker_retention_days: Positive = 30
    orphan_runtime_retention_minutes: Positive = 60
    prune_stopped_workers_on_cleanup: bool = True
    prune_runtime_caches_on_stop: bool = True
    cleanup_on_shutdown: bool = False
    boss: dict[str, Any] = {}
    lease_minutes: Positive | None = None
    heartbeat_seconds: Positive | None = None
    cleanup_expired_on_start: bool | None = None


def key_names() -> list[str]:
    return [to_camel(name) for section in Section.__subclasses__() for name in section.model_fields]
