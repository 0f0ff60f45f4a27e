"""Keeps the daemon's connections to shims, and sends messages and commands over them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import Delivery
from fleet.model.worker import Worker
from fleet.runner.interface import HomeRunner
from fleet.wire import Json
from fleet.workers.records import Records

Send = Callable[[Json], None]


class ShimConnections:
    """Holds the connection of each run's shim. None of this needs to survive a crash, since shims connect again."""

    def __init__(self, records: Records, runner: HomeRunner) -> None:
        self._records = records
        self._runner = runner
        # Each of these is keyed by the id of a run.
        self._senders: dict[str, Send] = {}
        self._main_pids: dict[str, int] = {}
        self._last_seen: dict[str, float] = {}
        self._renewals: dict[str, float] = {}
        self._daemon_started = time.monotonic()

    async def is_shim(self, worker: Worker, pid: int) -> bool:
        """Return whether a process that has just connected from a worker's unit is its shim.

        The shim is the unit's main process. It was there before any other, so a reused PID cannot pass for it.
        """
        self.note_contact(worker)
        main_pid = self._main_pids.get(worker.run_id) or await self._runner.main_pid(worker.unit)
        self._main_pids[worker.run_id] = main_pid
        return pid == main_pid

    def note_contact(self, worker: Worker) -> None:
        """Note that a process of a worker's run has just reached the daemon."""
        self._last_seen[worker.run_id] = time.monotonic()

    def last_seen(self, worker: Worker) -> float | None:
        """Return when a run last reached this daemon or its shim hung up, on the monotonic clock."""
        return self._last_seen.get(worker.run_id)

    def renew(self, worker: Worker, request: Json) -> Json:
        """Note that a run's watchdog is renewed now, and return the answer to its shim's request."""
        self._renewals[worker.run_id] = time.monotonic()
        return {"type": "renew", "at": float(request["at"])}

    def last_renewal(self, worker: Worker) -> float:
        """Return the latest time at which the home can have renewed a run's watchdog, on the monotonic clock.

        The previous daemon may have renewed the run just before this one started.
        """
        return self._renewals.get(worker.run_id, self._daemon_started)

    def forget(self, worker: Worker) -> None:
        """Drop what is known about a run that has ended."""
        self._main_pids.pop(worker.run_id, None)
        self._last_seen.pop(worker.run_id, None)
        self._renewals.pop(worker.run_id, None)

    def is_connected(self, worker: Worker) -> bool:
        """Return whether the shim of a worker's current run is connected."""
        return worker.run_id in self._senders

    @contextlib.contextmanager
    def connected(self, worker: Worker, send: Send) -> Iterator[None]:
        """Register a shim's connection for as long as the block lasts, and send it what it may have missed."""
        changes = self._records.changes
        self._senders[worker.run_id] = send
        try:
            # The last daemon may have died between recording these and sending them. The shim drops repeats.
            for message in self._records.store.open_messages(worker.spawn_id):
                if message.state is Delivery.OFFERED:
                    self.send_offer(worker, message)
                if message.interrupted_by:
                    send({"type": "interrupt", "id": message.id})
            changes.needs_reconcile.set()
            changes.notify(worker.id)
            yield
        finally:
            if self._senders.get(worker.run_id) is send:
                del self._senders[worker.run_id]
                if worker.run_id in self._last_seen:
                    self._last_seen[worker.run_id] = time.monotonic()
                changes.notify(worker.id)
                changes.needs_reconcile.set()

    async def send_to_shim(self, worker: Worker, command: Json) -> None:
        """Wait for the shim to connect, then send it a command. The command is not stored or retried."""
        send = await self._records.changes.until([worker.id], lambda: self._senders.get(worker.run_id))
        send(command)

    def send_if_connected(self, worker: Worker, command: Json) -> None:
        """Send a shim a command if it is connected just now."""
        if send := self._senders.get(worker.run_id):
            send(command)

    def send_offer(self, worker: Worker, message: Message) -> None:
        """Send a shim a message that is recorded as offered. A shim that is away gets it when it connects."""
        text = self._records.store.body(message.id)
        if message.kind == "text":
            header = self._records.store.as_on_host(worker, _header(message))  # Our notice may name its folders.
            text = f"{header}\n\n{text}"
        offer = {"type": "offer", "id": message.id, "repeat": message.repeats, "kind": message.kind, "text": text}
        if message.attachments:
            offer["attachments"] = [each._asdict() for each in self._records.store.attachments(message.id)]
        self.send_if_connected(worker, offer)

    def interrupt(self, worker: Worker, message: Message, request_id: str) -> None:
        """End the turn that answers a message, or take the message back if it is still queued."""
        with self._records.workers.changing(worker):
            message.interrupted_by = request_id
            self._records.store.save_message(message)
            if message.state is Delivery.QUEUED:
                reason = Reason(code=ErrorCode.INTERRUPTED, message="it was taken back")
                self._records.messages.close(worker, message, Delivery.INTERRUPTED, reason)
        if message.state is not Delivery.INTERRUPTED:
            self.send_if_connected(worker, {"type": "interrupt", "id": message.id})


def _header(message: Message) -> str:
    """Return the line that tells the model who sent a message. It also keeps a leading "/" from being a command."""
    sender = message.sender
    if message.from_team:
        expectation = "who waits for your reply" if message.asked else "who gets no reply unless you send one"
        sender = f"your teammate {sender}, {expectation}"
    repeat = f", repeated after {message.repeated_after}" if message.repeats else ""
    notice = f"[{message.notice}]\n" if message.notice else ""
    return f"{notice}[Message from {sender}{repeat}]"
