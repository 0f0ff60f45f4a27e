"""What a driver's `login` module works with.

A subscription's refresh token works once, so workers never refresh. The keeper does: the harness's own
program, outside the sandbox, on the user's own login. Workers are handed what comes of that.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from fleet.wire import Json, encode


class Token(NamedTuple):
    access: str
    # Infinite for one that never expires.
    expires_at: float

    @property
    def fingerprint(self) -> str:
        """Tells tokens apart, and is no secret."""
        return hashlib.sha256(self.access.encode()).hexdigest()[:16]


class Renewal(NamedTuple):
    command: str
    env: Mapping[str, str]
    file: Path
    account: str
    model: str | None
    token: Token
    # The provider has rejected this token, though it may not have expired.
    rejected: bool
    scratch: Path

    def run(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        messages: Sequence[Json] = (),
        until: Callable[[Json], bool] | None = None,
        before_closing: Callable[[], None] = lambda: None,
    ) -> None:
        """Run the harness to its own end. A signal in mid-refresh would lose the login, so there is no time-out."""
        with subprocess.Popen(
            [self.command, *arguments],
            env={**self.env, **env},
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as harness:
            assert harness.stdin and harness.stdout
            harness.stdin.write(b"".join(map(encode, messages)))
            harness.stdin.flush()
            for line in harness.stdout if until else ():
                with contextlib.suppress(ValueError):
                    if until and until(json.loads(line)):
                        break
            before_closing()
            harness.communicate()


class LoginDriver(Protocol):
    """A driver's `login` module."""

    RENEW_AHEAD_SECONDS: float

    def tokens(self, stored: Json) -> dict[str, Token]:
        """The subscriptions in a login file, by account. A harness with one provider has the account ""."""

    def hand_out(self, file: Path, stored: Json, folder: Path) -> None:
        """Put what a worker needs in a folder that it can only read. Replace files whole."""

    def renew(self, renewal: Renewal) -> None: ...


def login_of(driver: str) -> LoginDriver:
    return cast(LoginDriver, importlib.import_module(f"fleet.drivers.{driver}.login"))


def read_login(login: LoginDriver, file: Path) -> tuple[Json, dict[str, Token]]:
    """The file's contents and its tokens, or nothing if the user has logged out."""
    for _ in range(5):
        try:
            stored = json.loads(file.read_bytes())
            return stored, login.tokens(stored)
        except ValueError:  # Some harnesses write the file in place.
            time.sleep(0.01)
        except (OSError, AttributeError, KeyError, TypeError):
            break
    return {}, {}
