"""Defines the states of workers and of messages, and the moves between them. The store refuses any other move."""

from __future__ import annotations

from enum import StrEnum


class State(StrEnum):
    """Names the states of a worker."""

    QUEUED = "queued"
    STARTING = "starting"
    IDLE = "idle"
    WORKING = "working"
    WAITING = "waiting"
    HIBERNATED = "hibernated"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"
    LOST = "lost"


class Delivery(StrEnum):
    """Names the states of a message."""

    QUEUED = "queued"
    OFFERED = "offered"
    SEEN = "seen"
    ANSWERED = "answered"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


ENDED = frozenset({State.STOPPED, State.FAILED, State.LOST})
READY = frozenset({State.IDLE, State.WORKING, State.WAITING})
AWAKE = frozenset({State.STARTING, *READY, State.STOPPING})
OPEN = frozenset({Delivery.QUEUED, Delivery.OFFERED, Delivery.SEEN})

# Every end goes through STOPPING, which is left only once the cgroup is proved empty.
WORKER_MOVES: dict[State, set[State]] = {
    State.QUEUED: {State.STARTING, State.STOPPING},
    State.STARTING: {State.IDLE, State.STOPPING},
    State.IDLE: {State.WORKING, State.WAITING, State.STOPPING},
    State.WORKING: {State.IDLE, State.WAITING, State.STOPPING},
    State.WAITING: {State.IDLE, State.WORKING, State.STOPPING},
    State.HIBERNATED: {State.QUEUED, State.STARTING, State.STOPPING},
    State.STOPPING: {State.HIBERNATED, State.QUEUED, *ENDED},
    State.STOPPED: {State.QUEUED, State.STARTING},
    State.FAILED: {State.QUEUED, State.STARTING},
    State.LOST: {State.QUEUED, State.STARTING},
}

MESSAGE_MOVES: dict[Delivery, set[Delivery]] = {
    Delivery.QUEUED: {Delivery.OFFERED, Delivery.INTERRUPTED, Delivery.FAILED},
    # A message goes back to QUEUED only when it is to be repeated, as after a restart.
    Delivery.OFFERED: {Delivery.SEEN, Delivery.QUEUED, Delivery.ANSWERED, Delivery.INTERRUPTED, Delivery.FAILED},
    Delivery.SEEN: {Delivery.QUEUED, Delivery.ANSWERED, Delivery.INTERRUPTED, Delivery.FAILED},
    Delivery.ANSWERED: set(),
    Delivery.INTERRUPTED: set(),
    Delivery.FAILED: set(),
}


class IllegalMove(Exception):
    """Reports a change of state that is not allowed. This is always a bug, and never the user's mistake."""
