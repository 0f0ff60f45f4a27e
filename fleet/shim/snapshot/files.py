"""Turns all the files of a working tree into a git tree, and names each one that the tree cannot hold."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from typing import NamedTuple

from fleet.shim.snapshot.repository import WorkspaceRepository

GITLINK = "160000"
# Git looks inside a nested repository as soon as the index has any entry below it.
_PLACEHOLDER = ".agent-fleet-placeholder"


class IndexEntry(NamedTuple):
    """One line of `git ls-files --stage -v`."""

    flag: str
    mode: str
    blob: str
    stage: str
    path: str


class Capture(NamedTuple):
    """The tree of a working tree's files, and what is not in that tree."""

    tree: str
    # The index as the worker left it.
    staged: list[IndexEntry]
    submodules: list[str]
    # Folders that hold a `.git` of their own, but are no submodules. Their files are in the tree.
    nested: list[str]
    # Files and folders that git could not read, or whose names it refuses.
    unreadable: list[str]


def capture(git: WorkspaceRepository, head: str, base: str | None, made_ns: int) -> Capture:
    """Write the tree. From here on, `git` has an index and an object folder of its own, in a temp folder."""
    _use_scratch_index(git, head)
    staged = _entries(git)
    submodules = _submodules(git, staged, base)
    _forget_cached_state(git, staged, submodules, made_ns)
    _open_nested_repositories(git)
    nested, unreadable = _walk(git, submodules)
    excluded = (f":(exclude,literal){folder}" for folder in unreadable)
    added = git.attempt("add", "--all", "--ignore-errors", "--", ".", *excluded)
    if added.returncode:
        left_out = git.records("ls-files", "-z", "--others", "--modified", "--exclude-standard")
        left_out = [path for path in left_out if path not in submodules]
        if not left_out or b"fatal:" in added.stderr:
            sys.exit(f"git add failed: {added.stderr.decode(errors='replace').strip()}")
        folders = tuple(unreadable)
        unreadable += [path for path in left_out if not path.startswith(folders)]
    return Capture(git("write-tree"), staged, submodules, nested, sorted(set(unreadable)))


def _use_scratch_index(git: WorkspaceRepository, head: str) -> None:
    scratch = tempfile.mkdtemp()
    os.makedirs(f"{scratch}/objects/info")
    with open(f"{scratch}/objects/info/alternates", "wb") as alternates:
        alternates.write(os.fsencode(f"{git.metadata}/objects"))
    git.env |= {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
    if os.path.exists(f"{git.metadata}/index"):
        shutil.copy2(f"{git.metadata}/index", scratch)
    else:
        git("read-tree", head)


def _entries(git: WorkspaceRepository) -> list[IndexEntry]:
    lines = (line.partition("\t") for line in git.records("ls-files", "-z", "--stage", "-v"))
    return [IndexEntry._make([*fields.split(), path]) for fields, _, path in lines]


def _submodules(git: WorkspaceRepository, staged: list[IndexEntry], base: str | None) -> list[str]:
    """Return the gitlinks that are meant as such. `git add` also makes one of any repository that it meets."""
    links = [entry.path for entry in staged if entry.mode == GITLINK]
    if not links:
        return []
    declared = git.maybe("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$") or ""
    meant = {entry.partition("\n")[2] for entry in declared.split("\0")}
    if base:
        in_base = (line.partition("\t") for line in git.records("ls-tree", "-z", base, "--", *links))
        meant |= {path for fields, _, path in in_base if fields.startswith(GITLINK)}
    return [path for path in dict.fromkeys(links) if path in meant]


def _forget_cached_state(
    git: WorkspaceRepository, staged: list[IndexEntry], submodules: list[str], made_ns: int
) -> None:
    """Make git read each file that was touched since the checkout, whatever the index says about it."""
    lines = []
    for entry in staged:
        if entry.mode == GITLINK and entry.path not in submodules:
            lines.append(f"0 {'0' * len(entry.blob)} 0\t{entry.path}\0")
        elif entry.stage == "0" and _may_have_changed(git, entry, made_ns):
            lines.append(f"{entry.mode} {entry.blob} 0\t{entry.path}\0")
    if lines:
        git("update-index", "-z", "--index-info", given="".join(lines))


def _may_have_changed(git: WorkspaceRepository, entry: IndexEntry, made_ns: int) -> bool:
    is_assumed_unchanged, is_skipped = entry.flag.islower(), entry.flag in "Ss"
    try:
        # Unlike the time of modification, no program can set this one.
        was_touched = os.lstat(f"{git.folder}/{entry.path}").st_ctime_ns >= made_ns
    except OSError:
        return is_assumed_unchanged and not is_skipped  # A file outside a sparse checkout has not been deleted.
    return was_touched or is_assumed_unchanged or is_skipped


def _open_nested_repositories(git: WorkspaceRepository) -> None:
    """Make `git add` take the files of nested repositories. It would record only a commit that nobody else has."""
    opened: set[str] = set()
    while True:
        untracked = git.records("ls-files", "-z", "--others", "--exclude-standard")
        folders = {path for path in untracked if path.endswith("/")} - opened
        if not folders:
            return
        empty = git("hash-object", "-w", "--stdin")
        lines = (f"100644 {empty} 0\t{folder}{_PLACEHOLDER}\0" for folder in folders)
        git("update-index", "-z", "--index-info", given="".join(lines))
        opened |= folders


def _walk(git: WorkspaceRepository, submodules: list[str]) -> tuple[list[str], list[str]]:
    """Return the nested repositories and the unreadable folders. Git passes over both without an error."""
    ignored = git.records("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    skipped = {*ignored, *(f"{path}/" for path in submodules)}
    nested, unreadable, pending = [], [], [""]
    while pending:
        folder = pending.pop()
        try:
            os.stat(f"{git.folder}/{folder}.")  # A folder can be listed and yet not entered.
            children = list(os.scandir(f"{git.folder}/{folder}"))
        except OSError:
            unreadable.append(folder)
            continue
        for child in children:
            if child.name == ".git":
                if folder:
                    nested.append(folder.removesuffix("/"))
            elif child.is_dir(follow_symlinks=False) and f"{folder}{child.name}/" not in skipped:
                pending.append(f"{folder}{child.name}/")
    return sorted(nested), unreadable
