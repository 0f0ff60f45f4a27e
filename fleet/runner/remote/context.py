"""Holds the shared state of a host's runner process, which each class that answers the home's calls is given."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from pydantic import TypeAdapter

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import calls
from fleet.hosts.layout import HostLayout
from fleet.hosts.link import Link, LinkClosed
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically
from fleet.runner.interface import RunSpec
from fleet.runner.local.runner import LocalRunner
from fleet.sandbox.profiles import PermissionProfile
from fleet.settings.load import ResolvedProfile, Settings, load
from fleet.systemd.manager import SystemdClient

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class SentProfiles(NamedTuple):
    """Holds a worker's profiles as the home defines them, so that they mean the same on every host."""

    permission: PermissionProfile
    launch: ResolvedProfile


_SENT_PROFILES = TypeAdapter(SentProfiles)


class HostSettings:
    """Reads a host's own settings afresh for each run."""

    def __init__(self, paths: FleetPaths) -> None:
        self._paths = paths
        self.search_paths: list[str] = []

    def settings_for(self, env: Mapping[str, str], *, needs_roles: bool = True) -> Settings:
        """Return the settings in the host's config folder."""
        return load(self._paths.config, env)


class HostContext:
    """Holds the parts of the runner process that all calls share."""

    def __init__(self, layout: HostLayout, runtime: Path, *, systemd: SystemdClient, link: Link) -> None:
        self.layout = layout
        self.runtime = runtime
        self.systemd = systemd
        self.paths = layout.paths(FleetPaths.from_environment(self.environment()).config)
        self.runner = LocalRunner(self.paths, runtime, systemd=systemd, config_cache=HostSettings(self.paths))
        # The runs that this process has prepared, by their ids. Their plans hold keys, and never leave the host.
        self.specs: dict[str, RunSpec] = {}
        # Each of these is called just before something that a shim has said is sent home.
        self.before_relay: list[Callable[[], None]] = []
        self._link = link

    def environment(self) -> dict[str, str]:
        """Return the variables of the account's login shell, as `host add` has last saved them."""
        try:
            return dict(json.loads(self.layout.environment_file.read_bytes()))
        except (OSError, ValueError) as error:
            problem = f"cannot read {self.layout.environment_file}: {error}"
            raise FleetError(ErrorCode.HOST_SETUP, problem, "repeat `agent_fleet host add` for this host") from None

    def save_profiles(self, worker: Worker, profiles: SentProfiles) -> None:
        """Keep the profiles that the home has sent for a worker's run."""
        write_atomically(self._profiles_file(worker), _SENT_PROFILES.dump_json(profiles).decode(), sync=False)

    def settings_of(self, worker: Worker) -> Settings:
        """Return the host's settings with the profiles of a worker whose run has been prepared."""
        sent = _SENT_PROFILES.validate_json(self._profiles_file(worker).read_bytes())
        own = load(self.paths.config, saved_environment(self.paths, worker.spawn_id))
        return replace(own, sent_permission=sent.permission, sent_profile=sent.launch)

    async def call_home(
        self,
        method: Callable[Concatenate[Any, Parameters], Awaitable[Result]],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Run a method in the home's daemon, and return its result."""
        try:
            payload = await self._link.call(*calls.encode_call(method, list(args), kwargs))
        except LinkClosed as closed:
            raise FleetError(ErrorCode.HOST_UNREACHABLE, f"the home is unreachable: {closed}") from None
        result: Result = calls.decode_result(method, payload)
        return result

    def notify_home(
        self,
        method: Callable[Concatenate[Any, Parameters], Awaitable[None]],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> None:
        """Have a method begin in the home's daemon before anything that is sent later arrives there."""
        self._link.notify(calls.encode_call(method, list(args), kwargs).payload)

    def _profiles_file(self, worker: Worker) -> Path:
        return self.paths.spawn_folder(worker.spawn_id) / "profiles.json"
