"""Watches the subscription logins that live workers use, and starts the keepers that renew them."""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from fleet.background import in_reserved_thread
from fleet.credentials.environment import saved_environment
from fleet.credentials.spawn_secrets import remember_secrets
from fleet.drivers.subscription import Token, login_of, read_login
from fleet.entry_points import UnitModule
from fleet.model.worker import Subscription, Worker
from fleet.paths import FleetPaths, write_atomically
from fleet.reconcile.actions import LoginState
from fleet.shim.redact import tokens_in
from fleet.systemd.install import launch_command
from fleet.systemd.manager import SystemdClient
from fleet.wire import Json

# A keeper is not named after the fleet, because two fleets of one user share that user's logins.
KEEPER_UNITS = "agent-fleet-keeper-*.service"
# After this long no refresh is in flight any more, and the harness has hung.
_KEEPER_SECONDS = 600


class _LoginFile(NamedTuple):
    """Holds the parsed contents of a login file."""

    # The file's inode, modification time and size, which show whether it must be read again.
    version: tuple[int, ...]
    stored: Json
    tokens: dict[str, Token]


class Logins:
    """Reads login files, passes their tokens on to workers, and tracks the keeper of each file."""

    def __init__(self, paths: FleetPaths, runtime: Path, systemd: SystemdClient) -> None:
        self._paths = paths
        self._runtime = runtime
        self._systemd = systemd
        self._files: dict[str, _LoginFile] = {}
        # Both are keyed by keeper unit. A daemon that forgets them starts one more keeper, which finds nothing to do.
        self._running_since: dict[str, float] = {}
        self._last_ran: dict[str, float] = {}

    def note_keepers(self, running: Collection[str], now: float) -> None:
        """Record which keeper units are running now."""
        self._last_ran |= dict.fromkeys([*self._running_since, *running], now)
        # A time in the future means that the clock has been set back.
        self._last_ran = {unit: min(moment, now) for unit, moment in self._last_ran.items()}
        self._running_since = {unit: min(self._running_since.get(unit, now), now) for unit in running}

    async def view(self, worker: Worker) -> LoginState | None:
        """Return the state of a worker's login and of its keeper, or None if the worker has no subscription token."""
        subscription = worker.subscription
        if subscription is None:
            return None
        login_file = await self._read(subscription)
        token = login_file.tokens.get(worker.account)
        if token is None:
            return None
        unit = _keeper_unit(subscription.driver, subscription.file)
        renew_at = token.expires_at - login_of(subscription.driver).RENEW_AHEAD_SECONDS
        return LoginState(unit, token.fingerprint, renew_at, self._running_since.get(unit), self._last_ran.get(unit))

    async def install_token(self, worker: Worker) -> None:
        """Put the current token in a worker's login folder, and add it to the spawn's known secrets."""
        assert worker.subscription
        subscription = worker.subscription
        login_file = await self._read(subscription)
        # The gateway reads the other accounts' tokens from the user's file by itself.
        if shared := [account for account in subscription.accounts if account not in subscription.withheld_accounts]:
            # The supervisor waits for this, so it cannot delete the login folder meanwhile.
            install = login_of(subscription.driver).install_token
            file, folder = Path(subscription.file), Path(subscription.folder)
            await in_reserved_thread(install, file, login_file.stored, folder, shared)
        current = {token.access for token in login_file.tokens.values()}
        await remember_secrets(self._paths, worker.spawn_id, current | tokens_in(subscription.folder))

    async def renew(self, worker: Worker, rejected: str | None, program: str) -> None:
        """Start the keeper of a worker's login. `rejected` is the fingerprint of a token that the provider refused."""
        assert worker.subscription
        self._last_ran[_keeper_unit(worker.subscription.driver, worker.subscription.file)] = time.time()
        env = saved_environment(self._paths, worker.spawn_id)
        job = {
            "driver": worker.subscription.driver,
            "file": worker.subscription.file,
            "account": worker.account,
            "command": program,
            "model": worker.active_model,
            "env": {name: env[name] for name in worker.subscription.keeper_variables},
            "rejected": rejected,
        }
        await start_keeper(self._paths, self._runtime, self._systemd, job, worker.launch.title)

    async def _read(self, subscription: Subscription) -> _LoginFile:
        """Return the contents of a login file, which is parsed again only if it has changed."""
        file = Path(subscription.file)
        try:
            status = file.stat()
        except OSError:
            return _LoginFile(version=(), stored={}, tokens={})
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        cached = self._files.get(subscription.file)
        if cached is None or cached.version != version:
            # This needs a thread, because it waits a moment for a file that is half written.
            stored, tokens = await in_reserved_thread(read_login, login_of(subscription.driver), file)
            self._files[subscription.file] = _LoginFile(version, stored, tokens)
        return self._files[subscription.file]


async def start_keeper(paths: FleetPaths, runtime: Path, systemd: SystemdClient, job: Json, title: str) -> str:
    """Start the keeper that renews the login in a job, unless it is running, and return the name of its unit.

    `fleet/keeper.py` reads the job. `title` is the harness's name, for the unit's description.
    """
    unit = _keeper_unit(job["driver"], job["file"])
    job_file = runtime / paths.name / f"{unit}.json"
    write_atomically(job_file, json.dumps(job), sync=False)
    command = await in_reserved_thread(launch_command, paths, UnitModule.KEEPER, str(job_file))
    properties = {
        "Description": f"agent-fleet: renewing the {title} login",
        "ExecStart": command,
        "CollectMode": "inactive-or-failed",
        "KillMode": "mixed",
        "RuntimeMaxUSec": _KEEPER_SECONDS * 10**6,
        "TimeoutStopUSec": _KEEPER_SECONDS * 10**6,
        "StandardOutput": "null",
        "StandardErrorFileToTruncate": str(paths.state / "keeper.log"),
    }
    await systemd.start_transient(unit, properties)
    return unit


def _keeper_unit(driver: str, file: str) -> str:
    """Return the name of the one keeper unit that a login file may have."""
    return KEEPER_UNITS.replace("*", f"{driver}-{zlib.crc32(file.encode()):08x}")
