"""A driver for a harness that speaks JSON-RPC."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Port, as_text, cause_of
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Plan

Handler = Callable[[Json], None]


class RpcDriver(Driver):
    def __init__(self, plan: Plan, port: Port) -> None:
        super().__init__(plan, port)
        self._ids = itertools.count(1)
        self._pending: dict[int, tuple[Handler, Handler]] = {}

    @abc.abstractmethod
    def on_notification(self, method: str, params: Json) -> None: ...

    @abc.abstractmethod
    def on_request(self, method: str, params: Json) -> Json | None:
        """The result, or None for a method that we don't offer."""

    def request(self, method: str, params: Json, done: Handler | None = None, refused: Handler | None = None) -> None:
        request_id = next(self._ids)
        self._pending[request_id] = (done or _ignore, refused or _ignore)
        self.port.write({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    def notify(self, method: str, params: Json) -> None:
        self.port.write({"jsonrpc": "2.0", "method": method, "params": params})

    def forget_requests(self) -> None:
        self._pending.clear()

    def refuse_start(self, error: Json) -> None:
        text = describe(error)
        self.cannot_start(text, needs_login=cause_of(None, text) == "auth")

    def receive(self, message: Json) -> None:
        # The harness numbers its own requests too, so only "method" tells one from an answer to ours.
        method, params = message.get("method"), message.get("params") or {}
        if method and "id" in message:
            result = self.on_request(method, params)
            unknown = {"error": {"code": -32601, "message": f"nobody is here to answer {method}"}}
            answer = unknown if result is None else {"result": result}
            self.port.write({"jsonrpc": "2.0", "id": message["id"], **answer})
        elif method:
            self.on_notification(method, params)
        elif handlers := self._pending.pop(message.get("id", 0), None):
            done, refused = handlers
            if "error" in message:
                refused(message["error"])
            else:
                done(message.get("result") or {})


def describe(error: Json) -> str:
    return f"{error.get('message')} {as_text(error.get('data'))}".strip()


def _ignore(_: Json) -> None:
    pass
