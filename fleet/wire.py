"""Defines what travels between the daemon and a shim, which is one JSON object on each line.

A shim outlives the daemon that started it, even across an upgrade. Add fields; never change or drop one.

    shim    {"type": "hello", "needsPlan": bool}
    daemon  {"type": "welcome", "acked": N, "plan": Plan or null}, or {"type": "refused"}
            The welcome of a run that has a watchdog also has "watchdogSeconds".
    daemon  {"type": "offer", "id", "repeat", "kind", "text"}, {"type": "interrupt", "id"}, {"type": "ack", "seq"}
            An offer may also have "attachments", a list of {"name", "base64"}.
    daemon  {"type": "hibernate"}, just before the SIGTERM that is no real end
    daemon  {"type": "network", "forwarded"}, after a grant has changed the proxy's policy
    daemon  {"type": "terminal", "socket", "harness", "command", "env"}, for `shell` and `open`
    shim    {"type": "event", "seq": N, "event": Event}
    shim    {"type": "watchdog", "at": T}, in a run that has a watchdog. T is the time on the shim's own clock.
    daemon  {"type": "renew", "at": T}
"""

from __future__ import annotations

import json
from collections.abc import Iterable

from fleet.quick_typing import Any

Json = dict[str, Any]

MAX_LINE_BYTES = 128 * 2**20
# The limits for a task or a message, and for a shared file or all the attachments of one message.
MAX_TEXT_BYTES = 16 * 2**20
MAX_FILE_BYTES = 10 * 2**20
MAX_SCHEMA_BYTES = 100_000
# The most that one text from a harness, such as a reply, may take as JSON. A longer one is cut.
MAX_STRING_BYTES = 32 * 2**20
# How often the daemon shows a waiting caller that it still runs.
HEARTBEAT_SECONDS = 2

# In a request's `attach`, this stands between a file's name and its content.
ATTACHED_CONTENT = "/base64,"
# The name of our MCP server in a harness's settings.
SERVER_NAME = "fleet"
# The name of a caller who is a person, and not an agent.
OPERATOR = "operator"
# The scopes that a worker can have, from the narrowest to the widest.
SCOPES = ("worker", "project_controller", "cluster_controller")


def encode(message: object) -> bytes:
    """Return a message as one line of JSON."""
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def is_on_another_host(worker_socket: str) -> bool:
    """Return whether a worker socket is a host's, which leads to the daemon only while the home can reach that host."""
    return "/agent-fleet-for-" in worker_socket


class RepeatedKey(ValueError):
    """Reports that a key has two different values in one map, so one of them would be lost."""


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Make a map of these keys and values, and raise `RepeatedKey` if that would lose a value."""
    found: Json = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise RepeatedKey(f"the key {key!r} is given twice")
        found[key] = value
    return found
