"""Carries the library's calls to a fleet: over the daemon's socket on this machine, or over the HTTP API."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import ssl
from collections.abc import Callable, Mapping
from typing import Protocol
from urllib.parse import quote, urlencode, urlsplit

from fleet.client import Client
from fleet.commands.local.output_schema import send_with_files
from fleet.dispatch import dispatch
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.wire import Json

OnNote = Callable[[Json], None]

_CONNECT_SECONDS = 20
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


class Connection(Protocol):
    """Makes one call. Both methods block, and `hang_up` comes from another thread."""

    def call(self, name: str, arguments: Json, on_note: OnNote) -> Json | None:
        """Run a command and return its result. Its warnings, and the entries of a stream, go to `on_note`."""

    def hang_up(self) -> None:
        """End the call early."""


class LocalConnection:
    """Makes a call as the command line does."""

    def __init__(self, *, env: Mapping[str, str], folder: str, manager: str | None) -> None:
        self._client = Client(env, lambda _: None, manager)
        self._client.folder = folder

    def call(self, name: str, arguments: Json, on_note: OnNote) -> Json | None:
        """Run a command in this process or in the daemon, wherever it belongs."""
        self._client.on_note = on_note
        try:
            return dispatch(COMMANDS[name], arguments, self._client)
        except OSError as error:
            raise FleetError(ErrorCode.SYSTEM, str(error), "check that path, and its permissions") from error

    def hang_up(self) -> None:
        """End the call. The daemon stops the worker of a `run`."""
        self._client.hang_up()


def check_url(url: str) -> None:
    """Refuse a server's address that is no web address, or to which the token would travel unencrypted."""
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme not in ("http", "https"):
        raise FleetError(ErrorCode.USAGE, f"{url!r} is no server's address", "give one like http://127.0.0.1:7420")
    if parts.scheme == "http" and parts.hostname not in _LOOPBACK_NAMES:
        raise FleetError(ErrorCode.USAGE, f"cannot send a token to {url} without TLS", "use https://, or an SSH tunnel")


class HttpConnection:
    """Makes a call to the server of `agent_fleet web`."""

    def __init__(self, *, url: str, token: str, project: str | None, ssl_context: ssl.SSLContext | None) -> None:
        self._url = url
        self._token = token
        self._project = project
        parts = urlsplit(url)
        self._http = (
            http.client.HTTPSConnection(parts.netloc, timeout=_CONNECT_SECONDS, context=ssl_context)
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=_CONNECT_SECONDS)
        )
        self._socket: socket.socket | None = None
        self._has_hung_up = False

    def call(self, name: str, arguments: Json, on_note: OnNote) -> Json | None:
        """Run a command on the server. The files of `attach` and `output_schema` are read on this machine."""
        try:
            with contextlib.closing(self._http):
                if name == "worker-events" or (name == "events" and arguments.get("follow")):
                    self._follow(name, arguments, on_note)
                    return None
                _check_is_served(name, arguments)
                return send_with_files(arguments, lambda sent: self._post(name, sent))
        except (OSError, http.client.HTTPException, ValueError) as error:
            hint = "check that `agent_fleet web` is serving there. If the call was sent, it may have been carried out"
            raise FleetError(ErrorCode.DAEMON, f"no answer from {self._url}: {error}", hint) from error

    def hang_up(self) -> None:
        """End the call. The server then ends its own call to the daemon."""
        self._has_hung_up = True
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _post(self, name: str, arguments: Json) -> Json:
        path = f"/api/v1/{name.replace(' ', '/')}"
        return dict(json.load(self._request("POST", path, {"project": self._project}, json.dumps(arguments))))

    def _follow(self, name: str, arguments: Json, on_note: OnNote) -> None:
        """Pass on the server-sent events of a stream, until the server says that the stream is over."""
        path, query = "/api/v1/events", {"since": arguments.get("since")}
        if name == "worker-events":
            path = f"/api/v1/workers/{quote(arguments['id'], safe='')}/events"
            query = {"since": arguments["after"], "until": "ended" if arguments["untilEnded"] else None}
        kind = "entry"
        for line in self._request("GET", path, query, None):
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "event":
                kind = value
            elif field == "data":
                data = json.loads(value)
                if kind == "end":
                    return
                if kind == "error":
                    raise FleetError.from_json(data)
                on_note({"entry": data} if kind == "entry" else data)
                kind = "entry"
        raise ConnectionError("the stream was cut, or its token was revoked")

    def _request(self, method: str, path: str, query: Json, body: str | None) -> http.client.HTTPResponse:
        self._http.connect()
        self._socket = self._http.sock
        self._http.sock.settimeout(None)  # A command waits for as long as its own timeout says.
        if self._has_hung_up:
            raise ConnectionAbortedError("the call was cancelled")
        given = urlencode({key: value for key, value in query.items() if value is not None})
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        self._http.request(method, f"{path}?{given}" if given else path, body, headers)
        response = self._http.getresponse()
        if response.status == 200:
            return response
        if response.headers.get_content_type() != "application/json":
            raise ConnectionError(f"it sent the status {response.status}")
        raise FleetError.from_json(json.load(response))


def _check_is_served(name: str, arguments: Json) -> None:
    """Refuse an argument that the HTTP API would leave out, because only a person at the machine may give it."""
    for parameter in COMMANDS[name].parameters:
        if parameter.arg.for_people and parameter.key in arguments:
            problem = f"`{parameter.name}` cannot be given over the HTTP API"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, "leave it out, or use the library on the fleet's machine")
