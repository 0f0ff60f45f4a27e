"""Lets OpenCode resume a session on a host where the workspace has another path than it had before."""

from __future__ import annotations

import contextlib
import glob
import os
import sqlite3


def set_folder(state_folder: str, session_id: str, cwd: str) -> None:
    """Put the present working folder in OpenCode's database if the folder stored for a session is gone."""
    for name in glob.iglob("data/opencode/*.db", root_dir=state_folder):
        try:
            with contextlib.closing(sqlite3.connect(os.path.join(state_folder, name))) as database, database:
                _update(database, session_id, cwd)
        except sqlite3.Error as error:
            raise OSError(f"cannot check the folder of its session in {name}: {error}") from None


def _update(database: sqlite3.Connection, session_id: str, cwd: str) -> None:
    rows = database.execute("SELECT directory, project_id FROM session WHERE id = ?", [session_id]).fetchall()
    for old_folder, project_id in rows:
        if os.path.isdir(old_folder):
            return
        # The sessions of its subagents have the same folder.
        database.execute("UPDATE session SET directory = ? WHERE directory = ?", [cwd, old_folder])
        for [old_top] in database.execute("SELECT worktree FROM project WHERE id = ?", [project_id]).fetchall():
            if not os.path.isdir(old_top):
                top = os.path.normpath(os.path.join(cwd, os.path.relpath(old_top, old_folder)))
                database.execute("UPDATE project SET worktree = ? WHERE id = ?", [top, project_id])
