"""Defines the base class of the drivers whose harnesses speak JSON-RPC."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, as_text
from fleet.drivers.causes import cause_of
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan

Handler = Callable[[Json], None]

_METHOD_NOT_FOUND = -32601


class RpcDriver(Driver):
    """Matches the harness's answers to our requests, and passes its own requests and notifications to a subclass."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        self._ids = itertools.count(1)
        self._pending: dict[int, tuple[Handler, Handler]] = {}

    @abc.abstractmethod
    def on_notification(self, method: str, params: Json) -> None:
        """Handle a message from the harness that needs no answer."""

    @abc.abstractmethod
    def on_request(self, method: str, params: Json) -> Json | None:
        """Return the result for a request from the harness, or None for a method that we don't offer."""

    def request(
        self, method: str, params: Json, done: Handler | None = None, *, refused: Handler | None = None
    ) -> None:
        """Send a request. Its result is passed to `done`, and its error to `refused`."""
        request_id = next(self._ids)
        self._pending[request_id] = (done or _ignore, refused or _ignore)
        self.shim.write({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    def notify(self, method: str, params: Json) -> None:
        """Send a message that has no answer."""
        self.shim.write({"jsonrpc": "2.0", "method": method, "params": params})

    def forget_requests(self) -> None:
        """Drop the handlers of all pending requests, before the harness is restarted."""
        self._pending.clear()

    def on_start_error(self, error: Json) -> None:
        """End the run because the harness answered a step of the handshake with this error."""
        text = error_text(error)
        self.report_start_failure(text, needs_login=cause_of(None, text) == "auth")

    def receive(self, message: Json) -> None:
        """Pass a request, a notification or an answer to its handler."""
        # The harness numbers its own requests too, so only "method" tells one from an answer to ours.
        method = message.get("method")
        params = message.get("params") or {}
        if method and "id" in message:
            result = self.on_request(method, params)
            unknown = {"error": {"code": _METHOD_NOT_FOUND, "message": f"nobody is here to answer {method}"}}
            answer = unknown if result is None else {"result": result}
            self.shim.write({"jsonrpc": "2.0", "id": message["id"], **answer})
        elif method:
            self.on_notification(method, params)
        elif handlers := self._pending.pop(message.get("id", 0), None):
            done, refused = handlers
            if "error" in message:
                refused(message["error"])
            else:
                done(message.get("result") or {})


def error_text(error: Json) -> str:
    """Return the message and the data of a JSON-RPC error as one text."""
    return f"{error.get('message')} {as_text(error.get('data'))}".strip()


def _ignore(_: Json) -> None:
    pass
