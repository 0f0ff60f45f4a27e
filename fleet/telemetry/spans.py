"""Defines a finished span as the daemon hands it to the exporter, and the ids that connect spans."""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple, TypedDict

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")

AttributeValue = str | int | float


class Parent(NamedTuple):
    """Says where a span belongs. Both ids are hexadecimal, and `span` is empty for the root of a trace."""

    trace: str
    span: str = ""
    # The caller's own decision to record the trace, if the caller has passed a trace on.
    is_sampled: bool | None = None

    def below(self, *identity: object) -> Parent:
        """Return the `Parent` for the children of the span that has this identity."""
        return self._replace(span=span_id(*identity))


class Span(TypedDict):
    """Describes one finished span. Its times are in seconds since 1970."""

    name: str
    id: str
    parent: Parent
    start: float
    end: float
    attributes: dict[str, AttributeValue]


def span_id(*identity: object) -> str:
    """Return the id of a span. It follows from what the span stands for, so a new daemon works out the same id."""
    return _digest(identity)[:16]


def top_of_trace(traceparent: str, *identity: object) -> Parent:
    """Return the `Parent` of an outermost span, which is the caller's W3C `traceparent` or else a new trace."""
    if given := _TRACEPARENT.fullmatch(traceparent.strip()):
        return Parent(given[1], given[2], is_sampled=bool(int(given[3], 16) & 1))
    return Parent(_digest(identity)[-32:])


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode(errors="replace")).hexdigest()
