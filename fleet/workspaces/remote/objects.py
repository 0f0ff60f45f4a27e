"""Sends a host's mirrors the git objects that a workspace needs, and that they do not have yet."""

from __future__ import annotations

import asyncio
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fleet.model.launch import Checkout
from fleet.paths import FleetPaths
from fleet.runner.remote.connection import HostConnection
from fleet.workers import file_transfer
from fleet.workspaces import clone_plan
from fleet.workspaces.git import Git
from fleet.workspaces.remote.host_calls import Holdings, MirrorName, WorkspaceCalls

# A partial clone lacks old files. This lets git pass over them, and keeps it from fetching them.
_SKIP_UNFETCHED = "--missing=allow-promisor"

_locks = weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock]()


class Wanted(NamedTuple):
    """Lists the objects of one of the user's repositories that a mirror must have."""

    git_folder: str
    # The user's repository has every file of these commits, even if it is a partial clone.
    complete_commits: Sequence[str]
    other_commits: Sequence[str] = ()
    annotated_tags: Sequence[str] = ()


async def send(
    paths: FleetPaths, host: HostConnection, checkout: Checkout, wanted: Wanted, env: Mapping[str, str]
) -> None:
    """Bring a mirror up to date. Of two spawns at once, the second waits and then finds the objects there."""
    name = MirrorName(
        object_format="sha1" if len(wanted.complete_commits[0]) == 40 else "sha256",
        submodule=None if wanted.git_folder == checkout.repository else wanted.git_folder,
    )
    lock = _locks.setdefault((host.host.name, wanted.git_folder), asyncio.Lock())
    async with lock:
        holdings = await host.call(WorkspaceCalls.holdings, checkout, name, list(wanted.annotated_tags))
        with tempfile.TemporaryFile(dir=paths.state) as pack:
            receipts = await asyncio.to_thread(write_pack, pack, wanted, holdings, env)
            if size := os.fstat(pack.fileno()).st_size:
                with file_transfer.sending(pack) as stream:
                    await host.call(WorkspaceCalls.add_objects, checkout, name, stream, size=size, receipts=receipts)


def write_pack(file: BinaryIO, wanted: Wanted, holdings: Holdings, env: Mapping[str, str]) -> list[str]:
    """Write a pack of the wanted objects that a mirror lacks, and return its receipts. Write nothing if it has all."""
    shallow = clone_plan.shallow_commits(Path(wanted.git_folder)) or ""
    history = f"history-{hashlib.sha256(shallow.encode()).hexdigest()[:12]}-"
    has_history, has_files = _commits_in(holdings.receipts, history), _commits_in(holdings.receipts, "files-")
    commits = [each for each in (*wanted.complete_commits, *wanted.other_commits) if each not in has_history]
    trees = [f"{each}^{{tree}}" for each in wanted.complete_commits if each not in has_files]
    # A host must not be able to ask for any other object.
    tags = sorted(set(wanted.annotated_tags) & set(holdings.missing))
    if not (commits or trees or tags):
        return []
    git = Git(wanted.git_folder, {**env, "GIT_NO_REPLACE_OBJECTS": "1"})
    is_partial = git.is_partial()
    commits = _present(git, commits, is_partial=is_partial)
    sent_commits = _present(git, has_history, is_partial=is_partial)
    sent_trees = [f"{each}^{{tree}}" for each in _present(git, has_files, is_partial=is_partial)]
    revisions = _lines([*commits, *tags, *(f"^{each}" for each in (*sent_commits, *sent_trees))])
    if is_partial:
        # The mirror may have a commit and lack its files, so these are listed apart from the history.
        listing = ("rev-list", "--objects", "--no-object-names", _SKIP_UNFETCHED, "--stdin")
        of_files = git(*listing, stdin=_lines([*trees, *(f"^{each}" for each in sent_trees)]))
        names = dict.fromkeys([*git(*listing, stdin=revisions).split(), *of_files.split()])
        git.write_output(file, "pack-objects", "--quiet", "--stdout", "--delta-base-offset", stdin=_lines(names))
    else:
        git.write_output(file, "pack-objects", "--quiet", "--stdout", "--delta-base-offset", "--revs", stdin=revisions)
    return [*(history + each for each in commits), *(f"files-{each}" for each in wanted.complete_commits)]


def _commits_in(receipts: list[str], prefix: str) -> list[str]:
    return [receipt.removeprefix(prefix) for receipt in receipts if receipt.startswith(prefix)]


def _present(git: Git, commits: list[str], *, is_partial: bool) -> list[str]:
    """Return those of the commits that the user's repository still has. A partial clone fetches none of them."""
    if not commits:
        return []
    flags = ["--missing=allow-any"] if is_partial else []
    found = git("rev-list", "--no-walk=unsorted", "--ignore-missing", *flags, "--stdin", stdin=_lines(commits))
    return found.split()


def _lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)
