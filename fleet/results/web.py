"""Defines the results of the `web` commands."""

from __future__ import annotations

from fleet.results.base import Result


class WebResult(Result):
    """Says where the web interface is served, and how to sign in."""

    # These two are None after `--uninstall`.
    url: str | None
    login_url: str | None
    # Whether a systemd user unit serves it.
    installed: bool


class WebTokenView(Result):
    """Shows an API token, without its secret."""

    name: str
    access: str
    created_at: str


class WebTokenResult(Result):
    """Holds the new token and its facts after `create`, every token after `list`, or the name after `revoke`."""

    token: str = ""
    name: str = ""
    access: str = ""
    tokens: list[WebTokenView] = []
    revoked: str = ""
