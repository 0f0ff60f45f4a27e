"""Defines the results of `route`, and of the commands that list what routing chooses from."""

from __future__ import annotations

from fleet.errors import ErrorCode
from fleet.results.base import Result
from fleet.results.permissions import SandboxReport
from fleet.results.views import CapabilitiesView


class CandidateView(Result):
    """Says why one harness was or was not chosen. Only a harness that is not eligible has a `code`."""

    rank: int
    harness: str
    chosen: bool
    eligible: bool
    ranked_by: str
    code: ErrorCode | None
    reason: str


class HostCandidateView(Result):
    """Says whether one host could take a worker, and why."""

    host: str
    eligible: bool
    reason: str


class PlacementView(Result):
    """Shows the memory that a remote worker would reserve, and the hosts among which Nomad would choose."""

    reserved_mib: int
    hosts: list[HostCandidateView]


class RouteResult(Result):
    """Shows what a spawn would choose. `unchecked` lists what only starting the worker can tell."""

    role: str | None
    harness: str
    profile: str
    model: str | None
    effort: str | None
    permission_profile: str
    network: str
    cwd: str
    resumed: bool
    candidates: list[CandidateView]
    unchecked: list[str]
    warnings: list[str]
    # A worker that would run at home has none.
    placement: PlacementView | None = None


class LaunchProfileView(Result):
    """Shows a launch profile. Its program is None if that is not installed."""

    name: str
    harness: str
    mode: str
    spawnable: bool
    program: str | None
    description: str


class ProfilesResult(Result):
    """Lists the launch profiles."""

    profiles: list[LaunchProfileView]


class HarnessView(CapabilitiesView):
    """Shows a harness, what it can do and how routing treats it. Its program is None if that is not installed."""

    name: str
    title: str
    program: str | None
    disabled: bool
    explicit_only: bool
    subagents: bool
    efforts: list[str]


class CapabilitiesResult(Result):
    """Lists the harnesses, and the latest report on each permission profile's sandbox."""

    harnesses: list[HarnessView]
    sandboxes: list[SandboxReport]


class ModelView(Result):
    """Shows one model of one harness."""

    harness: str
    model: str
    efforts: list[str]


class ModelsResult(Result):
    """Lists the models that the installed harnesses offer."""

    models: list[ModelView]
    warnings: list[str]


class VariantsResult(Result):
    """Shows one model on each harness that has it."""

    model: str
    variants: list[ModelView]
    warnings: list[str]
