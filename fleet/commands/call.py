"""One request, as the daemon hands it to a command."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fleet.paths import Home, start_ticks, user_home
from fleet.wire import OPERATOR, Json

if TYPE_CHECKING:
    from fleet.store.records import Worker
    from fleet.workers.authority import Caller
    from fleet.workers.supervisor import Supervisor


async def nothing_to_drain() -> None:
    """Return at once, for a caller whose notes do not go to a socket."""


class Call(NamedTuple):
    # Stays the same when a client repeats the request to a restarted daemon.
    id: str
    sent_at: float
    caller: Caller
    cwd: str | None
    env: Mapping[str, str]
    # Whether a person is there to see progress.
    watched: bool
    # Each PID with its start time, where the daemon can't see the caller's processes.
    processes: Mapping[int, int] | None
    fleet: Supervisor
    # Sends the caller a note before the result: {"warning": text}, {"info": text} or {"entry": entry}.
    note: Callable[[Json], None]
    # Waits until the caller has read the notes so far. A command that streams entries awaits it after each one.
    drain: Callable[[], Awaitable[None]] = nothing_to_drain

    @property
    def home(self) -> Home:
        return self.fleet.home

    @property
    def repository(self) -> str:
        """A worker's is its own, wherever it says that it is."""
        from fleet.workers.checkouts import repository_of

        if self.caller.worker:
            return self.caller.worker.launch.repository
        return repository_of(Path(self.cwd or "/"), user_home(self.env), self.home)

    def leave_running(self) -> None:
        """For a command whose work outlives it."""
        from fleet.systemd.diagnosis import ends_at_logout

        if not self.fleet.has_warned_of_logout and not self.caller.worker and ends_at_logout():
            self.fleet.has_warned_of_logout = True
            self.note({"warning": "workers end when you log out, unless you run `loginctl enable-linger`"})
        self.fleet.keep_timer()

    def manages(self, worker: Worker) -> bool:
        from fleet.workers.authority import manages

        return manages(self.fleet.ledger.store, self.caller, worker)

    def manager_is_alive(self, worker: Worker) -> bool | None:
        """None for a manager that is only a name, such as a script's."""
        store = self.fleet.ledger.store
        if worker.parent:
            return (parent := store.worker_of_mailbox(worker.parent)) is not None and parent.ended_at is None
        if (process := store.mail.process_of(worker.manager)) is None:
            return None
        pid, started = process
        return started == (start_ticks(pid) if self.processes is None else self.processes.get(pid))

    def can_adopt(self, worker: Worker, *, force: bool = False) -> bool:
        """Tell whether `adopt --all` takes a worker: it is in this repository, and its manager's process is gone."""
        if worker.parent or worker.manager in (OPERATOR, self.caller.mailbox):
            return False
        return self.is_in_this_repository(worker) and (force or self.manager_is_alive(worker) is False)

    def is_in_this_repository(self, worker: Worker) -> bool:
        return worker.launch.repository == self.repository

    def dismiss(self, sender: str, *kinds: str) -> None:
        """Mark as read this worker's or job's letters that tell the caller only what its result does."""
        mail, mailbox = self.fleet.ledger.store.mail, self.caller.mailbox
        told = [letter.id for letter in mail.unread(mailbox) if letter.sender == sender and letter.kind in kinds]
        mail.mark_read(mailbox, told, self.id)
