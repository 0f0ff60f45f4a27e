"""Defines what a driver's `login` module must offer, and what it works with.

A subscription's refresh token works only once, so workers never refresh. The keeper does: it runs the harness's own
program, outside the sandbox, on the user's own login. Workers are then given the new access token.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from fleet.wire import Json, encode


class Token(NamedTuple):
    """Holds an access token and the time at which it expires."""

    access: str
    # This is infinite for a token that never expires.
    expires_at: float

    @property
    def fingerprint(self) -> str:
        """Return a short hash that tells tokens apart and is no secret."""
        return hashlib.sha256(self.access.encode()).hexdigest()[:16]


class Renewal(NamedTuple):
    """Holds what a driver needs to renew one account's token."""

    # The harness's program.
    command: str
    env: Mapping[str, str]
    file: Path
    account: str
    model: str | None
    token: Token
    # The provider has rejected this token, though it may not have expired.
    rejected: bool
    # An empty folder, which is deleted afterwards.
    scratch: Path

    def run(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        *,
        messages: Sequence[Json] = (),
        until: Callable[[Json], bool] | None = None,
        before_closing: Callable[[], None] = lambda: None,
    ) -> None:
        """Run the harness until it exits. There is no timeout, because a signal in mid-refresh would lose the login.

        The harness is sent `messages`. Its input is closed once it has printed a message that satisfies `until`, and
        `before_closing` has returned.
        """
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
            if until:
                for line in harness.stdout:
                    with contextlib.suppress(ValueError):
                        if until(json.loads(line)):
                            break
            before_closing()
            harness.communicate()


class LoginDriver(Protocol):
    """Describes a driver's `login` module."""

    # How long before a token expires the keeper is started.
    RENEW_AHEAD_SECONDS: float

    def tokens(self, stored: Json) -> dict[str, Token]:
        """Return the tokens in a login file, by account. A harness with one provider has only the account ""."""

    def install_token(self, file: Path, stored: Json, folder: Path, accounts: Collection[str]) -> None:
        """Put the tokens of these accounts in a folder that the worker can only read. Files must be replaced whole."""

    def renew(self, renewal: Renewal) -> None:
        """Make the harness refresh the token, and save the new one in the user's login file."""


def login_of(driver: str) -> LoginDriver:
    """Return a driver's `login` module."""
    return cast(LoginDriver, importlib.import_module(f"fleet.drivers.{driver}.login"))


def read_login(login: LoginDriver, file: Path) -> tuple[Json, dict[str, Token]]:
    """Return a login file's contents and its tokens. Both are empty if the user has logged out."""
    for _ in range(5):
        try:
            stored = json.loads(file.read_bytes())
            return stored, login.tokens(stored)
        except ValueError:  # Some harnesses write the file in place.
            time.sleep(0.01)
        except (OSError, AttributeError, KeyError, TypeError):
            break
    return {}, {}
