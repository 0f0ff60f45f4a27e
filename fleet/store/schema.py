"""Defines the database's tables, as numbered migrations."""


def _tables_of_records(*names: str) -> str:
    """Return the SQL that creates tables of the shape that tables.py reads."""
    return "".join(
        f"""
        CREATE TABLE {name} (
            seq INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            shelf TEXT NOT NULL,
            open INTEGER NOT NULL,
            record TEXT NOT NULL
        );
        CREATE INDEX {name}_by_shelf ON {name} (shelf, open);
        CREATE INDEX {name}_by_openness ON {name} (open);
        """
        for name in names
    )


# Released names stay. The table `letters` holds inbox items, and the column `shelf` holds a record's group key.
# Only append to this list, because `user_version` counts the migrations that have been applied.
MIGRATIONS = [
    """
    CREATE TABLE workers (
        id TEXT PRIMARY KEY COLLATE NOCASE,
        spawn_id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        state TEXT NOT NULL,
        parent TEXT,
        repository TEXT NOT NULL,
        started_at REAL NOT NULL,
        ended_at REAL,
        -- When it ended, or began to hibernate.
        at_rest_since REAL,
        -- Whether it is being deleted.
        claimed INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX workers_by_spawn ON workers (spawn_id);
    CREATE INDEX workers_by_parent ON workers (parent);
    CREATE INDEX workers_by_start ON workers (started_at);
    CREATE INDEX workers_by_end ON workers (ended_at);
    CREATE INDEX workers_by_rest ON workers (at_rest_since);

    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        worker TEXT NOT NULL,
        spawn_id TEXT NOT NULL,
        state TEXT NOT NULL,
        open INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX messages_by_worker ON messages (worker);
    CREATE INDEX messages_by_spawn ON messages (spawn_id, seq);
    CREATE INDEX open_messages ON messages (spawn_id, seq) WHERE open;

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

    CREATE TABLE findings (
        worker TEXT PRIMARY KEY,
        spawn_id TEXT NOT NULL UNIQUE,
        findings TEXT NOT NULL
    );

    CREATE TABLE letters (
        id TEXT NOT NULL UNIQUE,
        mailbox TEXT NOT NULL,
        sender TEXT NOT NULL,
        kind TEXT NOT NULL,
        text TEXT,
        about TEXT,
        at REAL NOT NULL,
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

    CREATE TABLE cooldowns (
        account TEXT PRIMARY KEY,
        since REAL NOT NULL,
        until REAL NOT NULL,
        is_stated INTEGER NOT NULL,
        tries INTEGER NOT NULL
    );

    CREATE TABLE usage (
        day TEXT NOT NULL,
        worker TEXT NOT NULL,
        role TEXT NOT NULL,
        model TEXT NOT NULL,
        input INTEGER NOT NULL,
        cached INTEGER NOT NULL,
        output INTEGER NOT NULL,
        cost REAL,
        PRIMARY KEY (day, worker, role, model)
    );

    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        worker TEXT NOT NULL,
        manager TEXT NOT NULL,
        kind TEXT NOT NULL,
        text TEXT NOT NULL,
        notable INTEGER NOT NULL
    );

    CREATE TABLE notes (
        seq INTEGER PRIMARY KEY,
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        content TEXT NOT NULL,
        UNIQUE (shelf, key)
    );

    CREATE TABLE settings (
        name TEXT PRIMARY KEY,
        value TEXT NOT NULL
    );
    """,
    _tables_of_records("workspaces", "jobs", "steps", "tasks", "artifacts", "schedules")
    + """
    CREATE TABLE contents (
        artifact TEXT PRIMARY KEY,
        content BLOB NOT NULL
    );
    """,
    """
    CREATE TABLE spending (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        day TEXT NOT NULL,
        worker TEXT NOT NULL,
        role TEXT NOT NULL,
        harness TEXT NOT NULL,
        model TEXT NOT NULL,
        project TEXT NOT NULL,
        task TEXT NOT NULL,
        job TEXT NOT NULL,
        input INTEGER NOT NULL,
        cached INTEGER NOT NULL,
        cache_write INTEGER NOT NULL,
        output INTEGER NOT NULL,
        unpriced INTEGER NOT NULL,
        estimated INTEGER NOT NULL,
        cost REAL,
        -- Whether the row is the sum of a day, and not one call.
        is_merged INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX spending_by_time ON spending (at);
    CREATE INDEX unmerged_spending ON spending (day) WHERE NOT is_merged;

    -- This replaces the table `usage`. Each of its days counts from its local midnight.
    INSERT INTO spending
    SELECT NULL, strftime('%s', day, 'utc'), day, worker, role, '', model, '', '', '',
        input, cached, 0, output, (input + output) * (cost IS NULL), 0, cost, 1
    FROM usage;
    """,
    """
    CREATE TABLE role_notes (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        content TEXT NOT NULL,
        author TEXT,
        at REAL,
        -- The author's rights as JSON. This is empty for a note that may reach every worker of its role.
        rights TEXT NOT NULL,
        UNIQUE (shelf, key, rights)
    );

    -- This replaces the table `notes`, which recorded no authors.
    INSERT INTO role_notes SELECT seq, shelf, key, content, NULL, NULL, '' FROM notes;
    """,
    _tables_of_records("reviews"),
    "ALTER TABLE spending ADD COLUMN assumed REAL NOT NULL DEFAULT 0",
    """
    CREATE TABLE counters (
        name TEXT NOT NULL,
        labels TEXT NOT NULL,
        value INTEGER NOT NULL,
        PRIMARY KEY (name, labels)
    );
    """,
]
