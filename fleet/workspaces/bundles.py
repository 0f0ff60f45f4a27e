"""Opens the files that the snapshot program has written, and checks and stores the git objects in its bundle."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fleet.errors import FleetError
from fleet.model.workspace import Work
from fleet.workspaces.checkpoints import Checkpoints
from fleet.workspaces.git import Git

# No more of a bundle than this is taken from another host, even for a landing.
MOST_BYTES_FROM_A_HOST = 2 * 2**30


def open_output(path: Path) -> BinaryIO:
    """Open a plain file that a sandbox has written, and refuse a link.

    The file is unbuffered, so that a child process can go on reading from our position in it.
    """
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError(f"its {path.name} is not a plain file")
    return open(path, "rb", buffering=0)


def keep(log: Checkpoints, *, bundle: Path, work: Work) -> str | None:
    """Store a snapshot's git objects in the checkpoints' repository. Return None, or the reason why that failed."""
    if work.snapshot in (work.since, log.stored_snapshot):
        return None
    try:
        with _open_pack(bundle) as pack:
            log.store(pack, work)
    except (FleetError, OSError, ValueError) as error:
        return str(error)[-300:]
    return None


def fetch(git: Git, workspace_id: str, *, bundle: Path, work: Work) -> None:
    """Put a bundle's objects into the user's repository, and pin the snapshot."""
    with _open_pack(bundle) as pack:
        if os.fstat(pack.fileno()).st_size == MOST_BYTES_FROM_A_HOST:
            raise ValueError(f"its work takes over {MOST_BYTES_FROM_A_HOST // 2**30} GB, which no host may send")
        fetch_pack(git, workspace_id, pack=pack, work=work)


def fetch_pack(git: Git, workspace_id: str, *, pack: BinaryIO, work: Work) -> None:
    """Put a pack's objects into the user's repository. `git fetch` would check them only from git 2.46 on."""
    git("index-pack", "--strict", "--stdin", stdin=pack)
    if git.commit_of(work.snapshot) != work.snapshot or git.tree_of(work.snapshot) != work.tree:
        raise ValueError("its bundle does not hold the work that it reported")
    git.pin(workspace_id, work.snapshot)


@contextlib.contextmanager
def _open_pack(bundle: Path) -> Iterator[BinaryIO]:
    """Open a bundle at the start of its pack."""
    with open_output(bundle) as file:
        file.seek(file.read(4096).index(b"\n\n") + 2)
        yield file
