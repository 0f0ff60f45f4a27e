"""A state folder on a network file system. Only the kernel's table of mounts is imitated."""

import shutil
import sqlite3

import pytest

from fleet.maintenance.database_check import check_database
from fleet.mountinfo import MountTable
from fleet.store.database import Store, database_error, read_only
from fleet.store.file_systems import network_kind


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Return a function that makes a folder seem to be a file system of some type, and returns that folder."""
    folder = tmp_path / "mounted"
    folder.mkdir()

    def as_kind(kind):
        lines = f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:50 / {folder} rw - {kind} server:/home rw\n"
        monkeypatch.setattr(MountTable, "read", lambda: MountTable(lines.encode()))
        return folder

    return as_kind


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "9p", "lustre", "fuse.sshfs", "ext4", "zfs", "fuse.fuse-overlayfs"])
def test_the_file_system_is_found_through_a_link_and_before_the_folder_exists(mount, tmp_path, kind):
    (tmp_path / "link").symlink_to(mount(kind))
    is_local = kind in ("ext4", "zfs", "fuse.fuse-overlayfs")
    assert network_kind(tmp_path / "link/state/state.db") == (None if is_local else kind)
    assert network_kind(tmp_path / "state.db") is None


def test_a_database_that_had_a_log_keeps_its_last_commits_and_needs_no_shared_memory(mount, tmp_path):
    folder = mount("nfs4")
    earlier = Store(tmp_path / "state.db")
    earlier.save_setting("before", "kept")
    for name in ("state.db", "state.db-wal"):  # This is what a daemon that was killed leaves.
        shutil.copy(tmp_path / name, folder)
    (folder / "state.db-shm").mkdir()
    store = Store(folder / "state.db")
    store.save_setting("after", "written")
    store.space.empty_log()
    with read_only(folder / "state.db") as reader:
        assert dict(reader.execute("SELECT * FROM settings")) == {"before": "kept", "after": "written"}
    assert not (folder / "state.db-wal").exists()


def test_a_new_database_can_be_read_beside_the_daemon_and_can_shrink(mount):
    path = mount("nfs") / "state.db"
    Store(path).save_setting("a", "b")
    store = Store(path)
    with read_only(path) as reader:
        assert reader.execute("PRAGMA auto_vacuum").fetchall() == [(2,)]
    assert store.setting("a") == "b" and not path.with_name("state.db-shm").exists()


def test_the_doctor_and_an_error_say_what_to_do(mount):
    path = mount("cifs") / "state.db"
    before = check_database(path)
    Store(path)
    for check in (before, check_database(path)):
        assert check.status == "warning" and "cifs" in check.detail and "XDG_STATE_HOME" in check.hint
    assert "XDG_STATE_HOME" in database_error(path, sqlite3.OperationalError("disk I/O error")).hint
    mount("ext4")
    assert check_database(path).status == "ok"
