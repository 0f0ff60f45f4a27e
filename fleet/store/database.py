"""Opens the SQLite database, and stores workers, messages and transcripts. The daemon is its only writer."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.model.attachment import Attachment, fingerprints
from fleet.model.host import KnownHost
from fleet.model.job import Job, Step
from fleet.model.message import Message, TranscriptEntry
from fleet.model.review import Review
from fleet.model.states import AWAKE, ENDED, MESSAGE_MOVES, OPEN, WORKER_MOVES, Delivery, IllegalMove, State
from fleet.model.team import Schedule, Task
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.store.artifacts import Artifacts
from fleet.store.counts import Counts
from fleet.store.file_systems import USE_A_LOCAL_DISK, network_kind
from fleet.store.journal import Journal
from fleet.store.limits import Cooldowns, read_cooldowns
from fleet.store.mail import Mail
from fleet.store.notes import Notes
from fleet.store.schema import MIGRATIONS
from fleet.store.space import Space
from fleet.store.spending import Spending
from fleet.store.tables import Table
from fleet.wire_types import Finding

# A wait for a lock blocks the daemon, so it is short. The daemon is the only writer, so no lock is expected.
_BUSY_SECONDS = 1
KEPT_EACH, _ENTRY_CHARS = 20_000, 2**18
_KEPT_TOMBSTONES = 10_000
# A page of a transcript ends at either limit.
_PAGE_ENTRIES, _PAGE_CHARS = 200, 2**18
_WITH_WRITE_AHEAD_LOG = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = {4 * 2**20};
    -- NORMAL survives any crash of ours. A power cut may lose the last commits, but damages nothing.
    PRAGMA synchronous = NORMAL;
"""
_WITH_ROLLBACK_JOURNAL = """
    -- Without a log, a commit has to wait for a reader such as `doctor`.
    PRAGMA busy_timeout = 15000;
    -- Under an exclusive lock, a log from an earlier release is read without shared memory.
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA locking_mode = NORMAL;
    -- With this journal, anything less can damage the file in a power cut.
    PRAGMA synchronous = FULL;
"""
_SETTINGS = """
    -- Some builds overwrite every freed page, which copies all that is deleted into the write-ahead log.
    PRAGMA secure_delete = FAST;
    PRAGMA foreign_keys = ON;
"""


def database_error(path: Path, error: sqlite3.Error) -> FleetError:
    """Return the error to show for a failure of SQLite, with a hint that fits its cause."""
    if is_damage(error):
        hint = "`agent_fleet doctor --fix` moves it aside, and rebuilds the records of live workers"
    elif kind := network_kind(path):
        hint = f"its file system, {kind}, may be full or have no working locks; {USE_A_LOCAL_DISK}"
    elif "locked" in str(error):
        hint = f"close the program that has it open; `fuser {path}` names it"
    else:
        hint = "check the disk's free space, and the file's permissions"
    return FleetError(
        ErrorCode.DATABASE, f"cannot use the database {path}: {error}", f"{hint}. `agent_fleet stop` works meanwhile"
    )


def is_damage(error: sqlite3.Error) -> bool:
    """Return whether an error means that the database file is damaged."""
    return type(error) is sqlite3.DatabaseError or "no such table" in str(error)


def read_only(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Open the database for a process that is not the daemon, and so must not write."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True))


def read_worker(path: Path, worker_id: str) -> Worker | None:
    """Return a worker's record without the daemon, if there is one."""
    record = _read_record(path, "SELECT record FROM workers WHERE id = ?", worker_id)
    return Worker.model_validate_json(record) if record else None


def read_workspace(path: Path, workspace_id: str) -> Workspace | None:
    """Return a workspace's record without the daemon, if there is one."""
    record = _read_record(path, "SELECT record FROM workspaces WHERE id = ?", workspace_id)
    return Workspace.model_validate_json(record) if record else None


def _read_record(path: Path, query: str, row_id: str) -> str | None:
    """Read one record without the daemon."""
    if not path.exists():
        return None
    try:
        with read_only(path) as database:
            row = database.execute(query, [row_id]).fetchone()
    except sqlite3.Error as error:
        raise database_error(path, error) from error
    return row[0] if row else None


def read_active_cooldowns(path: Path) -> dict[str, Cooldown]:
    """Return the accounts that are at a usage limit. A new fleet has no database yet, and routing works without one."""
    with contextlib.suppress(sqlite3.Error), read_only(path) as database:
        return read_cooldowns(database)
    return {}


class Store:
    """Holds the connection to the database, which it creates or migrates first."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None, timeout=_BUSY_SECONDS)
        is_on_a_network = network_kind(path) is not None
        if is_on_a_network:  # This comes first, since any query would open an earlier log.
            self._db.executescript(_WITH_ROLLBACK_JOURNAL)
        if self._db.execute("PRAGMA page_count").fetchone() == (0,):
            # This needs the write lock, and takes effect only in a new file. Space converts an older one.
            self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        if not is_on_a_network:
            self._db.executescript(_WITH_WRITE_AHEAD_LOG)
        self._db.executescript(_SETTINGS)
        [[version]] = self._db.execute("PRAGMA user_version")
        if version > len(MIGRATIONS):
            message = f"cannot open {path}: a newer agent-fleet wrote it (format {version})"
            raise FleetError(ErrorCode.DATABASE, message, "upgrade agent-fleet: agent_fleet update --execute")
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {migration}; PRAGMA user_version = {number}; COMMIT")
        self.mail, self.journal, self.limits = Mail(self._db), Journal(self._db), Cooldowns(self._db)
        self.notes, self.workspaces = Notes(self._db), Table(self._db, "workspaces", Workspace)
        self.tasks, self.schedules = Table(self._db, "tasks", Task), Table(self._db, "schedules", Schedule)
        self.artifacts, self.space = Artifacts(self._db), Space(self._db, path)
        self.jobs, self.steps = Table(self._db, "jobs", Job), Table(self._db, "steps", Step)
        self.reviews = Table(self._db, "reviews", Review)
        self.spending = Spending(self._db)
        self.counts = Counts(self._db)
        # The added hosts by their names, for the views of remote workers. The daemon keeps this current in memory.
        self.hosts: dict[str, KnownHost] = {}

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's changes together, or not at all. A nested transaction joins the outer one."""
        if self._db.in_transaction:
            yield
            return
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def worker(self, worker_id: str) -> Worker | None:
        """Return the worker with this id, in any case of its letters, if there is one."""
        return next(iter(self._workers("id = ?", worker_id)), None)

    def worker_of_spawn(self, spawn_id: str) -> Worker | None:
        """Return the worker whose latest spawn has this id, if there is one."""
        return next(iter(self._workers("spawn_id = ?", spawn_id)), None)

    def worker_of_mailbox(self, mailbox: str) -> Worker | None:
        """Return the worker that owns an inbox, if it still has that conversation."""
        worker = self.worker(mailbox[1:].partition(" ")[0])
        return worker if worker and worker.mailbox == mailbox else None

    def workspace_of(self, worker: Worker) -> Workspace | None:
        """Return the private workspace that a worker is in, if it is in one."""
        return self.workspaces.get(worker.launch.checkout.id) if worker.launch.checkout else None

    def changed_workspace(self) -> Workspace | None:
        """Return any workspace whose files may have changed since its last snapshot."""
        return next((row for row in self.workspaces.open() if row.changes != row.seen), None)

    def live_workers(self) -> list[Worker]:
        """Return the workers that have not ended."""
        return self._workers("ended_at IS NULL")

    def awake_workers(self) -> list[Worker]:
        """Return the workers that are queued, running or held at a terminal."""
        return self._workers("at_rest_since IS NULL")

    def awake_worker(self, worker_id: str) -> Worker | None:
        """Return the worker with this id if it is queued, running or held at a terminal."""
        return next(iter(self._workers("id = ? AND +at_rest_since IS NULL", worker_id)), None)

    def workers_of(self, controller: Worker) -> list[Worker]:
        """Return the live workers that a controller manages directly."""
        return self._workers("parent = ? AND +ended_at IS NULL", controller.mailbox)

    def workers_since(self, moment: float, *, also: Iterable[str] = ()) -> Iterator[Worker]:
        """Yield the live workers, those that ended after this moment, and those named in `also`, oldest first."""
        query = """
            SELECT id, started_at FROM workers WHERE ended_at IS NULL OR ended_at > ?
            UNION SELECT id, started_at FROM workers WHERE id IN (SELECT value FROM json_each(?))
            ORDER BY started_at
        """
        return self._each_worker(query, moment, json.dumps(list(also)))

    def workers_at_rest_before(self, moment: float) -> list[Worker]:
        """Return the workers that ended or hibernated before a time, and those claimed for deletion."""
        return self._workers("at_rest_since < ? OR claimed ORDER BY at_rest_since", moment)

    def newest_workers(self) -> Iterator[Worker]:
        """Yield every worker, newest first."""
        return self._each_worker("SELECT id FROM workers ORDER BY started_at DESC")

    def worker_ids(self) -> list[str]:
        """Return the id of every worker."""
        return [worker_id for [worker_id] in self._db.execute("SELECT id FROM workers")]

    def live_runs(self) -> dict[str, str]:
        """Return the id of each live spawn, with the id of its latest run."""
        return dict(self._db.execute("SELECT spawn_id, run_id FROM workers WHERE ended_at IS NULL"))

    def is_live(self, spawn_or_run: str) -> bool:
        """Return whether an id is that of a live worker's spawn or run."""
        query = "SELECT 1 FROM workers WHERE ended_at IS NULL AND ? IN (spawn_id, run_id)"
        return self._db.execute(query, [spawn_or_run]).fetchone() is not None

    def live_repositories(self) -> list[str]:
        """Return the repositories that live workers are in."""
        return [path for [path] in self._db.execute("SELECT DISTINCT repository FROM workers WHERE ended_at IS NULL")]

    def save_worker(self, worker: Worker) -> State | None:
        """Store a worker's record, and return the worker's earlier state. An illegal change of state is refused."""
        before = None
        if row := self._db.execute("SELECT spawn_id, run_id, state FROM workers WHERE id = ?", [worker.id]).fetchone():
            is_new_spawn, is_new_run, before = row[0] != worker.spawn_id, row[1] != worker.run_id, State(row[2])
            revives = before in ENDED and worker.state is not before
            # Only a new spawn revives a worker, and only a start begins a run: a late writer can do neither.
            if (
                is_new_spawn != revives
                or (is_new_run and not is_new_spawn and (worker.state is not State.STARTING or before in AWAKE))
                or worker.state not in {before, *WORKER_MOVES[before]}
            ):
                raise IllegalMove(f"{worker.id}: {before} in run {row[1]} to {worker.state} in run {worker.run_id}")
        at_rest = worker.ended_at or (
            worker.hibernated_at if worker.state is State.HIBERNATED and not worker.at_terminal else None
        )
        identity = [worker.id, worker.spawn_id, worker.run_id, worker.state, worker.parent, worker.launch.repository]
        self._db.execute(
            "INSERT OR REPLACE INTO workers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
            [*identity, worker.started_at, worker.ended_at, at_rest, worker.model_dump_json()],
        )
        return before

    def claim(self, worker: Worker, *, release: bool = False) -> None:
        """Mark a worker's record for deletion, or release it. Any later save of the record releases it too."""
        self._db.execute("UPDATE workers SET claimed = ? WHERE spawn_id = ?", [not release, worker.spawn_id])

    def is_claimed(self, worker: Worker) -> bool:
        """Return whether a worker's record is marked for deletion."""
        return bool(
            self._db.execute("SELECT 1 FROM workers WHERE spawn_id = ? AND claimed", [worker.spawn_id]).fetchone()
        )

    def delete_worker(self, worker: Worker, conversations: Iterable[str]) -> None:
        """Delete a worker's record, messages, inbox items and the transcripts of these conversations."""
        self._db.execute("DELETE FROM letters WHERE mailbox = ?", [worker.mailbox])
        self._db.execute("DELETE FROM letters WHERE sender = ?", [worker.id])
        for table, column in (("workers", "id"), ("messages", "worker"), ("findings", "worker")):
            self._db.execute(f"DELETE FROM {table} WHERE {column} = ?", [worker.id])
        for conversation in conversations:
            self.delete_transcript(conversation)

    def delete_transcript(self, conversation: str) -> None:
        """Delete the transcript of a conversation, and the review of its work."""
        self.reviews.delete(conversation)
        self._db.execute("DELETE FROM transcript WHERE conversation = ?", [conversation])

    def as_on_host(self, worker: Worker, text: str) -> str:
        """Return a text in which the paths of a worker's folders are as they are on its host."""
        host = self.hosts.get(worker.runs_on or worker.host or "")
        return host.to_host(text) if host else text

    def setting(self, name: str) -> str | None:
        """Return a small value that the daemon keeps for itself, if it has been saved."""
        row = self._db.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return str(row[0]) if row else None

    def save_setting(self, name: str, value: str) -> None:
        """Store a small value that the daemon keeps for itself."""
        self._db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, value])

    def message(self, message_id: str) -> Message | None:
        """Return the message with this id, if there is one."""
        return next(iter(self._messages("id = ?", message_id)), None)

    def open_messages(self, spawn_id: str | None = None) -> list[Message]:
        """Return the queued and unanswered messages of one spawn, or of all, oldest first."""
        if spawn_id is None:
            return self._messages("open ORDER BY spawn_id, seq")
        return self._messages("open AND spawn_id = ? ORDER BY seq", spawn_id)

    def count_open_messages(self, spawn_id: str) -> int:
        """Return how many queued and unanswered messages a spawn has."""
        return int(
            self._db.execute("SELECT count(*) FROM messages WHERE open AND spawn_id = ?", [spawn_id]).fetchone()[0]
        )

    def last_message(self, spawn_id: str) -> Message | None:
        """Return a spawn's latest message from a manager. Teammates' messages and our own do not count."""
        where = "json_extract(record, '$.mailbox') IS NOT NULL AND json_extract(record, '$.from_team') IS NOT TRUE"
        return next(iter(self._messages(f"spawn_id = ? AND {where} ORDER BY seq DESC LIMIT 1", spawn_id)), None)

    def last_check(self, spawn_id: str) -> Message | None:
        """Return the latest check command that a spawn was given, such as that of `run --check`."""
        where = "spawn_id = ? AND json_extract(record, '$.kind') = 'check' ORDER BY seq DESC LIMIT 1"
        return next(iter(self._messages(where, spawn_id)), None)

    def last_asked(self, spawn_id: str, mailbox: str) -> Message | None:
        """Return the latest message whose reply a sender waits for. Only the last few can still be awaited."""
        latest = self._messages("spawn_id = ? ORDER BY seq DESC LIMIT 8", spawn_id)
        return next((message for message in latest if message.asked and message.mailbox == mailbox), None)

    def message_interrupted_by(self, spawn_id: str, request_id: str) -> Message | None:
        """Return the message that a request has interrupted, if there is one."""
        where = "spawn_id = ? AND json_extract(record, '$.interrupted_by') = ?"
        return next(iter(self._messages(where, spawn_id, request_id)), None)

    def add_message(self, message: Message, body: str, attachments: Sequence[Attachment] = ()) -> None:
        """Store a new message with its text and its files."""
        message.attachments = fingerprints(attachments)
        self._db.execute(
            "INSERT INTO messages (id, worker, spawn_id, state, open, record) VALUES (?, ?, ?, ?, 1, ?)",
            [message.id, message.worker, message.spawn_id, message.state, message.model_dump_json()],
        )
        self._db.execute("INSERT INTO texts VALUES (?, 'body', ?)", [message.id, body])
        if attachments:
            self._db.execute("INSERT INTO texts VALUES (?, 'attachments', ?)", [message.id, json.dumps(attachments)])

    def save_message(self, message: Message, reply: str | None = None) -> None:
        """Store a message's new state, and its reply if it has one. An illegal change of state is refused."""
        [[before]] = self._db.execute("SELECT state FROM messages WHERE id = ?", [message.id])
        if message.state not in {before, *MESSAGE_MOVES[Delivery(before)]}:
            raise IllegalMove(f"message {message.id}: {before} to {message.state}")
        self._db.execute(
            "UPDATE messages SET state = ?, open = ?, record = ? WHERE id = ?",
            [message.state, message.state in OPEN, message.model_dump_json(), message.id],
        )
        if reply is not None:
            self._db.execute("INSERT INTO texts VALUES (?, 'reply', ?)", [message.id, reply])
        # A task that was never offered goes to the next spawn of its worker, which needs its files too.
        is_unoffered_task = message.id == message.spawn_id and not message.offered_at
        if message.attachments and message.state not in OPEN and not is_unoffered_task:
            self._db.execute("DELETE FROM texts WHERE message = ? AND part = 'attachments'", [message.id])

    def attachments(self, message_id: str) -> list[Attachment]:
        """Return the files of a message that its worker may still be offered."""
        return [Attachment(*each) for each in json.loads(self._text(message_id, "attachments") or "[]")]

    def body(self, message_id: str) -> str:
        """Return a message's text."""
        return self._text(message_id, "body") or ""

    def reply(self, message_id: str) -> str | None:
        """Return the reply to a message, or None if it has none."""
        return self._text(message_id, "reply")

    def save_findings(self, worker: Worker, findings: list[Finding]) -> None:
        """Store the results of a sandbox's proof, apart from the worker's record, which is read far more often."""
        self._db.execute(
            "INSERT OR REPLACE INTO findings VALUES (?, ?, ?)", [worker.id, worker.spawn_id, json.dumps(findings)]
        )

    def findings(self, spawn_id: str) -> list[Finding]:
        """Return the results of the latest proof of a spawn's sandbox."""
        row = self._db.execute("SELECT findings FROM findings WHERE spawn_id = ?", [spawn_id]).fetchone()
        return list(json.loads(row[0])) if row else []

    def add_entry(self, conversation: str, at: float, kind: str, label: str, text: str) -> None:
        """Append an entry to a transcript. A very long text is cut."""
        row = [conversation, at, kind, label, text if len(text) <= _ENTRY_CHARS else f"{text[:_ENTRY_CHARS]}\n[Cut.]"]
        self._db.execute("INSERT INTO transcript VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def trim(self) -> None:
        """Delete the oldest entries, items, messages and tombstones, which would otherwise pile up for months."""
        over = "SELECT {0} FROM {1} GROUP BY {0} HAVING count(*) > ?"
        for table, column, is_done in (
            ("transcript", "conversation", "1"),
            ("letters", "mailbox", "read_by IS NOT NULL"),
            ("messages", "worker", "NOT open AND id NOT IN (SELECT id FROM letters WHERE read_by IS NULL)"),
        ):
            for [key] in self._db.execute(over.format(column, table), [KEPT_EACH]).fetchall():
                last = f"SELECT seq FROM {table} WHERE {column} = ? ORDER BY seq DESC LIMIT 1 OFFSET {KEPT_EACH}"
                self._db.execute(
                    f"DELETE FROM {table} WHERE {column} = ? AND {is_done} AND seq <= ({last})", [key, key]
                )
        with self.transaction():
            self.spending.merge_old_rows()
        tombstones = "SELECT seq FROM artifacts WHERE open = 0 ORDER BY seq DESC LIMIT -1 OFFSET ?"
        old_contents = f"SELECT id FROM artifacts WHERE seq IN ({tombstones})"
        self._db.execute(f"DELETE FROM contents WHERE artifact IN ({old_contents})", [_KEPT_TOMBSTONES])
        self._db.execute(f"DELETE FROM artifacts WHERE seq IN ({tombstones})", [_KEPT_TOMBSTONES])

    def entries_after(self, conversation: str, seq: int) -> list[TranscriptEntry]:
        """Return the next page of a transcript, oldest first. The page is empty at the transcript's end."""
        return self._page("conversation = ? AND seq > ? ORDER BY seq", conversation, seq)

    def first_messages(self, conversation: str, count: int) -> list[str]:
        """Return the texts of the first messages that a transcript holds."""
        where = "conversation = ? AND kind IN ('message', 'undelivered')"
        rows = self._db.execute(
            f"SELECT text FROM transcript WHERE {where} ORDER BY seq LIMIT ?", [conversation, count]
        )
        return [text for [text] in rows]

    def entries_before(self, conversation: str, seq: int) -> list[TranscriptEntry]:
        """Return the previous page of a transcript, newest first. The page is empty at the transcript's start."""
        return self._page("conversation = ? AND seq < ? ORDER BY seq DESC", conversation, seq)

    def _text(self, message_id: str, part: str) -> str | None:
        row = self._db.execute("SELECT text FROM texts WHERE message = ? AND part = ?", [message_id, part]).fetchone()
        return str(row[0]) if row else None

    def _workers(self, where: str, *values: object) -> list[Worker]:
        rows = self._db.execute(f"SELECT record FROM workers WHERE {where}", values)
        return [Worker.model_validate_json(record) for [record] in rows]

    def _each_worker(self, query: str, *values: object) -> Iterator[Worker]:
        """Yield the workers whose ids a query selects, holding one record at a time.

        No cursor stays open meanwhile, since that would keep the database from shrinking.
        """
        for worker_id, *_ in self._db.execute(query, values).fetchall():
            if worker := self.worker(worker_id):
                yield worker

    def _messages(self, where: str, *values: object) -> list[Message]:
        rows = self._db.execute(f"SELECT record FROM messages WHERE {where}", values)
        return [Message.model_validate_json(record) for [record] in rows]

    def _page(self, where: str, *values: object) -> list[TranscriptEntry]:
        query = f"SELECT seq, at, kind, label, text FROM transcript WHERE {where} LIMIT {_PAGE_ENTRIES}"
        page, chars = [], 0
        # A cursor that stayed open would keep the write-ahead log from being emptied.
        with contextlib.closing(self._db.execute(query, values)) as rows:
            for entry in map(TranscriptEntry._make, rows):
                page.append(entry)
                chars += len(entry.text)
                if chars >= _PAGE_CHARS:
                    break
        return page
