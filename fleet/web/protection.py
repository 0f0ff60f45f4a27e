"""Checks every request before a route sees it: its `Host`, its `Origin` and its secret.

A worker with an open network can reach the server, and so can any page in the user's browser. The secret is always a
bearer token. No cookie is used, because a browser would also send it to a worker's dev server on another port.
"""

from __future__ import annotations

import time
from collections import deque

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleet import upgrade_guard
from fleet.credentials.web_secrets import UNIT_LISTENER, SecretRecord, WebSecrets
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths
from fleet.web import responses
from fleet.web.options import ServerOptions

_SESSION_SECONDS = 30 * 24 * 3600
_MOST_FAILURES, _FAILURE_SECONDS = 20, 60
# These hold nothing of the fleet: the empty page that asks for a link, and the login itself.
_PUBLIC_PATHS = ("/ui", "/ui/login")
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Protection:
    """Wraps the web application. It tells a route its caller's access as `request.state.access`."""

    def __init__(
        self, application: ASGIApp, paths: FleetPaths, *, options: ServerOptions, listener: str, is_unit: bool
    ) -> None:
        self._application = application
        self._origins = {*options.origins, *options.localhost_origins}
        self._hosts = {origin.partition("://")[2] for origin in self._origins}
        self._login_hosts = {origin.partition("://")[2] for origin in options.origins}
        self._link_listener = UNIT_LISTENER if is_unit else listener
        self._listener = listener
        self._tokens = WebSecrets(paths, "token")
        self._links = WebSecrets(paths, "link")
        self._sessions = WebSecrets(paths, "session")
        self._failure_times: deque[float] = deque(maxlen=_MOST_FAILURES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on or refuse it, and add the security headers to either answer."""
        upgrade_guard.exit_if_replaced()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._application)(scope, receive, send_with_headers)

    def record_for(self, headers: Headers) -> SecretRecord | None:
        """Return what a request's bearer token allows, or None if it has no token that is valid now."""
        secret = _bearer_token(headers)
        session = self._sessions.find(secret)
        # Once the port has been free, a worker may have listened on it and been sent the session's secret.
        return session if session and session.listener == self._listener else self._tokens.find(secret)

    def begin_session(self, link_secret: str, headers: Headers) -> str:
        """Use up a login link, and return the secret of a new session with the link's access."""
        if headers["host"].lower() not in self._login_hosts:
            hint = "open the link as `agent_fleet web` has printed it"
            raise FleetError(ErrorCode.FORBIDDEN, "a browser cannot sign in at `localhost`", hint)
        link = self._links.take(link_secret)
        if link is None or link.listener != self._link_listener:
            raise self._failed_login("this link has expired, or has been used", "get a new one: agent_fleet web")
        now = time.time()
        session = SecretRecord(link.access, created_at=now, expires_at=now + _SESSION_SECONDS, listener=self._listener)
        return self._sessions.create(session)

    def end_session(self, headers: Headers) -> None:
        """Delete the session that a request belongs to."""
        self._sessions.take(_bearer_token(headers))

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        hosts, origins = headers.getlist("host"), headers.getlist("origin")
        if len(hosts) != 1 or hosts[0].lower() not in self._hosts or not self._origins.issuperset(origins):
            hint = "use the address that `agent_fleet web` prints, or add yours with --origin"
            return responses.error(FleetError(ErrorCode.FORBIDDEN, "the request's Host or Origin is not ours", hint))
        if scope["path"] in _PUBLIC_PATHS or scope["path"].startswith("/static/"):
            return None
        if record := self.record_for(headers):
            scope.setdefault("state", {})["access"] = record.access
            return None
        if scope["path"] == "/" and "text/html" in headers.get("accept", ""):
            return responses.shell(status=401)  # Its script goes on to /ui, and signs in if the browser has a session.
        hint = "send `Authorization: Bearer TOKEN`; to make a token: agent_fleet web token create NAME"
        if "authorization" not in headers:
            return responses.error(FleetError(ErrorCode.UNAUTHORIZED, "the request has no token", hint))
        return responses.error(self._failed_login("the token is unknown, expired or revoked", hint))

    def _failed_login(self, problem: str, hint: str) -> FleetError:
        """Count a wrong secret, and return its error. A valid secret always works, so nobody can lock the user out."""
        now, times = time.monotonic(), self._failure_times
        if len(times) == _MOST_FAILURES and now - times[0] < _FAILURE_SECONDS:
            problem += f", and {_MOST_FAILURES} logins have failed within {_FAILURE_SECONDS} seconds"
            return FleetError(ErrorCode.TOO_MANY_LOGINS, problem, hint)
        times.append(now)
        return FleetError(ErrorCode.UNAUTHORIZED, problem, hint)


def _bearer_token(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""
