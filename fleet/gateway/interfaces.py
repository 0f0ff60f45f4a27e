"""Defines what the gateway needs from a meter and from a signer.

Each connection has a thread of its own, so a meter or a signer is called from several threads at once. One `Call` is
never used by two threads at once.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from fleet.gateway_types import Route

# The names of the headers are in lower case.
Headers = list[tuple[str, str]]


class CredentialError(Exception):
    """Says why the gateway has no credential for a request. The worker reads the text, so it must hold no secret."""


class Call(Protocol):
    """Meters one model call. The gateway ends each call with exactly one of `finish` and `abort`.

    The gateway passes data to the call before it passes that data to the worker, so these methods must be quick.
    """

    def start_reply(self, status: int, headers: Mapping[str, str]) -> None:
        """Take the status and the lower-case headers of an HTTP reply. A WebSocket's calls get neither."""

    def feed(self, data: bytes) -> None:
        """Take the next bytes of an HTTP reply's body, which may be split anywhere."""

    def feed_message(self, text: str) -> bool:
        """Take one whole WebSocket message from the server, and return whether the message ends the call."""

    def finish(self) -> None:
        """Record a call whose reply is complete, or that the server never received."""

    def abort(self) -> None:
        """Record a call that the server may have worked on, and whose reply was cut short or never began."""


class Meter(Protocol):
    """Checks the budgets of one run, and meters its model calls."""

    def refusal(self, route: Route) -> str | None:
        """Return why the run may make no more calls, or None if it may. The gateway asks before each model call."""

    def begin(self, route: Route, api: str, path: str, request: bytes) -> Call:
        """Start metering a call. `request` is the body as it was sent, or the `response.create` message."""

    def close(self) -> None:
        """Release what the meter holds. The run has ended, and so have all its calls."""


class Signer(Protocol):
    """Authenticates requests in a way that needs more than a fixed header, as a cloud's signature does."""

    def sign(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        """Return all the headers to send in place of `headers`, or raise `CredentialError`."""

    def renew(self, status: int) -> bool:
        """Get a new credential after a reply of 401 or 403, and return whether to send the request once more."""
