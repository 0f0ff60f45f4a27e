"""Counts the files and lines that a snapshot changes, without reading the new files that were counted before."""

from __future__ import annotations

import re
import tempfile

from fleet.shim.snapshot.cache import SnapshotCache
from fleet.shim.snapshot.repository import PLAIN_DIFF, Version, WorkspaceRepository


def count_changes(git: WorkspaceRepository, old: str, new: str, cache: SnapshotCache) -> dict[str, int]:
    """Return the `files`, `insertions` and `deletions` between two commits, as `git diff --shortstat` counts them."""
    summary = git("diff", *PLAIN_DIFF, "--shortstat", "--diff-filter=a", old, new, "--")
    counts = {"files": 0, "insertions": 0, "deletions": 0}
    counts |= {f"{what}s": int(number) for number, what in re.findall(r"(\d+) (file|insertion|deletion)", summary)}
    added = _added_files(git, old, new)
    known = {path: entry for path, entry in cache.lines.items() if path in added and added[path][1] == entry[0]}
    counted = _count_lines(git, {path: version for path, version in added.items() if path not in known})
    cache.lines = known | {path: [added[path][1], lines] for path, lines in counted.items()}
    counts["files"] += len(added)
    counts["insertions"] += sum(int(lines) for _, lines in cache.lines.values())
    return counts


def _added_files(git: WorkspaceRepository, old: str, new: str) -> dict[str, Version]:
    """Return the version of each file that is new, and is not an older file under another name."""
    records = git.records("diff", *PLAIN_DIFF, "-z", "--raw", "--no-abbrev", "--diff-filter=A", old, new, "--")
    added = {}
    for fields, path in zip(records[::2], records[1::2], strict=True):
        _, mode, _, blob, _ = fields.split()
        added[path] = (mode, blob)
    return added


def _count_lines(git: WorkspaceRepository, files: dict[str, Version]) -> dict[str, int]:
    """Return the number of lines in each file. A binary file has none."""
    if not files:
        return {}
    with git.using(GIT_INDEX_FILE=f"{tempfile.mkdtemp()}/index"):
        git.set_in_index(files)
        empty_tree = git("hash-object", "-t", "tree", "--stdin")
        records = git.records("diff-index", *PLAIN_DIFF, "--cached", "-z", "--numstat", empty_tree, "--")
    fields = (record.split("\t", 2) for record in records)
    return {path: 0 if lines == "-" else int(lines) for lines, _, path in fields}
