import asyncio
import contextlib
import sqlite3

import pytest

from fleet.store import space
from fleet.store.database import Store

MB = 2**20


@pytest.fixture
def old_store(tmp_path):
    """Return a store whose file has no incremental vacuum, as in release 0.1.0, with 10 MB kept and 10 MB deleted."""
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    store = Store(tmp_path / "state.db")
    with store.transaction():
        for conversation in ["kept", "deleted"] * 500:
            store.add_entry(conversation, 0, "text", "", "x" * 20_000)
    store.delete_transcript("deleted")
    return store


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_an_old_database_shrinks_and_then_keeps_shrinking(old_store, tmp_path):
    assert size(tmp_path) > 19 * MB
    asyncio.run(old_store.space.reclaim())
    assert size(tmp_path) < 11 * MB and old_store.entries_after("kept", 0)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        assert database.execute("PRAGMA auto_vacuum").fetchone() == (2,)
    old_store.delete_transcript("kept")
    asyncio.run(old_store.space.reclaim())
    assert size(tmp_path) < MB


@pytest.mark.parametrize("quick_bytes", [0, 100 * MB], ids=["large", "small"])
def test_no_write_fails_or_is_lost_during_a_rewrite(old_store, tmp_path, monkeypatch, quick_bytes):
    monkeypatch.setattr(space, "_QUICK_REWRITE_BYTES", quick_bytes)

    async def write_meanwhile():
        reclaiming, count = asyncio.create_task(old_store.space.reclaim()), 0
        while not reclaiming.done():
            await asyncio.sleep(0.005)
            count += 1
            old_store.save_setting(f"write {count}", "kept")
        await reclaiming
        await old_store.space.reclaim()
        return count

    count = asyncio.run(write_meanwhile())
    assert all(old_store.setting(f"write {number + 1}") for number in range(count)) and size(tmp_path) < 11 * MB
