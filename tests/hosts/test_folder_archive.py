"""What travels when a conversation is saved: no link, no secret, nothing over the limit, and only whole databases."""

import asyncio
import contextlib
import gzip
import io
import os
import socket
import sqlite3
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet.credentials import fingerprints
from fleet.errors import FleetError
from fleet.hosts import folder_archive
from fleet.hosts.folder_archive import Selection
from fleet.model.launch import Checkout
from fleet.model.states import State
from fleet.paths import FleetPaths
from fleet.runner.remote import conversation_calls
from tests.support.records import LAUNCH, a_worker

KEY = "sk-test-0123456789abcdefghijklmnopqrstuv"


@pytest.fixture(autouse=True)
def no_wait_for_quiet(monkeypatch):
    monkeypatch.setattr(folder_archive, "_QUIET_SECONDS", 0)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


def unpack(data, target, most_bytes=2**24):
    return folder_archive.unpack(io.BufferedReader(io.BytesIO(data)), target, most_bytes)


def pack(source, *patterns, most_bytes=2**24, is_conversation=True, known_stamp=""):
    selection = Selection(
        patterns=patterns, most_bytes=most_bytes, is_conversation=is_conversation, known_stamp=known_stamp
    )
    stream = io.BytesIO()
    return folder_archive.pack(source, selection, stream, lambda content: content), stream.getvalue()


def test_only_the_selected_regular_files_travel(tmp_path):
    source, outside = tmp_path / "source", tmp_path / "outside"
    write(outside, {"login": b"secret"})
    write(source, {"auth.json": b"secret", "sessions/a/one.jsonl": b"{}\n{", "data/x.db": b"x", "data/auth": b"secret"})
    (source / "sessions/file").symlink_to(outside / "login")
    (source / "sessions/folder").symlink_to(outside)
    (source / "linked").symlink_to(outside)
    os.mkfifo(source / "sessions/pipe")
    _, data = pack(source, "sessions", "linked", "data/*.db")
    assert unpack(data, tmp_path / "copy")
    assert contents(tmp_path / "copy") == {"sessions/a/one.jsonl": b"{}\n", "data/x.db": b"x"}


def test_files_that_have_not_changed_are_not_sent_again(tmp_path):
    write(tmp_path / "source", {"one": b"1"})
    first, _ = pack(tmp_path / "source", "*")
    _, data = pack(tmp_path / "source", "*", known_stamp=first.stamp)
    assert not unpack(data, tmp_path / "copy")
    write(tmp_path / "source", {"one": b"22"})
    _, data = pack(tmp_path / "source", "*", known_stamp=first.stamp)
    assert unpack(data, tmp_path / "copy") and contents(tmp_path / "copy") == {"one": b"22"}


def test_a_large_artifact_is_left_out_and_named_but_a_conversation_is_whole_or_fails(tmp_path):
    write(tmp_path / "source", {"large": b"x" * 2000, "small": b"x", os.fsdecode(b"odd\xff\n"): b"y"})
    packed, data = pack(tmp_path / "source", "*", most_bytes=1000, is_conversation=False)
    unpack(data, tmp_path / "copy")
    assert packed.left_out == ["large"] and sorted(contents(tmp_path / "copy").values()) == [b"x", b"y"]
    with pytest.raises(FleetError, match="over the limit"):
        pack(tmp_path / "source", "*", most_bytes=1000)


def archive_of(name, kind=tarfile.REGTYPE, content=b""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, len(content), "/etc/passwd"
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(stream.getvalue(), mtime=0)


BAD_ARCHIVES = {
    "a path upwards": archive_of("../escaped"),
    "an absolute path": archive_of("/escaped"),
    "a symbolic link": archive_of("link", tarfile.SYMTYPE),
    "a hard link": archive_of("link", tarfile.LNKTYPE),
    "a pipe": archive_of("pipe", tarfile.FIFOTYPE),
    "too much": archive_of("large", content=bytes(2000)),
    "a cut stream": archive_of("file")[:-4],
    "no archive": b"hello",
}


@pytest.mark.parametrize("fault", BAD_ARCHIVES)
def test_a_bad_archive_is_refused(tmp_path, fault):
    with pytest.raises(FleetError, match="cannot unpack"):
        unpack(BAD_ARCHIVES[fault], tmp_path / "copy", most_bytes=1000)
    assert set(contents(tmp_path)) <= {"copy/file"}


def test_a_file_that_was_not_asked_for_is_refused(tmp_path):
    stream = io.BufferedReader(io.BytesIO(archive_of("settings.json")))
    with pytest.raises(FleetError, match="was not asked for"):
        folder_archive.unpack(stream, tmp_path / "copy", 1000, ["sessions"])
    assert not contents(tmp_path)


def test_a_database_is_copied_with_whole_transactions_while_it_is_written(tmp_path):
    (tmp_path / "source").mkdir()
    has_begun, must_stop = threading.Event(), threading.Event()

    def keep_writing():
        with contextlib.closing(sqlite3.connect(tmp_path / "source/x.db")) as database:
            database.executescript("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=200; CREATE TABLE t (n, pad)")
            while not must_stop.wait(0.002):
                with database:
                    database.executemany("INSERT INTO t VALUES (?, randomblob(500))", [[1], [-1]])
                has_begun.set()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(keep_writing)
        try:
            assert has_begun.wait(60)
            copies = [pack(tmp_path / "source", "x.db*", most_bytes=2**28)[1] for _ in range(5)]
        finally:
            must_stop.set()
        writing.result()
    for number, data in enumerate(copies):
        unpack(data, tmp_path / str(number), most_bytes=2**28)
        assert list(contents(tmp_path / str(number))) == ["x.db"]
        with contextlib.closing(sqlite3.connect(tmp_path / str(number) / "x.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert database.execute("SELECT sum(n) FROM t").fetchall() == [(0,)]


def test_a_key_that_a_run_held_is_overwritten_in_texts_and_databases(tmp_path):
    paths = FleetPaths("fleet", tmp_path, tmp_path)
    checkout = Checkout(id="w", owner="api", root="", source="", repository="", branch="", base="", target=None)
    worker = a_worker(State.STOPPED, launch=LAUNCH.model_copy(update={"checkout": checkout}))
    fingerprints.remember(paths, checkout.id, [KEY])
    source = conversation_calls.folder_of(paths, worker, "harness")
    write(source, {"session.jsonl": f'{{"output": "KEY={KEY}"}}\n'.encode()})
    with contextlib.closing(sqlite3.connect(source / "x.db")) as database:
        database.executescript(f"PRAGMA journal_mode=WAL; CREATE TABLE t (x); INSERT INTO t VALUES ('KEY={KEY}')")
        ours, theirs = socket.socketpair()
        selection = Selection(patterns=["*"], most_bytes=2**20, is_conversation=True)
        asyncio.run(conversation_calls.pack(paths, worker, "harness", selection=selection, stream=theirs))
    asyncio.run(conversation_calls.unpack(ours, tmp_path / "copy", 2**20))
    assert not any(KEY.encode() in content for content in contents(tmp_path / "copy").values())
    with contextlib.closing(sqlite3.connect(tmp_path / "copy/x.db")) as database:
        assert database.execute("SELECT x FROM t").fetchall() == [("KEY=" + "x" * len(KEY),)]
