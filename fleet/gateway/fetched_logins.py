"""Gets a login from one of the user's commands, and keeps the login until it expires or a server rejects it."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fleet.gateway.credentials import run_key_command
from fleet.gateway.interfaces import CredentialError
from fleet.gateway_types import KeyCommand
from fleet.wire import Json

# A worker can cause any number of rejections, so a command that gave no new login is not run again for this long.
_REST_SECONDS = 5
# A login is replaced this long before it expires, so that it is still valid when the request arrives.
_EARLY_SECONDS = 60


class FetchedLogin:
    """Caches the login that `fetch` returns. `fetch` raises `CredentialError` if it cannot get one.

    A login may have `expiresAt`, in seconds since the epoch. Requests that need a login at one time share one fetch.
    """

    def __init__(self, fetch: Callable[[], Json]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._login: Json | None = None
        self._problem = ""
        self._rests_until = 0.0
        # Each request has a thread of its own, and this has the login that the thread's request was sent with.
        self._sent = threading.local()

    def current(self) -> Json:
        """Return the login, or raise `CredentialError`."""
        with self._lock:
            if not self._login or (self._login.get("expiresAt") or float("inf")) < time.time() + _EARLY_SECONDS:
                self._refresh()
            self._sent.login = self._login
            if not self._login:
                raise CredentialError(self._problem)
            return self._login

    def renew(self) -> bool:
        """Try to replace the login that this thread has last used, and return whether the next try would differ."""
        with self._lock:
            rejected = getattr(self._sent, "login", None)
            if _is_same(self._login, rejected):
                self._refresh()
            return not _is_same(self._login, rejected)

    def _refresh(self) -> None:
        if time.monotonic() < self._rests_until:
            return
        earlier = self._login
        try:
            self._login = self._fetch()
        except CredentialError as error:
            self._login, self._problem = None, str(error)
        if not self._login or _is_same(self._login, earlier):
            self._rests_until = time.monotonic() + _REST_SECONDS


def _is_same(first: Json | None, second: Json | None) -> bool:
    """Return whether two logins differ in nothing but their expiry."""
    return {**(first or {}), "expiresAt": None} == {**(second or {}), "expiresAt": None}


def fetch_cloud_login(options: Json, arguments: list[str], *, title: str, fix: str) -> Json:
    """Run cloud_login.py with the user's variables, and return the login that it prints.

    `title` names the cloud in an error, and `fix` is what the user should do about the error.
    """
    command = [sys.executable, "-P", str(Path(__file__).with_name("cloud_login.py")), *arguments]
    # These variables are meant for the user's own Python, and could break ours.
    env = {name: value for name, value in options["env"].items() if not name.startswith("PYTHON")}
    try:
        output = run_key_command(KeyCommand(kind="command", command=command, cwd=options["cwd"], env=env))
        login: Json = json.loads(output.splitlines()[-1])
    except (CredentialError, ValueError):
        login = {"problem": "its SDK gave no answer"}
    if "problem" in login:
        raise CredentialError(f"cannot use your {title} login ({login['problem']}): {fix}, and send the message again")
    return login
