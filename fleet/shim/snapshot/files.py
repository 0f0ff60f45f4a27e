"""Turns all the files of a working tree into a git tree, and names each one that the tree cannot hold."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from typing import NamedTuple

from fleet.shim.snapshot import sparse
from fleet.shim.snapshot.cache import SnapshotCache
from fleet.shim.snapshot.ignored import IgnoredWork, find_ignored_work
from fleet.shim.snapshot.repository import WorkspaceRepository
from fleet.shim.snapshot.setup_output import SetupOutput

GITLINK = "160000"
# Git looks inside a nested repository as soon as the index has any entry below it.
_PLACEHOLDER = ".agent-fleet-placeholder"


class IndexEntry(NamedTuple):
    """Holds one line of `git ls-files --stage -v`."""

    flag: str
    mode: str
    blob: str
    stage: str
    path: str


class Capture(NamedTuple):
    """Holds the git tree made from a working tree's files, and lists the files that could not go into it."""

    tree: str
    # The index as the worker left it.
    staged: list[IndexEntry]
    submodules: list[str]
    # Folders that hold a `.git` of their own, but are no submodules. Their files are in the tree.
    nested: list[str]
    # Files and folders that git could not read, or whose names it refuses.
    unreadable: list[str]
    ignored: IgnoredWork
    setup: SetupOutput
    # Files whose changes are not in the tree, because `setup` made them and the worker has not staged them.
    left_to_setup: list[str]


def capture(git: WorkspaceRepository, head: str, base: str | None, made_ns: int, cache: SnapshotCache) -> Capture:
    """Store all the files of a working tree as a git tree, without changing the repository.

    `git` is switched to a temporary index and to the cache's object folder, and keeps using them after this call.
    """
    _use_scratch_index(git, head, cache.objects)
    staged = _entries(git)
    submodules = _submodules(git, staged, base)
    touched = _forget_cached_state(git, staged, submodules, made_ns)
    _keep_files_outside_sparse_checkout(git, staged)
    untracked = _open_nested_repositories(git)
    ignored = git.records("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    walked, nested, unreadable = _walk(git, skipped={*ignored, *(f"{path}/" for path in submodules)})
    # A path in any other folder leads through a symbolic link, or cannot be read.
    to_hash = [path for path in (*touched, *untracked) if path[: path.rfind("/") + 1] in walked]
    _skip_unchanged_files(git, cache, to_hash, staged=staged, others=[*untracked, *ignored])
    excluded = (f":(exclude,literal){folder}" for folder in unreadable)
    added = git.attempt("add", "--all", "--ignore-errors", "--", ".", *excluded)
    if added.returncode:
        left_out = git.records("ls-files", "-z", "--others", "--modified", "--exclude-standard")
        left_out = [path for path in left_out if path not in submodules]
        if not left_out or b"fatal:" in added.stderr:
            sys.exit(f"git add failed: {added.stderr.decode(errors='replace').strip()}")
        folders = tuple(unreadable)
        unreadable += [path for path in left_out if not path.startswith(folders)]
    stored = git.versions_in_index(git.env["GIT_INDEX_FILE"]) if to_hash else {}
    for path in unreadable:
        stored.pop(path, None)
    cache.remember(stored)
    setup = SetupOutput(git)
    left_to_setup = _leave_out_setup_output(git, staged, setup)
    tree = git("write-tree")
    return Capture(
        tree=tree,
        staged=staged,
        submodules=submodules,
        nested=nested,
        unreadable=sorted(set(unreadable)),
        ignored=find_ignored_work(git, ignored, base=base, tree=tree, setup=setup, made_ns=made_ns),
        setup=setup,
        left_to_setup=left_to_setup,
    )


def _skip_unchanged_files(
    git: WorkspaceRepository, cache: SnapshotCache, paths: list[str], *, staged: list[IndexEntry], others: list[str]
) -> None:
    """Put the cached version of each unchanged file among `paths` into the index, so that `git add` does not read it.

    `others` are the working tree's paths that are not staged.
    """
    every_path = (*(entry.path for entry in staged), *others)
    known = cache.unchanged(paths, attribute_files=[path for path in every_path if path.endswith(".gitattributes")])
    if git.maybe("config", "--type=bool", "core.fileMode") == "false":
        # Git then takes a file's mode from the index, where it can change although the file does not.
        modes = {entry.path: entry.mode for entry in staged}
        known = {path: version for path, version in known.items() if version[0] == modes.get(path, "100644")}
    if known:
        git.set_in_index(known)
        git("update-index", "-z", "--assume-unchanged", "--stdin", stdin="".join(f"{path}\0" for path in known))


def _leave_out_setup_output(git: WorkspaceRepository, staged: list[IndexEntry], setup: SetupOutput) -> list[str]:
    """Undo each change of `setup` in the scratch index, unless the worker has staged or changed that file since."""
    if not setup.changes:
        return []
    current = git.versions_in_index(git.env["GIT_INDEX_FILE"])
    by_worker = {entry.path: (entry.mode, entry.blob) for entry in staged}
    undone, lines = [], []
    for path, (before, after) in sorted(setup.changes.items()):
        if before != after and current.get(path) == after and by_worker.get(path) == before:
            mode, blob = before or ("0", current[path][1])  # The mode 0 removes an entry.
            lines.append(f"{mode} {blob} 0\t{path}\0")
            undone.append(path)
    if lines:
        git("update-index", "-z", "--index-info", stdin="".join(lines))
    return undone


def _use_scratch_index(git: WorkspaceRepository, head: str, objects: str) -> None:
    index = f"{tempfile.mkdtemp()}/index"
    with open(f"{objects}/info/alternates", "wb") as alternates:
        alternates.write(os.fsencode(f"{git.metadata}/objects"))
    git.env |= {"GIT_INDEX_FILE": index, "GIT_OBJECT_DIRECTORY": objects}
    if os.path.exists(f"{git.metadata}/index"):
        # Git reads every file that is as new as its index, which after a checkout can be most of them. The copy's
        # later time stamp prevents that, and `_forget_cached_state` finds the files that really were touched.
        shutil.copyfile(f"{git.metadata}/index", index)
    else:
        git("read-tree", head)


def _entries(git: WorkspaceRepository) -> list[IndexEntry]:
    lines = (line.partition("\t") for line in git.records("ls-files", "-z", "--stage", "-v"))
    return [IndexEntry._make([*fields.split(), path]) for fields, _, path in lines]


def _submodules(git: WorkspaceRepository, staged: list[IndexEntry], base: str | None) -> list[str]:
    """Return the paths of the real submodules. `git add` also makes a gitlink of any other nested repository."""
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
) -> list[str]:
    """Make git read each file that was touched since the checkout, whatever the index says, and return their paths."""
    lines, touched = [], []
    for entry in staged:
        if entry.mode == GITLINK and entry.path not in submodules:
            lines.append(f"0 {'0' * len(entry.blob)} 0\t{entry.path}\0")
        elif entry.stage == "0" and _may_have_changed(git, entry, made_ns):
            lines.append(f"{entry.mode} {entry.blob} 0\t{entry.path}\0")
            touched.append(entry.path)
    if lines:
        git("update-index", "-z", "--index-info", stdin="".join(lines))
    return touched


def _may_have_changed(git: WorkspaceRepository, entry: IndexEntry, made_ns: int) -> bool:
    is_assumed_unchanged = entry.flag.islower()
    is_skipped = entry.flag in "Ss"
    try:
        # Unlike the mtime, the ctime cannot be set by a program.
        was_touched = os.lstat(f"{git.folder}/{entry.path}").st_ctime_ns >= made_ns
    except OSError:
        return is_assumed_unchanged and not is_skipped  # A file outside a sparse checkout has not been deleted.
    return was_touched or is_assumed_unchanged or is_skipped


def _keep_files_outside_sparse_checkout(git: WorkspaceRepository, staged: list[IndexEntry]) -> None:
    """Mark the files outside a sparse checkout as skip-worktree, so that they do not count as deleted.

    A command such as `read-tree` may have dropped those marks.
    """
    if not sparse.is_on(git):
        return
    unmarked = (entry.path for entry in staged if entry.stage == "0" and entry.flag not in "Ss")
    absent = [path for path in unmarked if not os.path.lexists(f"{git.folder}/{path}")]
    if paths := sparse.left_out(git, absent):
        git("update-index", "-z", "--skip-worktree", "--stdin", stdin="".join(f"{path}\0" for path in paths))


def _open_nested_repositories(git: WorkspaceRepository) -> list[str]:
    """Make `git add` store the files of nested repositories, instead of a link to a commit that nobody else has.

    Return all the untracked files, including those of the nested repositories.
    """
    opened: set[str] = set()
    while True:
        untracked = git.records("ls-files", "-z", "--others", "--exclude-standard")
        folders = {path for path in untracked if path.endswith("/")} - opened
        if not folders:
            return untracked
        empty = git("hash-object", "-w", "--stdin")
        lines = (f"100644 {empty} 0\t{folder}{_PLACEHOLDER}\0" for folder in folders)
        git("update-index", "-z", "--index-info", stdin="".join(lines))
        opened |= folders


def _walk(git: WorkspaceRepository, *, skipped: set[str]) -> tuple[set[str], list[str], list[str]]:
    """Return the readable folders, the nested repositories and the unreadable folders.

    Git passes over the last two kinds without an error.
    """
    walked = set()
    nested, unreadable = [], []
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            os.stat(f"{git.folder}/{folder}.")  # A folder can be listed and yet not entered.
            children = list(os.scandir(f"{git.folder}/{folder}"))
        except OSError:
            unreadable.append(folder)
            continue
        walked.add(folder)
        for child in children:
            if child.name == ".git":
                if folder:
                    nested.append(folder.removesuffix("/"))
            elif child.is_dir(follow_symlinks=False) and f"{folder}{child.name}/" not in skipped:
                pending.append(f"{folder}{child.name}/")
    return walked, sorted(nested), unreadable
