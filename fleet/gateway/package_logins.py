"""Adds the login from a token command or a git credential helper to the requests for a registry or a repository."""

from __future__ import annotations

import base64
import threading

from fleet.gateway.credentials import run_key_command
from fleet.gateway.fetched_logins import FetchedLogin
from fleet.gateway.interfaces import CredentialError, Headers, Signer
from fleet.wire import Json


def make_signer(options: Json) -> Signer:
    """Return the signer for one entry of `gateway.registries` or `gateway.repositories`.

    `options` has the entry's `url`, `username` and `header`, the `command` as a `KeyCommand`, and `isGitHelper`.
    """
    return _PackageSigner(options)


def login_header(token: str, *, username: str | None, header: str | None = None) -> tuple[str, str]:
    """Return the name and the value of the header that carries a token: its own, a Basic login or a bearer token."""
    if header:
        return header.lower(), token
    if username is None:
        return "authorization", f"Bearer {token}"
    return "authorization", "Basic " + base64.b64encode(f"{username}:{token}".encode(errors="replace")).decode()


class _PackageSigner:
    """Implements `Signer`, which documents each method."""

    def __init__(self, options: Json) -> None:
        self._options = options
        self._login = FetchedLogin(self._ask_git if options["isGitHelper"] else self._run_token_command)
        self._request = threading.local()

    def sign(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        was_refused, self._request.was_refused = getattr(self._request, "was_refused", False), False
        self._request.is_anonymous = False
        try:
            login = self._login.current()
        except CredentialError:
            if was_refused or not self._options["isGitHelper"]:
                raise
            self._request.is_anonymous = True  # A public repository needs no login.
            return headers
        return [*(each for each in headers if each[0] != login["name"]), (login["name"], login["value"])]

    def renew(self, status: int) -> bool:
        # The second try then ends with the reason why there is no login, which says more than the server's answer.
        self._request.was_refused = self._request.is_anonymous
        return self._request.is_anonymous or self._login.renew()

    def _run_token_command(self) -> Json:
        options = self._options
        try:
            token = run_key_command(options["command"])
        except CredentialError as error:
            raise CredentialError(f"the tokenCommand for {options['url']} gave no token: {error}") from None
        if not (token.isascii() and token.isprintable()):
            raise CredentialError(f"the tokenCommand for {options['url']} must print one line of plain ASCII")
        name, value = login_header(token, username=options["username"], header=options["header"])
        return {"name": name, "value": value}

    def _ask_git(self) -> Json:
        try:
            lines = run_key_command(self._options["command"]).splitlines()
        except CredentialError:
            lines = []
        answer = {name: value for name, _, value in (line.partition("=") for line in lines)}
        if not answer.get("password"):
            raise CredentialError(
                f"your git has no stored login for {self._options['url']}: log in with your credential helper, or "
                "give this entry of gateway.repositories a tokenVariable or a tokenCommand"
            )
        name, value = login_header(answer["password"], username=answer.get("username", ""))
        expiry = answer.get("password_expiry_utc", "")
        return {"name": name, "value": value, "expiresAt": int(expiry) if expiry.isdecimal() else None}
