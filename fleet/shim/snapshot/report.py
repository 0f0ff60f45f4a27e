"""Describes a workspace's work in `work.json`, and writes a diff and a git bundle of that work on request."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fleet.shim.snapshot import borrowed, inventory, sparse
from fleet.shim.snapshot.cache import CACHE_FOLDER, SnapshotCache
from fleet.shim.snapshot.files import Capture, capture
from fleet.shim.snapshot.line_counts import count_changes
from fleet.shim.snapshot.repository import PLAIN_DIFF, WorkspaceRepository

_MOST_LISTED = 20


class SnapshotRequest(NamedTuple):
    """Says what the daemon knows of the workspace, and which files it wants."""

    # The user's commits that the workspace was given, oldest first.
    bases: list[str]
    # Commits of the workspace whose content the user's repository has under another commit.
    landed: list[str]
    made_ns: int
    wants_diff: bool
    wants_bundle: bool
    # The snapshot that the target has merged already, and the commit that it became. The diff starts from there.
    merged: tuple[str, str] | None = None
    # Whether the target still has every change of that snapshot.
    is_merge_intact: bool = False
    # Patterns for the files that harnesses keep in a git folder, which are not work.
    harness_files: Sequence[str] = ()
    # A snapshot whose objects the daemon has already, and which the bundle therefore leaves out.
    stored_snapshot: str | None = None


def write_report(request: SnapshotRequest, folder: str) -> None:
    """Read the workspace in the current folder, and write the report's files into `folder`."""
    cache_folder = f"{folder}/{CACHE_FOLDER}"
    has_cache = os.path.exists(cache_folder)
    try:
        _write_report(request, folder, cache_folder)
    except SystemExit:
        if not has_cache:
            raise
        # A power cut may have damaged the cache's objects, or a `git gc` may have pruned one that the cache borrowed.
        shutil.rmtree(cache_folder)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{folder}/diff")
        _write_report(request, folder, cache_folder)


def _write_report(request: SnapshotRequest, folder: str, cache_folder: str) -> None:
    git = WorkspaceRepository(".", ".git")
    git("rev-parse", "--git-dir")
    head = git.head()
    if head is None:
        sys.exit("its current branch has no commit; switch back to the branch that it was given")
    since = _starting_commit(git, head, request.bases)
    cache = SnapshotCache(git, cache_folder)
    files = capture(git, head, since, request.made_ns, cache)
    snapshot = _commit_of(git, files.tree, head)
    known = inventory.Known([*request.bases, *request.landed], request.made_ns, request.harness_files, cache_folder)
    is_under_way = any(os.path.exists(f".git/{name}") for name in inventory.UNDER_WAY)
    diff_start = _diff_start(git, request, since=since, tree=files.tree)
    work = {
        "head": head,
        "snapshot": snapshot,
        "tree": files.tree,
        "since": since,
        "commits": int(git("rev-list", "--count", head, "--not", *request.bases, "--")),
        "uncommitted": len(git.records("diff", *PLAIN_DIFF, "-z", "--name-only", head, snapshot, "--")),
        "unfinished": is_under_way or any(entry.stage != "0" for entry in files.staged),
        "aside": _listed(inventory.work_aside(git, head, files, known)),
        "nested": _listed(files.nested),
        "nested_with_history": _listed(inventory.with_history(git, files.nested)),
        "unreadable": _listed(files.unreadable),
        "left_to_setup": _listed(files.left_to_setup),
        "is_only_setup_output": _is_only_setup_output(git, since, files),
        "changed_ignored_copies": _listed(files.ignored.changed_ignored_copies),
        "is_diff_since_landing": diff_start != since,
        "is_within_sparse_checkout": _is_within_sparse_checkout(git, [since, head], files.tree, request.made_ns),
        "tags": git("for-each-ref", "--format=%(refname:strip=2)", "--points-at=HEAD", "refs/tags").split()[:50],
        "has_unpinned_objects": borrowed.has_unpinned_objects(request.bases),
        **count_changes(git, since, snapshot, cache),
    }
    if request.wants_diff:
        prefixes = ("--src-prefix=a/", "--dst-prefix=b/")
        git("diff", *PLAIN_DIFF, *prefixes, diff_start, snapshot, "--", into=f"{folder}/diff")
    if request.wants_bundle and snapshot not in (since, request.stored_snapshot):
        _write_bundle(git, f"{folder}/bundle", request, snapshot=snapshot, since=since)
    cache.save([snapshot, request.stored_snapshot or snapshot])
    with open(f"{folder}/work.json", "w") as file:
        json.dump(work, file)


def _starting_commit(git: WorkspaceRepository, head: str, bases: list[str]) -> str:
    """Return the latest of the user's commits that the work builds on."""
    for base in reversed(bases):
        if git.maybe("merge-base", "--is-ancestor", base, head) is not None:
            return base
    if fork := git.maybe("merge-base", head, *bases):
        return fork
    fix = f"run this in the worker's sandbox: `git reset --soft {bases[-1][:12]}`"
    sys.exit(f"its history does not start from your commit; to fix that, {fix}")


def _diff_start(git: WorkspaceRepository, request: SnapshotRequest, *, since: str, tree: str) -> str:
    """Return the commit that the diff starts from, so that it shows what a landing would change."""
    if request.merged is None:
        return since
    snapshot, commit = request.merged
    if git.maybe("merge-base", "--is-ancestor", commit, since) is not None:
        return since  # The worker has merged its own landing.
    if request.is_merge_intact and git("rev-parse", f"{snapshot}^{{tree}}") == tree:
        return since  # Nothing is left to land, and a reader wants to see the work that has landed.
    return snapshot


def _is_only_setup_output(git: WorkspaceRepository, since: str, files: Capture) -> bool:
    """Return whether files have changed, and the project's `setup` made all of the changes, committed or not."""
    changed = inventory.changed_paths(git, since, files.tree) if files.setup.has_run else set()
    versions = git.versions_in_tree(files.tree) if changed else {}
    return bool(changed) and all(
        files.setup.wrote_version(path, versions.get(path)) or files.setup.wrote_last(path) for path in changed
    )


def _is_within_sparse_checkout(git: WorkspaceRepository, commits: list[str], tree: str, made_ns: int) -> bool:
    """Return whether every change since these commits lies inside the workspace's original sparse checkout."""
    if not sparse.is_as_given(git, made_ns):
        return False
    return not any(sparse.left_out(git, inventory.changed_paths(git, commit, tree)) for commit in set(commits))


def _commit_of(git: WorkspaceRepository, tree: str, head: str) -> str:
    """Return a commit that holds `tree`: HEAD if nothing is uncommitted, and otherwise a new child of HEAD.

    The new commit has fixed dates, so the same files always give the same commit.
    """
    head_tree, moment = git("log", "-1", "--format=%T %ct", head, "--").split()
    if tree == head_tree:
        return head
    for who in ("AUTHOR", "COMMITTER"):
        git.env[f"GIT_{who}_DATE"] = f"@{moment} +0000"
        git.env[f"GIT_{who}_NAME"] = git.config.get("user.name") or "agent-fleet"
        git.env[f"GIT_{who}_EMAIL"] = git.config.get("user.email") or "agent-fleet@localhost"
    return git("commit-tree", tree, "-p", head, "-m", "Uncommitted work")


def _write_bundle(git: WorkspaceRepository, path: str, request: SnapshotRequest, *, snapshot: str, since: str) -> None:
    """Write a git bundle of the snapshot. `git bundle` cannot, since it takes only refs and the snapshot has none."""
    kind = "v2 git bundle" if len(snapshot) == 40 else "v3 git bundle\n@object-format=sha256"
    with open(path, "w") as bundle:
        bundle.write(f"# {kind}\n-{since}\n{snapshot} HEAD\n\n")
    left_out, stored = list(request.bases), request.stored_snapshot
    if stored and git.maybe("cat-file", "-e", f"{stored}^{{tree}}") is not None:
        # Git leaves out a commit's files only if the commit is an ancestor, or if its tree is named as well.
        left_out += [stored, f"{stored}^{{tree}}"]
    revisions = "".join(f"{line}\n" for line in (snapshot, "--not", *left_out))
    git("pack-objects", "--quiet", "--revs", "--stdout", into=path, stdin=revisions)


def _listed(items: Iterable[str]) -> list[str]:
    """Return the first few items as valid Unicode, with a count of the rest. A file's name can be any bytes."""
    texts = [os.fsencode(item).decode(errors="replace") for item in items]
    rest = len(texts) - _MOST_LISTED
    return texts if rest <= 0 else [*texts[:_MOST_LISTED], f"{rest} more"]
