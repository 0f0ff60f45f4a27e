"""Watching the subscription logins that live workers use, and starting their keepers."""

from __future__ import annotations

import asyncio
import json
import time
import zlib
from collections.abc import Collection
from pathlib import Path

from fleet.credentials.environment import remember_secrets, saved_environment
from fleet.drivers.subscription import Token, login_of, read_login
from fleet.entry_points import UnitModule
from fleet.model.worker import Subscription, Worker
from fleet.paths import FleetPaths, write_atomically
from fleet.reconcile.actions import LoginState
from fleet.shim.redact import tokens_in
from fleet.systemd.install import launch_command
from fleet.systemd.manager import SystemdClient
from fleet.wire import Json

# Not named after the fleet: two fleets of one user share that user's logins.
KEEPER_UNITS = "agent-fleet-keeper-*.service"
# By then no refresh is in flight any more, and the program has hung.
_KEEPER_SECONDS = 600


class Logins:
    def __init__(self, paths: FleetPaths, runtime: Path, systemd: SystemdClient) -> None:
        self._paths, self._runtime, self._systemd = paths, runtime, systemd
        self._read: dict[str, tuple[object, Json, dict[str, Token]]] = {}
        # By keeper unit. A daemon that forgets these starts one more keeper, which finds nothing to do.
        self._running_since: dict[str, float] = {}
        self._last_ran: dict[str, float] = {}

    def note_keepers(self, running: Collection[str], now: float) -> None:
        self._last_ran |= dict.fromkeys([*self._running_since, *running], now)
        # A time in the future means that the clock has been set back.
        self._last_ran = {unit: min(moment, now) for unit, moment in self._last_ran.items()}
        self._running_since = {unit: min(self._running_since.get(unit, now), now) for unit in running}

    async def view(self, worker: Worker) -> LoginState | None:
        subscription = worker.subscription
        if subscription is None:
            return None
        _, tokens = await self._current(subscription)
        token = tokens.get(worker.account)
        if token is None:
            return None
        unit = _keeper_unit(subscription)
        renew_at = token.expires_at - login_of(subscription.driver).RENEW_AHEAD_SECONDS
        return LoginState(unit, token.fingerprint, renew_at, self._running_since.get(unit), self._last_ran.get(unit))

    async def install_token(self, worker: Worker) -> None:
        assert worker.subscription
        subscription = worker.subscription
        stored, _ = await self._current(subscription)
        login_of(subscription.driver).hand_out(Path(subscription.file), stored, Path(subscription.folder))
        remember_secrets(self._paths, worker.spawn_id, tokens_in(subscription.folder))

    async def renew(self, worker: Worker, rejected: str | None, program: str) -> None:
        assert worker.subscription
        unit = _keeper_unit(worker.subscription)
        self._last_ran[unit] = time.time()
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
        job_file = self._runtime / self._paths.name / f"{unit}.json"
        write_atomically(job_file, json.dumps(job))
        properties = {
            "Description": f"agent-fleet: renewing the {worker.launch.title} login",
            "ExecStart": launch_command(self._paths, UnitModule.KEEPER, str(job_file)),
            "CollectMode": "inactive-or-failed",
            "KillMode": "mixed",
            "RuntimeMaxUSec": _KEEPER_SECONDS * 10**6,
            "TimeoutStopUSec": _KEEPER_SECONDS * 10**6,
            "StandardOutput": "null",
            "StandardErrorFileToTruncate": str(self._paths.state / "keeper.log"),
        }
        await self._systemd.start_transient(unit, properties)

    async def _current(self, subscription: Subscription) -> tuple[Json, dict[str, Token]]:
        file = Path(subscription.file)
        try:
            found = file.stat()
        except OSError:
            return {}, {}
        version = (found.st_ino, found.st_mtime_ns, found.st_size)
        if self._read.get(subscription.file, (None,))[0] != version:
            # This waits a moment for a file that is half written.
            stored, tokens = await asyncio.to_thread(read_login, login_of(subscription.driver), file)
            self._read[subscription.file] = (version, stored, tokens)
        return self._read[subscription.file][1:]


def _keeper_unit(subscription: Subscription) -> str:
    return KEEPER_UNITS.replace("*", f"{subscription.driver}-{zlib.crc32(subscription.file.encode()):08x}")
