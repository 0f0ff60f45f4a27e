"""Calls Nomad's HTTP API over TLS, without blocking the event loop."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

import h11
from pydantic import TypeAdapter, ValidationError

from fleet.errors import ErrorCode, FleetError, shorten
from fleet.wire import Json

_SECONDS_TO_ANSWER = 15
# Nomad holds a blocking query for this long if nothing changes, and adds up to a sixteenth.
_SECONDS_TO_BLOCK = 120
_LARGEST_REPLY = 64 * 2**20

Result = TypeVar("Result")


class Access(NamedTuple):
    """Holds the address of Nomad's API, and the credentials for it."""

    address: str
    # Without an authority's certificate, those of the system are trusted.
    ca_cert: str | None
    client_cert: str | None
    client_key: str | None
    token: str
    # This tells the user what to do when Nomad does not answer or refuses a request.
    hint: str
    namespace: str = "default"
    region: str | None = None
    tls_server_name: str | None = None


class Refused(FleetError):
    """Reports that Nomad answered a request with an error."""

    def __init__(self, status: int, text: str, hint: str) -> None:
        self.status = status
        self.text = shorten(" ".join(text.split()), 300)
        super().__init__(ErrorCode.HOST_SETUP, f"Nomad refused a request ({status}): {self.text}", hint)


class Api:
    """Sends requests to one cluster. Its constructor reads the certificates, so call that in a thread."""

    def __init__(self, access: Access) -> None:
        self.access = access
        try:
            self._tls = ssl.create_default_context(cafile=access.ca_cert)
            # Python 3.13 would refuse an authority that lacks optional extensions, although Nomad accepts it.
            self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if access.client_cert:
                # The empty password keeps OpenSSL from asking for one at a terminal.
                self._tls.load_cert_chain(access.client_cert, access.client_key, password="")
        except OSError as error:
            files = ", ".join(dict.fromkeys(filter(None, [access.ca_cert, access.client_cert, access.client_key])))
            message = f"cannot load the certificates for Nomad from {files}: {error}"
            raise FleetError(ErrorCode.HOST_SETUP, message, access.hint) from None

    async def get(self, path: str, shape: TypeAdapter[Result], **query: str) -> Result:
        """Return the object at a path."""
        body, _ = await self._request("GET", path, query)
        return self._parse(body, shape, path)

    async def watch(
        self, path: str, shape: TypeAdapter[Result], index: int, query: Mapping[str, str]
    ) -> tuple[Result, int]:
        """Wait until the object at a path is newer than an index, or for two minutes. Return it with its index."""
        blocking = {**query, "index": str(index), "wait": f"{_SECONDS_TO_BLOCK}s"}
        extra_seconds = _SECONDS_TO_BLOCK * 17 / 16 if index else 0
        body, new_index = await self._request("GET", path, blocking, extra_seconds=extra_seconds)
        return self._parse(body, shape, path), new_index

    async def post(self, path: str, document: Json | None = None) -> int:
        """Send a change, and return the index at which Nomad has stored it."""
        _, index = await self._request("POST", path, {}, document=document or {})
        return index

    async def delete(self, path: str, **query: str) -> None:
        """Delete the object at a path."""
        await self._request("DELETE", path, query)

    def _parse(self, body: bytes, shape: TypeAdapter[Result], path: str) -> Result:
        try:
            return shape.validate_json(body)
        except ValidationError as error:
            message = f"the answer of {self.access.address} to {path} is not Nomad's: {error.errors()[0]['msg']}"
            raise FleetError(ErrorCode.HOST_SETUP, message, self.access.hint) from None

    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        *,
        document: Json | None = None,
        extra_seconds: float = 0,
    ) -> tuple[bytes, int]:
        access = self.access
        scope = {"namespace": access.namespace, **({"region": access.region} if access.region else {})}
        url = urlsplit(access.address)
        body = b"" if document is None else json.dumps(document).encode()
        headers = [("Host", url.netloc), ("Content-Length", str(len(body))), ("X-Nomad-Token", access.token)]
        target = f"{url.path.rstrip('/')}{path}?{urlencode({**scope, **query})}"
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER + extra_seconds):
                response, reply = await self._exchange(h11.Request(method=method, target=target, headers=headers), body)
        except (OSError, ValueError, h11.ProtocolError) as error:
            message = f"Nomad's server at {access.address} does not answer ({_cause_of(error)})"
            raise FleetError(ErrorCode.HOST_SETUP, message, access.hint) from None
        if response.status_code != 200:
            raise Refused(response.status_code, reply.decode(errors="replace"), access.hint)
        index = dict(response.headers).get(b"x-nomad-index", b"")
        return reply, int(index) if index.isdigit() else 0

    async def _exchange(self, request: h11.Request, body: bytes) -> tuple[h11.Response, bytes]:
        url = urlsplit(self.access.address)
        server_name = self.access.tls_server_name or url.hostname
        reader, writer = await asyncio.open_connection(
            url.hostname, url.port or 443, ssl=self._tls, server_hostname=server_name
        )
        try:
            connection = h11.Connection(h11.CLIENT)
            for event in (request, h11.Data(body), h11.EndOfMessage()):
                writer.write(connection.send(event) or b"")
            return await _read_response(connection, reader)
        finally:
            writer.transport.abort()  # A polite close would wait for a server that may have stopped.


async def _read_response(connection: h11.Connection, reader: asyncio.StreamReader) -> tuple[h11.Response, bytes]:
    response, body = None, bytearray()
    while len(body) <= _LARGEST_REPLY:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            connection.receive_data(await reader.read(2**16))
        elif isinstance(event, h11.Response):
            response = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif response and isinstance(event, h11.EndOfMessage):
            return response, bytes(body)
        elif isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
    raise ValueError("its reply is too large")


def _cause_of(error: Exception) -> str:
    """Return a short phrase for a failed request."""
    if isinstance(error, TimeoutError):
        return "the request timed out"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {(error.reason or 'unknown').lower().replace('_', ' ')}"
    if isinstance(error, ConnectionError | h11.RemoteProtocolError):
        return "it closed the connection"
    if isinstance(error, h11.LocalProtocolError):  # Its message would quote the token.
        return "the address or the token has a character that HTTP does not allow"
    return str(error)
