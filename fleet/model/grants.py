"""Defines what is stored about the grants that a live worker has asked for, or has yet to be restarted for."""

from __future__ import annotations

from pydantic import BaseModel


class RequestedGrant(BaseModel):
    """Holds the grant that a worker has asked for. Nothing about it has been checked against the host."""

    # The id of the question in which a person is asked to approve the request.
    question: str
    # One of read, write, socket, env, mcp and host.
    kind: str
    value: str
    # Whether the worker's network admits only its model, so that a host also needs `--network allowlist`.
    needs_allowlist: bool = False


class PendingGrant(BaseModel):
    """Describes the grants that are in a worker's launch record, but not yet in its sandbox."""

    # The flags that gave the grants, without the values of variables.
    flags: list[str]
    # Whether the restart may end processes that the worker has left running.
    force: bool = False
    # Whether such processes have put the restart off until the end of the next turn.
    is_held: bool = False
    # Whether the worker and its manager have been told of that delay.
    was_reported: bool = False
