"""Supplies the access token of the user's subscription login, and asks the keeper to renew a rejected token."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
import time
from pathlib import Path

from fleet.drivers.subscription import Token, login_of, read_login
from fleet.errors import FleetError
from fleet.gateway.interfaces import CredentialError
from fleet.gateway_types import LoginFile
from fleet.paths import FleetPaths

_KEEPER_WAIT_SECONDS = 120
_POLL_SECONDS = 0.1
# If the server rejects even a new token, renewing at every request would only wear out the login.
_SECONDS_BETWEEN_RENEWALS = 30


class LoginKey:
    """Reads the token from the user's own login file at each request, so that a renewal applies at once."""

    def __init__(self, source: LoginFile, paths: FleetPaths) -> None:
        self._source = source
        self._paths = paths
        self._lock = threading.Lock()
        self._next_renewal = 0.0

    def current(self) -> str:
        """Return the access token, or raise `CredentialError` if the user has logged out."""
        return self._token().access

    def replace(self, rejected: str, status: int) -> None:
        """Run the keeper for a token that the server has rejected, and wait until the keeper has finished."""
        with self._lock:
            token = self._token()
            if status != 401 or token.access != rejected or time.monotonic() < self._next_renewal:
                return
            with contextlib.suppress(FleetError, TimeoutError):
                asyncio.run(asyncio.wait_for(self._run_keeper(token), _KEEPER_WAIT_SECONDS))
            self._next_renewal = time.monotonic() + _SECONDS_BETWEEN_RENEWALS

    def _token(self) -> Token:
        _, tokens = read_login(login_of(self._source["driver"]), Path(self._source["file"]))
        if self._source["account"] not in tokens:
            raise CredentialError("your subscription is logged out; run the harness yourself, and log in again")
        return tokens[self._source["account"]]

    async def _run_keeper(self, token: Token) -> None:
        # These imports are slow, and only a rejected token needs them.
        from fleet.credentials.logins import start_keeper
        from fleet.systemd.manager import SystemdClient

        runtime = Path(os.environ["XDG_RUNTIME_DIR"])
        job = {name: value for name, value in self._source.items() if name != "kind"} | {"rejected": token.fingerprint}
        with contextlib.closing(await SystemdClient.connect(runtime)) as systemd:
            unit = await start_keeper(self._paths, runtime, systemd, job, self._source["driver"])
            while any(each.running for each in (await systemd.units(unit)).values()):
                await asyncio.sleep(_POLL_SECONDS)
