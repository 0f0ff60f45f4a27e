"""Turns a call of a typed async method into a payload for the link, and carries out such calls at the other end.

Arguments and results are checked against the method's annotations. A parameter that is annotated as a socket is not
sent: it is the call's stream.
"""

from __future__ import annotations

import functools
import inspect
import json
import re
import socket
import traceback
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import bounded_json
from fleet.hosts.link import MAX_PAYLOAD_BYTES

Method = Callable[..., Awaitable[Any]]
_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Request(NamedTuple):
    """Holds a call that is ready for the link."""

    payload: bytes
    stream: socket.socket | None


class _Codec:
    """Converts the values of one type to and from JSON."""

    def __init__(self, annotation: Any) -> None:
        # Pydantic takes a config only for a type that has none of its own, so the value travels in a tuple.
        self._adapter = TypeAdapter[Any](tuple[annotation], config=_BYTES_AS_TEXT)

    def dump(self, value: object) -> object:
        return self._adapter.dump_python((value,), mode="json", by_alias=True)[0]

    def load(self, document: object) -> Any:
        return self._adapter.validate_python([document])[0]


class _Signature:
    """Holds the codecs of a method's parameters and of its result."""

    def __init__(self, method: Method) -> None:
        annotations = typing.get_type_hints(method, include_extras=True)
        self.parameters = inspect.signature(method)
        self.result = _Codec(annotations.pop("return"))
        self.stream_name = next((name for name, each in annotations.items() if each is socket.socket), None)
        self.codecs = {name: _Codec(each) for name, each in annotations.items() if name != self.stream_name}


_signature_of = functools.cache(_Signature)


def encode_call(method: Method, args: list[object], kwargs: Mapping[str, object]) -> Request:
    """Return the request for a call of a method with these arguments, which do not include `self`."""
    signature = _signature_of(method)
    given = signature.parameters.bind(None, *args, **kwargs).arguments
    arguments = {name: codec.dump(given[name]) for name, codec in signature.codecs.items() if name in given}
    payload = _encode({"method": method.__qualname__, "arguments": arguments})
    return Request(payload, given.get(signature.stream_name or ""))


def decode_result(method: Method, payload: bytes) -> Any:
    """Return a call's result, or raise the error that it ended with. Raise `ValueError` if the payload is neither."""
    try:
        document = bounded_json.loads(payload)
        if "error" not in document:
            return _signature_of(method).result.load(document["result"])
        code, message, hint = _Codec(tuple[str, str, str]).load(document["error"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"the result of {method.__qualname__} is malformed") from error
    if not re.fullmatch("[a-z_]{1,50}", code):
        raise ValueError(f"the error of {method.__qualname__} has a malformed code")
    raise FleetError(ErrorCode(code), _storable(message), _storable(hint))


def _storable(text: str) -> str:
    """Return a text without halves of surrogate pairs, which JSON can carry but a record cannot hold."""
    return text.encode(errors="replace").decode()


class Dispatcher:
    """Carries out the calls that arrive on a link. Only the public methods of the given classes can be called."""

    def __init__(self, instances: Mapping[type, object]) -> None:
        self._targets: dict[str, tuple[Method, Method]] = {
            method.__qualname__: (method, getattr(instance, name))
            for owner, instance in instances.items()
            for name, method in vars(owner).items()
            if inspect.iscoroutinefunction(method) and not name.startswith("_")
        }

    async def __call__(self, payload: bytes, stream: socket.socket | None) -> bytes:
        """Carry out one call, and return the payload of its result or of its error."""
        try:
            return await self._carry_out(payload, stream)
        except FleetError as error:
            failure = error
        except OSError as error:
            failure = FleetError(ErrorCode.SYSTEM, str(error))
        except Exception as error:
            traceback.print_exception(error)
            failure = FleetError(ErrorCode.INTERNAL, repr(error))
        if stream:
            stream.close()
        return _encode({"error": [failure.code, failure.message, failure.hint]})

    async def _carry_out(self, payload: bytes, stream: socket.socket | None) -> bytes:
        try:
            document = bounded_json.loads(payload)
            declared, target = self._targets[document["method"]]
            signature = _signature_of(declared)
            arguments = {name: signature.codecs[name].load(value) for name, value in document["arguments"].items()}
            if stream:
                arguments[signature.stream_name] = stream
            signature.parameters.bind(None, **arguments)
        except ValidationError:  # Its text describes every bad value, and there may be very many.
            raise FleetError(ErrorCode.USAGE, f"an argument of {declared.__qualname__} is malformed") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FleetError(ErrorCode.USAGE, f"the call is malformed: {error!r}") from None
        return _encode({"result": signature.result.dump(await target(**arguments))})


def _encode(document: object) -> bytes:
    payload = json.dumps(document, separators=(",", ":")).encode()
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise FleetError(ErrorCode.TOO_LARGE, f"cannot send over {MAX_PAYLOAD_BYTES:,} bytes at once between hosts")
    return payload
