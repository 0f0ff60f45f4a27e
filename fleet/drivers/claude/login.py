"""Shares and renews a Claude subscription.

A worker reads the user's own login file through a hard link in a read-only folder, so no token is copied and nothing
else of the user's folder is shown. Claude Code does not refresh where it cannot take its lock.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.placeholders import DISTANT_EXPIRY
from fleet.drivers.settings_files import read_json
from fleet.drivers.subscription import Renewal, Token
from fleet.paths import read_small_file
from fleet.wire import Json, encode

# Claude Code refreshes only in a token's last five minutes.
RENEW_AHEAD_SECONDS = 240
FOLDER_VARIABLE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
FILE_NAME = ".credentials.json"

_PLAN_KEYS = ("rateLimitTier", "scopes", "subscriptionType")
_LOCK_NAME = ".oauth_refresh.lock"
_BEGINS_WITHIN_SECONDS = 2
_LONGEST_REFRESH_SECONDS = 120
_HEADLESS_FLAGS = [
    "-p",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--strict-mcp-config",
]
_INITIALIZE = {"type": "control_request", "request_id": "initialize", "request": {"subtype": "initialize"}}
_QUIET_ENV = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}


def tokens(stored: Json) -> dict[str, Token]:
    """Return the subscription's token, if the login file has one."""
    login = stored.get("claudeAiOauth") or {}
    expiry = (login.get("expiresAt") or math.inf) / 1000
    return {"": Token(login["accessToken"], expiry)} if login.get("accessToken") else {}


def install_token(file: Path, stored: Json, folder: Path, accounts: Collection[str]) -> None:
    """Link the user's login file into the worker's read-only folder."""
    draft = folder / "draft"
    folder.chmod(0o700)
    try:
        os.link(file.resolve(), draft)
        draft.replace(folder / FILE_NAME)
    finally:
        draft.unlink(missing_ok=True)  # Renaming does nothing when both names are the same file.
        folder.chmod(0o500)  # A trusted worker has no read-only mount to keep it from writing here.


def with_placeholder(stored: Json, placeholder: str, servers: Collection[str]) -> Json:
    """Return a login file that has a placeholder for the access token, and no refresh token.

    Of the logins to MCP servers that the user's file has too, only those to these servers are kept.
    """
    plan = {key: value for key, value in stored["claudeAiOauth"].items() if key in _PLAN_KEYS}
    login = {**plan, "accessToken": placeholder, "refreshToken": None, "expiresAt": DISTANT_EXPIRY * 1000}
    of_servers = {key: each for key, each in stored.get("mcpOAuth", {}).items() if each.get("serverName") in servers}
    return {"claudeAiOauth": login, "mcpOAuth": of_servers}


def renew(renewal: Renewal) -> None:
    """Start Claude Code on the user's login, which makes it refresh a token that is about to expire."""
    # It gets a state folder of its own, so that none of the user's hooks runs. The lock is in the login's folder.
    env = read_json(renewal.file.parent / "settings.json").get("env", {})
    env |= {**_QUIET_ENV, "CLAUDE_CONFIG_DIR": str(renewal.scratch), FOLDER_VARIABLE: str(renewal.file.parent)}
    messages: list[Json] = [_INITIALIZE]
    if renewal.rejected:  # Claude Code refreshes early only if a request of its own is rejected.
        messages.append({"type": "user", "message": {"role": "user", "content": "Reply with OK."}})
    renewal.run(
        [*_HEADLESS_FLAGS, "--model=haiku", "--tools="],
        {**env, "CLAUDE_CODE_MAX_RETRIES": "2"},
        messages=messages,
        until=lambda message: message.get("type") == ("result" if renewal.rejected else "control_response"),
        before_closing=functools.partial(_wait_for_refresh, renewal),
    )


def _wait_for_refresh(renewal: Renewal) -> None:
    """Wait until Claude Code has finished its background refresh.

    It exits some 4 s after its input closes, even if it has spent the old token and not yet saved the new one.
    """
    start = last_busy = time.monotonic()
    while time.monotonic() < min(last_busy + _BEGINS_WITHIN_SECONDS, start + _LONGEST_REFRESH_SECONDS):
        if (renewal.file.parent / _LOCK_NAME).exists():
            last_busy = time.monotonic()
        elif renewal.token.access not in read_small_file(renewal.file):
            return
        time.sleep(0.05)


def why_it_is_unsafe(command: Path, path: str) -> str | None:
    """Return why this Claude Code must not be given the subscription, or None if it may be.

    Neither the folder's variable nor the refusal to refresh is documented, so each new version is tested.
    """
    return _probe(command, path, command.stat().st_mtime_ns)


@functools.cache
def _probe(command: Path, path: str, _modified: int) -> str | None:
    """Start Claude Code on a made-up login that has expired, behind a proxy that only records the requests.

    `_modified` is part of the cache's key, so that an updated program is tested again.
    """
    requests = []

    def listen(proxy: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                with proxy.accept()[0] as connection:
                    requests.append(connection.recv(200))

    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=listen, args=[proxy], daemon=True).start()
        made_up = {"accessToken": "a", "refreshToken": "r", "expiresAt": 1, "subscriptionType": "max"}
        login = Path(scratch, "user.json")
        login.write_text(json.dumps({"claudeAiOauth": {**made_up, "scopes": ["user:inference", "user:profile"]}}))
        folder = Path(scratch, "login")
        folder.mkdir()
        install_token(login, {}, folder, [""])
        env = {"HOME": scratch, "PATH": path, "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}", **_QUIET_ENV}
        try:
            answer = subprocess.run(
                [command, *_HEADLESS_FLAGS],
                env={**env, FOLDER_VARIABLE: str(folder)},
                cwd=scratch,
                input=encode(_INITIALIZE),
                capture_output=True,
                timeout=50,
            )
        finally:
            proxy.shutdown(socket.SHUT_RDWR)
    if b'"subscriptionType"' not in answer.stdout:
        return f"this Claude Code ignores {FOLDER_VARIABLE}"
    if any(b"api.anthropic.com:" not in request for request in requests):
        return "this Claude Code would spend the refresh token where it cannot save the new one"
    return None
