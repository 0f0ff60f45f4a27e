"""Replacing a file so that a power cut leaves its old text or its new text."""

import os

import pytest

from fleet.paths import write_atomically


def test_the_new_text_is_synced_before_it_replaces_the_old_and_a_failure_leaves_the_old(tmp_path, monkeypatch):
    file, seen = tmp_path / "settings.json", []
    file.write_text("old")
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append((os.fstat(descriptor).st_size, file.read_text())))
    write_atomically(file, "newer")
    assert seen == [(5, "old")] and file.read_text() == "newer"

    with pytest.raises(UnicodeEncodeError):
        write_atomically(file, "\ud800")
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "newer"
