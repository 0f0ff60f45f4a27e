"""Formats the gateway's own errors as the JSON that a model API uses, so that a harness shows the text."""

from __future__ import annotations

import json

from fleet.proxy.peers import HttpError
from fleet.wire import Json

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 413: "request_too_large", 502: "api_error"}


class ApiError(HttpError):
    """Ends a request to a route's server with an error that the clients of all the model APIs can read."""

    def document(self) -> Json:
        """Return the error as JSON. Each API looks for the text in `error.message`."""
        message = str(self) if str(self).startswith("agent-fleet") else f"agent-fleet: {self}"
        error = {"type": _ERROR_TYPES.get(self.status, "invalid_request_error"), "message": message}
        return {"type": "error", "status": self.status, "error": error}

    def body(self) -> tuple[str, bytes]:
        return "application/json", json.dumps(self.document()).encode()
