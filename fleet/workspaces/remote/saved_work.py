"""Describes the work of a remote workspace from the git objects that the home has of it, without asking any host."""

from __future__ import annotations

import re
import tempfile
from typing import BinaryIO

from fleet.model.workspace import Work, Workspace
from fleet.paths import FleetPaths
from fleet.workspaces import bundles
from fleet.workspaces.checkpoints import Checkpoints, State
from fleet.workspaces.git import Git

_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--ignore-submodules=none")
# These fields describe what no snapshot holds, and what a workspace therefore lacks when it is made again.
_ONLY_IN_THE_FOLDER = (
    *("aside", "nested", "nested_with_history", "unreadable", "tags", "left_to_setup", "changed_ignored_copies"),
)


def latest(workspace: Workspace, log: Checkpoints) -> Work:
    """Return the work that a workspace would have if it were made again now. This blocks."""
    if saved := workspace.saved_work:
        changes = {"unfinished": False, "is_diff_since_landing": False, "has_unpinned_objects": False}
        return saved.model_copy(update=changes | {name: [] for name in _ONLY_IN_THE_FOLDER})
    state = next(each.state for each in reversed(log.all) if each.state)
    return of_state(workspace, state, log.git())


def of_state(workspace: Workspace, state: State, git: Git) -> Work:
    """Count a checkpoint's commits and changes, as the snapshot program would. `git` reads the checkpoints' objects."""
    bases = workspace.bases
    newest_base = next((base for base in reversed(bases) if git.contains(state.head, base)), None)
    since = newest_base or git("merge-base", state.head, *bases)
    summary = git("diff-tree", "-r", *_PLAIN_DIFF, "--shortstat", since, state.snapshot, "--")
    counts = {what: int(number) for number, what in re.findall(r"(\d+) (file|insertion|deletion)", summary)}
    return Work(
        head=state.head,
        snapshot=state.snapshot,
        tree=git.tree_of(state.snapshot),
        since=since,
        commits=int(git("rev-list", "--count", state.head, "--not", *bases, "--")),
        uncommitted=len(git.records("diff-tree", "-r", *_PLAIN_DIFF, "-z", "--name-only", *state, "--")),
        files=counts.get("file", 0),
        insertions=counts.get("insertion", 0),
        deletions=counts.get("deletion", 0),
        unfinished=False,
        aside=[],
        tags=[],
        is_within_sparse_checkout=state.snapshot == since,
    )


def add_checkpoints(workspace: Workspace, log: Checkpoints, work: Work) -> None:
    """Make the saved work the last checkpoint. A turn whose work never came home gets a checkpoint without a state."""
    if log.lacks_a_turn and workspace.saved_turns < workspace.turns:
        log.note(work, problem="its work was lost with the workspace's files on the host")
    log.note(work)


def fetch(paths: FleetPaths, workspace: Workspace, work: Work, *, log: Checkpoints, source: Git) -> None:
    """Put the objects of saved work into the user's repository, and pin its snapshot."""
    with tempfile.TemporaryFile(dir=paths.state, buffering=0) as pack:
        write_pack(pack, workspace, work, log.git())
        if pack.tell():
            pack.seek(0)
            bundles.fetch_pack(source, workspace.id, pack=pack, work=work)


def diff(work: Work, git: Git, *, most_bytes: int) -> str:
    """Return the start of the diff of all the saved work."""
    flags = [*_PLAIN_DIFF, "--src-prefix=a/", "--dst-prefix=b/"]
    with git.start("diff-tree", "-r", "--patch", *flags, work.since, work.snapshot, "--") as process:
        assert process.stdout and process.stderr
        output = process.stdout.read(most_bytes)
        if len(output) == most_bytes:
            process.kill()
        elif (complaint := process.communicate()[1]) and process.returncode:
            raise ValueError(f"its saved work is damaged: {complaint.decode(errors='replace').strip()[-300:]}")
    return output.decode(errors="replace")


def write_pack(file: BinaryIO, workspace: Workspace, work: Work, git: Git) -> None:
    """Write a pack of all that some work adds to the workspace's bases. Write nothing if it adds nothing."""
    if work.snapshot != work.since:
        revisions = "".join(f"{line}\n" for line in (work.snapshot, "--not", *workspace.bases))
        git.write_output(file, "pack-objects", "--quiet", "--revs", "--stdout", stdin=revisions)


def what_is_lost(workspace: Workspace) -> str:
    """Return a phrase for what a workspace will lack when it is made again from its saved work."""
    lost = ["its ignored files, stashes and other branches"]
    if work := workspace.work:
        lost += [*work.aside, *(["the state of an unfinished merge or rebase"] if work.unfinished else [])]
    if workspace.has_unsaved_work:
        since = f"turn {workspace.saved_turns}" if workspace.saved_turns else "its start"
        lost.append(f"any changes since {since}")
    return ", and ".join(lost)
