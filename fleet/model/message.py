"""Defines the messages to a worker, and what the worker says while it answers them."""

from __future__ import annotations

import time
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel

from fleet.model.reason import Reason
from fleet.model.states import Delivery
from fleet.model.usage import Usage


class Recipient(Protocol):
    """Names a worker and its current spawn. `Worker` fits this, and cannot be imported here without a cycle."""

    id: str
    spawn_id: str


class Question(BaseModel):
    """Holds a worker's question to its manager or, if it has options, to a person."""

    id: str
    text: str
    options: list[str]


class Verdict(BaseModel):
    """Holds what a pipeline's checking stage found."""

    passed: bool
    notes: str = ""
    flags: list[str] = []


class Statement(BaseModel):
    """Holds what a worker said about its task through `complete`."""

    # `refused` stands for a call that was not valid, and its summary is the error. The worker may have meant `blocked`.
    kind: Literal["done", "no_change", "blocked", "refused"]
    summary: str = ""


class Message(BaseModel):
    """Holds the state of a message to a worker. Its text and its reply may be large, so they are stored apart."""

    id: str
    worker: str
    spawn_id: str
    sender: str
    # Only a text is shown to the model. A check is a shell command, and `describe` asks for the harness's models.
    kind: Literal["text", "check", "describe"] = "text"
    # Where its sender is told how it ended.
    mailbox: str | None = None
    from_team: bool = False
    # Whether its sender waits for the reply.
    asked: bool = False
    is_checkpoint: bool = False
    is_nudge: bool = False
    # Nobody sent it. It stands for a turn that the harness started by itself, so the turn can be seen and interrupted.
    is_unprompted: bool = False
    # How often it has gone back to the queue, and after what.
    repeats: int = 0
    repeated_after: str = ""
    crashes: int = 0
    # With `--on-limit switch`: how its move to another harness stands, and the spawns that have had it there.
    switch: Literal["under_way", "failed"] | None = None
    stand_ins: list[str] = []
    # For the copy that a stand-in gets: the id of the worker that has the original.
    switched_from: str | None = None
    offered_at: float = 0
    # For a task: the id of the request that sent the same text again.
    echoed_by: str | None = None
    # The worker's notice, as it was when this was offered.
    notice: str = ""
    # The hash of each attached file, by its name. The contents are stored apart, until the worker has its copies.
    attachments: dict[str, str] = {}
    steer: bool = False
    state: Delivery = Delivery.QUEUED
    created_at: float
    # The id of the request that asked to interrupt it.
    interrupted_by: str | None = None
    # The fingerprint of the access token that it was offered with, and when the provider rejected that.
    token: str | None = None
    rejected_at: float | None = None
    usage: Usage = Usage()
    # Whether the model stopped at its token limit, so that the reply is incomplete.
    is_cut: bool = False
    # Whether the host that answered it was lost before the home had saved the files of that turn.
    is_work_lost: bool = False
    exit_code: int | None = None
    # Given during its turn, by a pipeline's checking stage.
    verdict: Verdict | None = None
    # What the worker said through `complete` during this turn, and the questions that it asked during it.
    statement: Statement | None = None
    questions: list[Question] = []
    reason: Reason | None = None

    @classmethod
    def to(cls, worker: Recipient, message_id: str, *, sender: str, **fields: Any) -> Message:
        """Return a new message to a worker's current spawn. The caller stores it."""
        return cls(
            id=message_id, worker=worker.id, spawn_id=worker.spawn_id, sender=sender, created_at=time.time(), **fields
        )


class TranscriptEntry(NamedTuple):
    """Holds one item of a transcript."""

    seq: int
    at: float
    kind: str
    label: str
    text: str
