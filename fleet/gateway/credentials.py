"""Gets the real credential of a route from its source, and adds the credential to requests."""

from __future__ import annotations

import collections
import contextlib
import importlib
import math
import os
import re
import signal
import subprocess
import threading
import time
from typing import Protocol

from fleet.gateway.interfaces import CredentialError, Headers, Signer
from fleet.gateway.routes import carriers
from fleet.gateway_types import CredentialSource, KeyCommand, Route
from fleet.paths import FleetPaths

_COMMAND_SECONDS = 60
# A worker can provoke a rejection, and must not be able to flood the user with password prompts or with new keys.
_MOST_RERUNS_PER_MINUTE = 3
# A 403 is seldom about the key, so it gets a rerun only if there has been none for this long.
_PAUSE_FOR_403_SECONDS = 300
_FITS_A_HEADER = re.compile(r"[!-~]([ -~]{0,16384}[!-~])?")


class KeySource(Protocol):
    """Supplies a credential that is sent in a header."""

    def current(self) -> str:
        """Return the credential, or raise `CredentialError`."""

    def replace(self, rejected: str, status: int) -> None:
        """Try to get another credential, because the server has answered `rejected` with this status."""


class Credential:
    """Authenticates the requests of the routes that share one source."""

    def __init__(self, source: CredentialSource, paths: FleetPaths) -> None:
        self._source = source
        self._paths = paths
        self._lock = threading.Lock()
        self._keys: KeySource | None = None
        self._signer: Signer | None = None

    def add(self, route: Route, method: str, url: str, headers: Headers, body: bytes) -> tuple[Headers, str]:
        """Return a request's headers with the credential added, and the key used, which is "" for a signer."""
        self._load()
        key = self._keys.current() if self._keys else ""
        if self._keys and not _FITS_A_HEADER.fullmatch(key):
            raise CredentialError(f"the key for {route['provider']} is empty, or is not one line of plain ASCII")
        added = {name: route["headers"][name] + key for name in carriers(route, headers)} if key else {}
        added |= {name.lower(): value for name, value in route.get("extraHeaders", {}).items()}
        headers = [*((name, value) for name, value in headers if name not in added), *added.items()]
        return (self._signer.sign(method, url, headers, body) if self._signer else headers), key

    def renew(self, rejected: str, status: int) -> bool:
        """Try to replace a credential that the server has rejected, and return whether there is a new one to try."""
        with contextlib.suppress(CredentialError):  # The worker then gets the server's own answer.
            if self._signer:
                return self._signer.renew(status)
            if self._keys:
                self._keys.replace(rejected, status)
                return self._keys.current() != rejected
        return False

    def _load(self) -> None:
        """Create the key source or the signer when it is first needed, since some of them have slow imports."""
        with self._lock:
            if self._keys or self._signer:
                return
            if self._source["kind"] == "value":
                self._keys = _FixedKey(self._source["value"])
            elif self._source["kind"] == "command":
                self._keys = _CommandKey(self._source)
            elif self._source["kind"] == "login":
                from fleet.gateway.logins import LoginKey

                self._keys = LoginKey(self._source, self._paths)
            else:
                name = self._source["module"].removeprefix("fleet.gateway.")
                self._signer = importlib.import_module(f"fleet.gateway.{name}").make_signer(self._source["options"])


class _FixedKey:
    """Supplies a key that never changes."""

    def __init__(self, value: str) -> None:
        self._value = value.strip()

    def current(self) -> str:
        return self._value

    def replace(self, rejected: str, status: int) -> None:
        pass


class _CommandKey:
    """Supplies the output of the user's key command. Requests that need a key at the same time share one run."""

    def __init__(self, source: KeyCommand) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._key = source.get("value", "").strip()
        self._fetched_at = time.time()
        # These are the times of the latest runs that failed, or that a rejection caused.
        self._reruns = collections.deque([-math.inf] * _MOST_RERUNS_PER_MINUTE, _MOST_RERUNS_PER_MINUTE)
        self._failure = ""

    def current(self) -> str:
        with self._lock:
            if not self._key or time.time() - self._fetched_at > self._source.get("lifetimeSeconds", math.inf):
                if self._failure and not self._may_rerun():
                    raise CredentialError(self._failure)
                self._fetch(is_rerun=False)
            return self._key

    def replace(self, rejected: str, status: int) -> None:
        with self._lock:
            is_worth_it = status == 401 or time.monotonic() - self._reruns[-1] > _PAUSE_FOR_403_SECONDS
            if self._key == rejected and is_worth_it and self._may_rerun():
                self._fetch(is_rerun=True)

    def _may_rerun(self) -> bool:
        return time.monotonic() - self._reruns[0] > 60

    def _fetch(self, *, is_rerun: bool) -> None:
        self._failure = ""
        try:
            self._key = run_key_command(self._source)
            self._fetched_at = time.time()
        except CredentialError as error:
            self._failure = str(error)
            raise
        finally:
            if is_rerun or self._failure:
                self._reruns.append(time.monotonic())


def run_key_command(source: KeyCommand) -> str:
    """Run one of the user's commands and return its output, or raise `CredentialError`."""
    fix = "run the command yourself to see why"
    try:
        # The command's errors are dropped, since they may quote a secret.
        process = subprocess.Popen(
            source["command"],
            cwd=source["cwd"],
            env=source["env"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise CredentialError(f"your key command cannot be started: {error.strerror}") from None
    with process:
        try:
            output, _ = process.communicate(timeout=_COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise CredentialError(f"your key command took more than {_COMMAND_SECONDS} seconds; {fix}") from None
    if process.returncode:
        raise CredentialError(f"your key command failed with status {process.returncode}; {fix}")
    if not output.strip():
        raise CredentialError(f"your key command printed no key; {fix}")
    return output.decode("utf-8-sig", errors="replace").strip()
