"""Defines the results of the `permissions` commands."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.views import ReasonView
from fleet.wire import Json


class PermissionProfileView(Result):
    """Sums up a permission profile. `reaches` says in words what its network mode lets a worker reach."""

    name: str
    hardened: bool
    workspace: str
    git: str
    network: str
    description: str
    reaches: str


class PermissionsResult(Result):
    """Lists the permission profiles. A broken one is a warning instead."""

    permissions: list[PermissionProfileView]
    warnings: list[str]


class PermissionsShowResult(Result):
    """Gives the systemd properties of a worker's unit, and the hosts that its closed network would allow."""

    permission_profile: str
    properties: Json
    hosts: list[str]
    warnings: list[str]


class GuardCheckResult(Result):
    """Says whether a permission profile's command guards would let a command run."""

    permission_profile: str
    command: list[str]
    allowed: bool
    refusal: str | None


class PromiseView(Result):
    """Says whether one promise of a sandbox is held, broken or unavailable."""

    promise: str
    status: str
    detail: str


class SandboxReport(Result):
    """Says what a permission profile was proved to hold on this host. `problem` says why its sandbox did not start."""

    permission_profile: str
    sandbox: str | None
    promises: list[PromiseView]
    browser: list[PromiseView]
    problem: ReasonView | None


class PermissionsVerifyResult(Result):
    """Lists the sandboxes that were started and verified."""

    sandboxes: list[SandboxReport]


class ProbeResult(Result):
    """Gives the output of a command in a utility sandbox, and what that sandbox was proved to hold."""

    output: str
    sandbox: str | None
    promises: list[PromiseView]
    # What the harness's driver has to say of the user's settings.
    warnings: list[str]
