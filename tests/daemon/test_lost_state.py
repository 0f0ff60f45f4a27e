"""The daemon never reports a success that it wrote into a deleted or replaced database."""

import contextlib
import sqlite3

from fleet.paths import delete_tree
from tests.support.user import eventually, finish


def test_a_deleted_state_folder_fails_the_open_requests_and_the_next_command_starts_afresh(tiny):
    tiny.ok("spawn", "--id=one", "hang")
    asking = tiny.start("ask", "one", "waiting")
    eventually(lambda: tiny.status("one")["queuedMessages"] == 1)
    daemon = tiny.daemon()
    daemon.suspend()
    delete_tree(tiny.paths.state)
    daemon.resume()
    assert tiny.cli("send", "one", "lost").returncode == 1
    failed = finish(asking)
    assert failed.returncode == 1 and "was deleted or replaced" in failed.stderr
    assert tiny.ok("run", "--id=two", "kept")["reply"] == "kept"
    tiny.daemon().kill()
    assert [worker["id"] for worker in tiny.ok("list")["workers"]] == ["two"]
    eventually(lambda: tiny.units() == [])


def test_a_deleted_log_loses_nothing_and_a_replaced_database_is_used_undamaged(tiny):
    database, backup = tiny.paths.database, tiny.paths.state / "backup"

    def names():
        return [note["name"] for note in tiny.ok("scratch", "list")["artifacts"]]

    tiny.ok("scratch", "add", "first")
    database.with_name("state.db-wal").unlink()
    assert tiny.fails("scratch", "add", "refused")["error"]["code"] == "database"
    assert names() == ["first"]

    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(backup)])
    tiny.ok("scratch", "add", "after the backup")
    backup.rename(database)
    assert "was deleted or replaced" in tiny.fails("scratch", "add", "refused")["error"]["message"]
    assert names() == ["first"]
    with contextlib.closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
