"""Defines the results of sending messages to workers, and of waiting for their replies."""

from __future__ import annotations

from typing import Any

from fleet.results.base import Result
from fleet.results.views import MemberView, MessageReceipt, MessageView, UsageView, WorkerView, WorkerWithReply


class SendResult(Result):
    """Confirms a message. `duplicate` says that it only repeated the worker's task, and is not delivered again."""

    # A caller that manages the worker gets a whole WorkerView.
    worker: MemberView
    message: MessageView
    duplicate: bool


class AskResult(Result):
    """Holds a worker's reply to a message, and what the reply cost."""

    # A caller that manages the worker gets a whole WorkerView.
    worker: MemberView
    message: MessageView
    reply: str | None
    usage: UsageView
    # The value in the reply, if the call had an output schema.
    output: Any = None


class SkippedWorker(Result):
    """Says why a worker did not get a broadcast."""

    id: str
    reason: str


class BroadcastResult(Result):
    """Lists the ids of the workers that got a broadcast, and the workers that could not take it."""

    sent: list[str]
    skipped: list[SkippedWorker]


class WaitResult(Result):
    """Lists the workers that are done or ask something, each with its latest reply."""

    workers: list[WorkerWithReply]


class InterruptResult(Result):
    """Shows a worker after an interrupt. `interrupted` is false if it had no turn to end."""

    worker: WorkerView
    interrupted: bool


class IntercomSendResult(Result):
    """Confirms a message. If the recipient is the caller's manager, `worker` is left out."""

    worker: MemberView | None = None
    message: MessageReceipt
    duplicate: bool


class IntercomAskResult(Result):
    """Holds the answer to a question. An answer from the caller's manager has only `reply`."""

    worker: MemberView | None = None
    message: MessageView | None = None
    reply: str | None
    usage: UsageView | None = None
