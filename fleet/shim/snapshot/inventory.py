"""Lists the work in a repository that a landing would leave out, such as stashes and other branches."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleet.shim.snapshot.cache import SnapshotCache
from fleet.shim.snapshot.files import GITLINK, Capture, capture
from fleet.shim.snapshot.ignored import BASELINE_FILE
from fleet.shim.snapshot.repository import WorkspaceRepository
from fleet.shim.snapshot.setup_output import SetupOutput

# This file in a clone's `.git/info` has the user's global attributes.
GLOBAL_ATTRIBUTES_FILE = "agent-fleet-attributes"
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
# Git or agent-fleet keeps these in a git folder. Any other file there may be work, unless a harness made it.
_ORDINARY_METADATA = (
    *UNDER_WAY,
    *("HEAD", "*_HEAD", "*_MSG", "*_EDITMSG", "MERGE_*", "AUTO_MERGE", "BISECT_*", "*.lock", "gc.*", "sharedindex.*"),
    *("branches", "config", "config.worktree", "description", "hooks", "index", "info", "logs", "modules", "objects"),
    *("packed-refs", "refs", "reftable", "rr-cache", "sequencer", "shallow", "worktrees", "fsmonitor--daemon*"),
    *("agent-fleet-setup-*", BASELINE_FILE),
)
# These are git's usual files in the subfolders where a worker may also leave a file of its own.
_ORDINARY_CONTENTS = {
    "branches": (),
    "hooks": ("*.sample",),
    "info": ("attributes", "exclude", "refs", "sparse-checkout", GLOBAL_ATTRIBUTES_FILE),
    "logs": ("HEAD", "refs"),
    "objects": ("[0-9a-f][0-9a-f]", "info", "pack", "*.lock", "tmp_*", "bitmap-ref-tips*"),
}
_REMOTE_URL = re.compile(r"(?!file:)\w+://|[^/]+:(?!//)")
# These reflog messages mean that a commit was rewritten, or was saved in a checkpoint by one of our commands.
_REWRITES = re.compile(r"agent-fleet |commit \(amend\)|rebase|pull\b.*\((start|pick|finish)\)|filter-branch")
_EMPTY_BLOBS = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)


class Known(NamedTuple):
    """Lists what is known not to be the worker's work, such as the commits that the user's repository has."""

    commits: list[str]
    # When the workspace was made. A tag that is older than this is not the worker's.
    made_ns: int
    # Patterns for the files that harnesses keep in a git folder.
    harness_files: Sequence[str]
    # The folder with what earlier snapshots have learned about the files, if there is one.
    cache_folder: str | None = None


def work_aside(git: WorkspaceRepository, head: str, files: Capture, known: Known) -> Iterator[str]:
    """Describe each piece of work that neither `head` nor the captured files include."""
    reached = [head, *known.commits, *_fetched_commits(git)]
    yield from _in_refs(git, reached, known.made_ns)
    yield from _in_the_reflog(git, head, files.tree, reached)
    yield from _in_the_index(git, head, files)
    yield from _in_linked_worktrees(git, reached)
    yield from _in_unknown_metadata(git, files.setup, known.harness_files)
    yield from _in_submodules(git, files, known)
    nested = with_history(git, [*files.nested, *files.ignored.nested])
    yield from (f"the history of the nested repository {path}" for path in nested)
    yield from (f"changes to the copied file {path}" for path in files.ignored.changed_copies)
    yield from (f"{path}, which is ignored by a rule that no diff shows" for path in files.ignored.hidden)
    yield from (f"{path}, which cannot be read" for path in files.unreadable)


def with_history(git: WorkspaceRepository, nested: list[str]) -> list[str]:
    """Return the nested repositories that hold more than `git init` leaves."""

    def is_empty(metadata: str) -> bool:
        try:
            return os.path.isfile(f"{metadata}/HEAD") and not _holds_files(f"{metadata}/objects")
        except OSError:
            return False

    return [path for path in nested if not is_empty(f"{git.folder}/{path}/.git")]


def _fetched_commits(git: WorkspaceRepository) -> list[str]:
    """Return the tips of the branches that were fetched from another host. That host still has those commits."""
    folders = []
    for key, url in git.config.items():
        remote = re.fullmatch(r"remote\.(.+)\.url", key)
        if remote and _REMOTE_URL.match(url):
            folders.append(f"refs/remotes/{remote[1]}/")
    return git("for-each-ref", "--format=%(objectname)", *folders).split() if folders else []


def _commits_not_reached(git: WorkspaceRepository, tips: list[str], reached: list[str]) -> set[str]:
    """Return the commits that are reachable from `tips`, but not from any commit in `reached`."""
    revisions = "".join([*(f"{tip}\n" for tip in tips), *(f"^{commit}\n" for commit in reached)])
    return set(git("rev-list", "--ignore-missing", "--stdin", stdin=revisions).split()) if tips else set()


def _in_refs(git: WorkspaceRepository, reached: list[str], made_ns: int) -> Iterator[str]:
    fields = "%(refname)%00%(objecttype)%00%(objectname)%00%(*objectname)%00%(taggerdate:unix)"
    refs = [line.split("\0") for line in git("for-each-ref", f"--format={fields}").split("\n") if line]
    own = _commits_not_reached(git, [target for _, _, target, _, _ in refs], reached)
    for name, kind, target, peeled, tagged_at in refs:
        has_own_message = kind == "tag" and int(tagged_at or 0) >= made_ns // 10**9 and not is_borrowed(git, target)
        is_bare_content = kind in ("blob", "tree") and not is_borrowed(git, target)
        if (peeled or target) in own or has_own_message or is_bare_content:
            yield _describe_ref(name)


def is_borrowed(git: WorkspaceRepository, name: str) -> bool:
    """Return whether the user's own repository, whose objects this clone borrows, has this object."""
    try:
        with open(f"{git.metadata}/objects/info/alternates", "rb") as alternates:
            store = os.fsdecode(alternates.readline().strip())
    except OSError:
        return False
    with git.using(GIT_OBJECT_DIRECTORY=store):
        return git.maybe("cat-file", "-e", name) is not None


def _describe_ref(name: str) -> str:
    if name == "refs/stash":
        return "a stash"
    for prefix, kind in (("refs/heads/", "branch"), ("refs/tags/", "tag")):
        if name.startswith(prefix):
            return f"the {kind} {name.removeprefix(prefix)}"
    return f"the ref {name}"


def _in_the_reflog(git: WorkspaceRepository, head: str, tree: str, reached: list[str]) -> Iterator[str]:
    """Describe the commits in the reflog that are on no branch, and that the worker did not rewrite."""
    log = git.maybe("log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--") or ""
    moves = [line.partition(" ") for line in log.split("\n") if line]
    # Newest first, so each entry says how HEAD left the commit of the entry after it.
    departures = [(earlier[0], later[2]) for later, earlier in itertools.pairwise(moves)]
    rewritten = [commit for commit, how in departures if _REWRITES.match(how)]
    left = {commit: how for commit, how in departures if not how.startswith(("commit", "merge", "cherry-pick"))}
    if not left:
        return
    in_refs = git("for-each-ref", "--format=%(objectname)").split()
    lost = _commits_not_reached(git, list(left), [*reached, *rewritten, *in_refs])
    for commit, how in left.items():
        if commit in lost and not _has_changes_of(git, commit, head, tree, was_reset=how.startswith("reset")):
            yield f"the commit {commit[:12]}, which is on no branch"


def _has_changes_of(git: WorkspaceRepository, commit: str, head: str, tree: str, *, was_reset: bool) -> bool:
    """Return whether the current files still have a commit's changes, as they do after a squash.

    After a reset, it is enough that each of the commit's files is still changed in some way, since a reset is how a
    commit is taken back for editing.
    """
    fork = git.maybe("merge-base", commit, head)
    if fork is None:
        return False
    changed = changed_paths(git, fork, commit)
    if was_reset:
        return changed <= changed_paths(git, fork, tree)
    return not changed & changed_paths(git, commit, tree)


def changed_paths(git: WorkspaceRepository, old: str, new: str) -> set[str]:
    """Return the paths of the files that differ between two trees or commits."""
    return set(git.records("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", old, new, "--"))


def _in_the_index(git: WorkspaceRepository, head: str, files: Capture) -> Iterator[str]:
    """Describe the content that was staged, and is now neither committed nor in its file."""
    stored = set(_EMPTY_BLOBS)
    for tree in (head, files.tree):
        stored |= {blob for _, blob in git.versions_in_tree(tree).values()}
    for entry in files.staged:
        if entry.stage == "0" and entry.mode != GITLINK and entry.blob not in stored:
            yield f"a staged version of {entry.path}"


def _in_linked_worktrees(git: WorkspaceRepository, reached: list[str]) -> Iterator[str]:
    """Describe each linked worktree that may hold work.

    A worktree may lie in the worker's home, which cannot be read from here and is deleted with the worker.
    """
    if not os.path.isdir(f"{git.metadata}/worktrees"):
        return
    for own in os.scandir(f"{git.metadata}/worktrees"):
        with open(f"{own.path}/gitdir", errors="replace") as file:
            folder = os.path.dirname(file.read().strip())
        head = git.maybe("rev-parse", "--quiet", "--verify", f"worktrees/{own.name}/HEAD")
        # A worker's temp folders are deleted when its run ends, so only the commits of a worktree there can remain.
        has_gone = folder.startswith(("/tmp/", "/var/tmp/")) and not folder.startswith(_state_folder())
        if not has_gone or (head and _commits_not_reached(git, [head], reached)):
            yield f"the linked worktree {folder}"


def _state_folder() -> str:
    """Return the fleet's state folder, which holds every workspace and every worker's home."""
    return os.path.normpath(f"{os.environ['AGENT_FLEET_WORKSPACE']}/../../..") + "/"


def _in_unknown_metadata(git: WorkspaceRepository, setup: SetupOutput, harness_files: Sequence[str]) -> Iterator[str]:
    """Describe the files in the git folder that are not git's own, such as a hook that the worker wrote."""
    for folder, ordinary in {"": (*_ORDINARY_METADATA, *harness_files), **_ORDINARY_CONTENTS}.items():
        if not os.path.isdir(f"{git.metadata}/{folder}"):
            continue
        for entry in sorted(os.scandir(os.path.join(git.metadata, folder)), key=lambda each: each.name):
            is_ordinary = any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in ordinary)
            is_from_setup = not entry.is_dir() and setup.wrote_last(entry.path)
            if not (is_ordinary or is_from_setup) and _holds_files(entry.path):
                yield f"{os.path.relpath(entry.path)}, which is not one of git's usual files"


def _holds_files(path: str) -> bool:
    if os.path.islink(path) or not os.path.isdir(path):
        return os.path.lexists(path)
    return not os.access(path, os.R_OK | os.X_OK) or any(_holds_files(each.path) for each in os.scandir(path))


def _in_submodules(git: WorkspaceRepository, files: Capture, known: Known) -> Iterator[str]:
    visited = set()
    for path in files.submodules:
        folder = f"{git.folder}/{path}"
        metadata = git.maybe("rev-parse", "--resolve-git-dir", f"{folder}/.git")
        if metadata:
            visited.add(os.path.realpath(metadata))
            has_work = has_own_work(WorkspaceRepository(folder, metadata), known)
        else:
            has_work = _holds_files(folder)  # Git never looks into a submodule that is not checked out.
        if has_work:
            yield f"changes inside the submodule {os.path.relpath(folder)}"
    for metadata in _git_folders(f"{git.metadata}/modules"):
        if os.path.realpath(metadata) not in visited:
            removed = WorkspaceRepository(metadata, metadata)
            reached = ["refs/agent-fleet/base", *_fetched_commits(removed)]
            if _commits_not_reached(removed, ["HEAD"], reached) or any(_in_refs(removed, reached, known.made_ns)):
                yield f"the commits of a removed submodule, in {os.path.relpath(metadata)}"


def has_own_work(submodule: WorkspaceRepository, known_to_parent: Known) -> bool:
    """Say whether a submodule holds anything beyond the commit that it was given or has fetched."""
    if (head := submodule.head()) is None:
        return True
    base = submodule.maybe("rev-parse", "--quiet", "--verify", "refs/agent-fleet/base")
    known = known_to_parent._replace(commits=[base] if base else [])
    cache = SnapshotCache(submodule, known.cache_folder)
    files = capture(submodule, head, base, known.made_ns, cache)
    cache.save([files.tree])
    return bool(
        files.tree != submodule("rev-parse", f"{head}^{{tree}}")
        or _commits_not_reached(submodule, [head], [*known.commits, *_fetched_commits(submodule)])
        or any(work_aside(submodule, head, files, known))
    )


def _git_folders(folder: str) -> Iterator[str]:
    if os.path.isfile(f"{folder}/HEAD"):
        yield folder
    elif os.path.isdir(folder):
        for child in os.scandir(folder):
            yield from _git_folders(child.path)
