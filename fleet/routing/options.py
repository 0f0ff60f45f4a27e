"""Holds what a caller chose for a spawn, and reads the ways of saying that nothing was chosen."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.config import keys
from fleet.model.launch import ANY_HOST, HOME, Budget, Placement
from fleet.roles.model import Role


@dataclass(frozen=True)
class SpawnOptions:
    """Holds the caller's choices for a spawn. None means that the caller did not choose."""

    role: str | None = None
    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    # Whether to replace the permission profile, if it can write, with a read-only one whose network is no wider.
    read_only: bool = False
    model: str | None = None
    effort: str | None = None
    needs_subagents: bool | None = None
    instructions: str | None = None
    cwd: str | None = None
    tools: str | None = None
    # The folder whose repository is searched for roles.
    workspace: Path | None = None
    # The role that a resumed worker has already.
    kept_role: Role | None = None
    scope: str | None = None
    persistent: bool = False
    restart: str | None = None
    on_limit: str | None = None
    budget: Budget = field(default_factory=Budget)
    network: str | None = None
    grants: keys.Project = field(default_factory=keys.Project)
    # Whether this is a utility sandbox, which runs our own commands and calls no model.
    is_utility: bool = False
    job: str | None = None
    # This replaces the role's tier and the role's model.
    tier: str | None = None
    # This is a host's name, `auto` or `home`.
    host: str | None = None
    host_labels: tuple[str, ...] = ()

    def placed_at(self, placement: Placement | None) -> SpawnOptions:
        """Return these options with the host and the labels that ask for a placement. None asks for the home."""
        if placement is None:
            return replace(self, host=HOME, host_labels=())
        return replace(self, host=placement.host or ANY_HOST, host_labels=tuple(placement.labels))


def none_if_auto(value: str | None) -> str | None:
    """Return a flag's value without surrounding space, or None if it is empty or `auto`."""
    value = (value or "").strip()
    return None if value.lower() in ("", "auto") else value


def role_name(written: str | None) -> str | None:
    """Return the name that a worker's record gives to this role, or to these roles with commas between them."""
    names = [none_if_auto(name) for name in (written or "").lower().split(",")]
    return ",".join(name for name in names if name) or None
