"""The SQLite database. The daemon is its only writer."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from fleet.errors import FleetError
from fleet.store.mail import Mail
from fleet.store.records import Entry, Message, Worker
from fleet.store.states import ENDED, MESSAGE_MOVES, OPEN, WORKER_MOVES, Delivery, IllegalMove, State
from fleet.wire import Finding

# Append only: `user_version` counts those that have been applied.
MIGRATIONS = [
    """
    CREATE TABLE workers (
        id TEXT PRIMARY KEY COLLATE NOCASE,
        run_id TEXT NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        record TEXT NOT NULL
    );
    CREATE INDEX workers_by_run ON workers (run_id);
    CREATE INDEX workers_by_end ON workers (ended_at);

    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        run_id TEXT NOT NULL,
        state TEXT NOT NULL,
        open INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX messages_by_run ON messages (run_id, seq);
    CREATE INDEX open_messages ON messages (run_id, seq) WHERE open;

    CREATE TABLE texts (
        message TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
        part TEXT NOT NULL,
        text TEXT NOT NULL,
        PRIMARY KEY (message, part)
    );

    CREATE TABLE transcript (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        conversation TEXT NOT NULL,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        label TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX transcript_by_conversation ON transcript (conversation, seq);
    """,
    """
    CREATE TABLE findings (
        run_id TEXT PRIMARY KEY,
        findings TEXT NOT NULL
    );

    CREATE TABLE letters (
        id TEXT NOT NULL UNIQUE,
        mailbox TEXT NOT NULL,
        sender TEXT NOT NULL,
        kind TEXT NOT NULL,
        about TEXT,
        at REAL NOT NULL,
        text TEXT,
        read_by TEXT,
        seq INTEGER PRIMARY KEY AUTOINCREMENT
    );
    CREATE INDEX letters_by_mailbox ON letters (mailbox, seq);
    CREATE INDEX letters_by_sender ON letters (sender, mailbox, read_by);
    CREATE INDEX letters_by_subject ON letters (about);
    CREATE INDEX letters_by_reader ON letters (read_by, mailbox, seq);

    CREATE TABLE managers (
        name TEXT PRIMARY KEY,
        pid INTEGER NOT NULL,
        start_ticks INTEGER NOT NULL
    );
    """,
]


def database_error(path: Path, error: sqlite3.Error) -> FleetError:
    hint = "check the disk's free space. If the file is damaged: run `agent_fleet stop --all`, then move it aside"
    return FleetError("database", f"cannot use the database {path}: {error}", hint)


def read_only(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """For a process that is not the daemon, and so must not write."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True))


def peek_at_worker(path: Path, worker_id: str) -> Worker | None:
    if not path.exists():
        return None
    try:
        with read_only(path) as database:
            row = database.execute("SELECT record FROM workers WHERE id = ?", [worker_id]).fetchone()
    except sqlite3.Error as error:
        raise database_error(path, error) from error
    return Worker.model_validate_json(row[0]) if row else None


class Store:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        # NORMAL survives any crash of ours. A power cut may lose the last commits, but damages nothing.
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        [[version]] = self._db.execute("PRAGMA user_version")
        if version > len(MIGRATIONS):
            message = f"cannot open {path}: a newer agent-fleet wrote it (format {version})"
            raise FleetError("database", message, "upgrade agent-fleet")
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {migration}; PRAGMA user_version = {number}; COMMIT")
        self.mail = Mail(self._db)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def worker(self, worker_id: str) -> Worker | None:
        return next(iter(self._workers("id = ?", worker_id)), None)

    def worker_of_run(self, run_id: str) -> Worker | None:
        return next(iter(self._workers("run_id = ?", run_id)), None)

    def worker_of_mailbox(self, mailbox: str) -> Worker | None:
        worker = self.worker(mailbox[1:].partition(" ")[0])
        return worker if worker and worker.mailbox == mailbox else None

    def live_workers(self) -> list[Worker]:
        return self._workers("ended_at IS NULL")

    def workers_since(self, moment: float) -> list[Worker]:
        """Live workers, and those that ended after this moment."""
        return self._workers("ended_at IS NULL OR ended_at > ?", moment)

    def worker_ids(self) -> list[str]:
        return [worker_id for [worker_id] in self._db.execute("SELECT id FROM workers")]

    def save_worker(self, worker: Worker) -> None:
        if row := self._db.execute("SELECT run_id, state FROM workers WHERE id = ?", [worker.id]).fetchone():
            run_id, before = row[0], State(row[1])
            # Only an ended worker gets a new run, and only a new run revives one: a late writer can do neither.
            if (run_id != worker.run_id) != (before in ENDED) or worker.state not in {before, *WORKER_MOVES[before]}:
                raise IllegalMove(f"{worker.id}: {before} in run {run_id} to {worker.state} in run {worker.run_id}")
        self._db.execute(
            "INSERT OR REPLACE INTO workers VALUES (?, ?, ?, ?, ?)",
            [worker.id, worker.run_id, worker.state, worker.ended_at, worker.model_dump_json()],
        )

    def message(self, message_id: str) -> Message | None:
        return next(iter(self._messages("id = ?", message_id)), None)

    def open_messages(self, run_id: str | None = None) -> list[Message]:
        """Those of one run, or of all, oldest first."""
        if run_id is None:
            return self._messages("open ORDER BY run_id, seq")
        return self._messages("open AND run_id = ? ORDER BY seq", run_id)

    def last_message(self, run_id: str) -> Message | None:
        """The latest from above. A teammate's never takes its place."""
        where = "json_extract(record, '$.kind') = 'text' AND json_extract(record, '$.from_team') IS NOT TRUE"
        return next(iter(self._messages(f"run_id = ? AND {where} ORDER BY seq DESC LIMIT 1", run_id)), None)

    def last_asked(self, run_id: str, mailbox: str) -> Message | None:
        """Among the latest few, which is where one that is still awaited will be."""
        latest = self._messages("run_id = ? ORDER BY seq DESC LIMIT 8", run_id)
        return next((message for message in latest if message.asked and message.mailbox == mailbox), None)

    def message_interrupted_by(self, run_id: str, request_id: str) -> Message | None:
        where = "run_id = ? AND json_extract(record, '$.interrupted_by') = ?"
        return next(iter(self._messages(where, run_id, request_id)), None)

    def add_message(self, message: Message, body: str) -> None:
        self._db.execute(
            "INSERT INTO messages (id, run_id, state, open, record) VALUES (?, ?, ?, 1, ?)",
            [message.id, message.run_id, message.state, message.model_dump_json()],
        )
        self._db.execute("INSERT INTO texts VALUES (?, 'body', ?)", [message.id, body])

    def save_message(self, message: Message, reply: str | None = None) -> None:
        [[before]] = self._db.execute("SELECT state FROM messages WHERE id = ?", [message.id])
        if message.state not in {before, *MESSAGE_MOVES[Delivery(before)]}:
            raise IllegalMove(f"message {message.id}: {before} to {message.state}")
        self._db.execute(
            "UPDATE messages SET state = ?, open = ?, record = ? WHERE id = ?",
            [message.state, message.state in OPEN, message.model_dump_json(), message.id],
        )
        if reply is not None:
            self._db.execute("INSERT INTO texts VALUES (?, 'reply', ?)", [message.id, reply])

    def body(self, message_id: str) -> str:
        return self._text(message_id, "body") or ""

    def reply(self, message_id: str) -> str | None:
        return self._text(message_id, "reply")

    def save_findings(self, run_id: str, findings: list[Finding]) -> None:
        """Apart from the worker's record, which is read and written far more often."""
        self._db.execute("INSERT OR REPLACE INTO findings VALUES (?, ?)", [run_id, json.dumps(findings)])

    def findings(self, run_id: str) -> list[Finding]:
        row = self._db.execute("SELECT findings FROM findings WHERE run_id = ?", [run_id]).fetchone()
        return list(json.loads(row[0])) if row else []

    def add_entry(self, conversation: str, at: float, kind: str, label: str, text: str) -> None:
        self._db.execute("INSERT INTO transcript VALUES (NULL, ?, ?, ?, ?, ?)", [conversation, at, kind, label, text])

    def entries_after(self, conversation: str, seq: int) -> list[Entry]:
        return list(self._entries("conversation = ? AND seq > ? ORDER BY seq", conversation, seq))

    def newest_entries(self, conversation: str) -> Iterator[Entry]:
        return self._entries("conversation = ? ORDER BY seq DESC", conversation)

    def _text(self, message_id: str, part: str) -> str | None:
        row = self._db.execute("SELECT text FROM texts WHERE message = ? AND part = ?", [message_id, part]).fetchone()
        return str(row[0]) if row else None

    def _workers(self, where: str, *values: object) -> list[Worker]:
        rows = self._db.execute(f"SELECT record FROM workers WHERE {where}", values)
        return [Worker.model_validate_json(record) for [record] in rows]

    def _messages(self, where: str, *values: object) -> list[Message]:
        rows = self._db.execute(f"SELECT record FROM messages WHERE {where}", values)
        return [Message.model_validate_json(record) for [record] in rows]

    def _entries(self, where: str, *values: object) -> Iterator[Entry]:
        rows = self._db.execute(f"SELECT seq, at, kind, label, text FROM transcript WHERE {where}", values)
        return map(Entry._make, rows)
