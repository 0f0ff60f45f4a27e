"""Keeps the state in which each turn left a workspace.

The checkpoints lie in a folder that no worker can reach, and that outlives the release of the workspace. Their git
objects are there too, so that the user's repository gets nothing which a landing has not screened.
"""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.paths import FleetPaths, read_small_file, write_atomically
from fleet.workspaces.git import OBJECTS_VARIABLE, Git

# An `edit` is a change between two turns, such as one that a person made in `shell`.
Kind = Literal["start", "turn", "edit", "undo", "sync"]
MOST_BYTES = 256 * 2**20
_LAST_STORED_FILE = "last-stored"


class State(NamedTuple):
    """Names the commit that a workspace has checked out, and a commit of all its files."""

    head: str
    snapshot: str


class Checkpoint(BaseModel):
    """Describes a workspace after one turn, or after another change."""

    kind: Kind
    # How many turns had ended by then.
    turn: int
    at: float
    about: str = ""
    # Without a state, `problem` says why it could not be stored.
    state: State | None
    problem: str | None = None
    # The request that made an undo or a sync.
    request: str = ""

    @property
    def name(self) -> str:
        """Return a name for the change that led to this checkpoint, such as "turn 3", for use in a sentence."""
        names = {"start": "the start", "turn": f"turn {self.turn}", "edit": f"the edits after turn {self.turn}"}
        return names.get(self.kind, f"the {self.kind} after turn {self.turn}")

    def require_state(self) -> State:
        """Return the state, or raise an error that says why there is none."""
        if self.state is None:
            problem = f"there is no checkpoint of {self.name}: {self.problem}"
            raise FleetError(ErrorCode.USAGE, problem, "choose another with --turn; `undo ID --list` shows them")
        return self.state


_LOG = TypeAdapter(list[Checkpoint])


def folder_of(paths: FleetPaths, workspace_id: str) -> Path:
    """Return the folder of a workspace's checkpoints."""
    return paths.state / "checkpoints" / workspace_id


def flush_to_disk(paths: FleetPaths, workspace_id: str) -> None:
    """Make a workspace's checkpoints outlive a power cut. Git does not sync the loose objects that it writes."""
    for path in folder_of(paths, workspace_id).rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Checkpoints:
    """Reads and extends one workspace's checkpoints. Each method blocks, and needs the workspace's lock."""

    def __init__(self, paths: FleetPaths, workspace: Workspace, source: Git) -> None:
        self._workspace = workspace
        self._source = source
        self._folder = folder_of(paths, workspace.id)
        self._is_stored = True
        try:
            self.all = _LOG.validate_json((self._folder / "log.json").read_bytes())
        except (FileNotFoundError, ValueError):
            self.all, self._is_stored = self._first(), False

    @property
    def lacks_a_turn(self) -> bool:
        """Say whether a turn has ended since the last checkpoint."""
        return self.all[-1].turn < self._workspace.turns

    @property
    def stored_snapshot(self) -> str | None:
        """Return the latest snapshot whose objects are all in the checkpoints' repository, or are pinned."""
        state = self.all[-1].state
        return self._last_stored() or (state.snapshot if state else None)

    def git(self) -> Git:
        """Return a `Git` for the checkpoints' repository.

        It reads the refs and the objects of the user's repository, but writes new objects only to the checkpoints'
        folder.
        """
        objects = self._folder / "objects"
        if not (objects / "info/alternates").exists():
            borrowed = Path(self._workspace.checkout.repository, "objects")
            (objects / "pack").mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(objects / "info/alternates", f"{borrowed}\n")
        return Git(self._source.folder, {**self._source.env, OBJECTS_VARIABLE: str(objects)})

    def store(self, pack: BinaryIO, work: Work) -> None:
        """Add a workspace snapshot to the checkpoints' repository, or raise a ValueError if it is too large or wrong.

        The pack may leave out the objects of `stored_snapshot`. The objects are stored unpacked, so that a file which
        stays the same over many turns is stored once.
        """
        if os.fstat(pack.fileno()).st_size > MOST_BYTES:
            raise ValueError(f"the work takes more than {MOST_BYTES // 2**20} MB")
        git = self.git()
        try:
            git("unpack-objects", "-q", "--strict", stdin=pack)
            if git.tree_of(work.snapshot) != work.tree or not git.contains(work.snapshot, work.head):
                raise ValueError("its bundle does not hold the work that it reported")
            self._copy_borrowed_objects(State(work.head, work.snapshot))
        except (FleetError, ValueError):
            # A power cut may have lost objects that the pack left out, so the next pack must not build on them.
            (self._folder / _LAST_STORED_FILE).unlink(missing_ok=True)
            raise
        write_atomically(self._folder / _LAST_STORED_FILE, work.snapshot, sync=False)

    def _last_stored(self) -> str | None:
        """Return the snapshot that `store` added last. It is newer than the last checkpoint if `diff` stored it."""
        return read_small_file(self._folder / _LAST_STORED_FILE) or None

    def note(self, work: Work, *, problem: str | None = None) -> None:
        """Add a checkpoint for a new snapshot, if a turn has ended or the files have changed since the last checkpoint.

        With a `problem`, the checkpoint records only why the snapshot could not be stored.
        """
        state = None if problem else State(work.head, work.snapshot)
        if self.lacks_a_turn:
            self.add("turn", state, about=self._workspace.last_turn_about, problem=problem)
        elif state != self.all[-1].state:
            self.add("edit", state, problem=problem)

    def add(
        self, kind: Kind, state: State | None, *, about: str = "", problem: str | None = None, request: str = ""
    ) -> None:
        """Append a checkpoint and write the list. The checkpoints' repository must already have the state."""
        if state and state != self.all[-1].state:
            self._copy_borrowed_objects(state)
        turn, now = self._workspace.turns, time.time()
        added = Checkpoint(kind=kind, turn=turn, at=now, state=state, about=about, problem=problem, request=request)
        self.all.append(added)
        self.save()

    def set_last_state(self, state: State) -> None:
        """Replace the state of the last checkpoint with one whose objects are stored, and write the list."""
        if state != self.all[-1].state:
            self._copy_borrowed_objects(state)
            self.all[-1].state = state
            self.save()

    def _copy_borrowed_objects(self, state: State) -> None:
        """Copy a state's objects that only the user's repository has, unless a pinned base commit includes them.

        Git writes no object that it can borrow, even an unreachable one, which the user's `git gc` would then prune.
        """
        stored = self._last_stored()
        if state.snapshot in (stored, *self._workspace.bases):
            return
        git, objects = self.git(), self._folder / "objects"
        safe = [*self._workspace.bases, *([stored, f"{stored}^{{tree}}"] if stored else [])]
        needed = git("rev-list", "--objects", "--no-object-names", state.snapshot, "--not", *safe, "--")
        borrowed = [name for name in needed.split() if not (objects / name[:2] / name[2:]).exists()]
        if not borrowed:
            return
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch, tempfile.TemporaryFile(dir=scratch) as pack:
            pack.write(git.raw("pack-objects", "--quiet", "--stdout", "--depth=0", stdin="\n".join([*borrowed, ""])))
            pack.seek(0)
            # An object folder that borrows nothing makes git write every object of the pack.
            Git(git.folder, {**self._source.env, OBJECTS_VARIABLE: scratch})("unpack-objects", "-q", stdin=pack)
            for file in Path(scratch).glob("??/*"):
                (objects / file.parent.name).mkdir(exist_ok=True)
                file.replace(objects / file.parent.name / file.name)

    def start_at(self, state: State) -> None:
        """Make a state turn 0 of a new workspace, as for a fork. The user's repository must have the state pinned."""
        self.all = [Checkpoint(kind="start", turn=0, at=time.time(), state=state)]
        self.save()

    def save_if_new(self) -> None:
        """Write the initial checkpoints of a workspace that has no stored list.

        This must precede the first snapshot. Otherwise, work found during a turn would seem older than the checkpoints.
        """
        if not self._is_stored:
            self.save()

    def save(self) -> None:
        """Write the list of checkpoints."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._folder / "log.json", _LOG.dump_json(self.all, exclude_defaults=True).decode())
        self._is_stored = True

    def index_of_turn(self, written: str, *, lowest: int) -> int:
        """Return the index in `all` of the checkpoint that `--turn` names. Turn 0 is the workspace's start."""
        owner, last = self._workspace.checkout.owner, self._workspace.turns
        number = last if written == "last" else int(written)
        if not lowest <= number <= last:
            hint = f"give a number from {lowest} to {last}" if last else f"wait for one: agent_fleet wait {owner}"
            what = f"has had no turn {written}" if last else "has not ended a turn yet"
            raise FleetError(ErrorCode.USAGE, f"{owner} {what}", hint)
        for index, each in enumerate(self.all):
            if each.turn == number and each.kind in ("start", "turn"):
                return index
        problem = f"turn {number} of {owner} has no checkpoint, since the workspace could not be read in time"
        raise FleetError(ErrorCode.USAGE, problem, f"see the others: agent_fleet undo {owner} --list")

    def _first(self) -> list[Checkpoint]:
        """Return the initial checkpoints of a workspace that has no stored list.

        A workspace from an older release may already have work, which gets a checkpoint without a state.
        """
        workspace = self._workspace
        base = workspace.checkout.base
        first = [Checkpoint(kind="start", turn=0, at=workspace.made_at, state=State(base, base))]
        if workspace.seen and workspace.work and workspace.work.snapshot != base:
            problem = "that work is older than the checkpoints"
            first.append(Checkpoint(kind="edit", turn=0, at=workspace.made_at, state=None, problem=problem))
        return first


def check_turn(written: str | None) -> None:
    """Refuse a value of `--turn` that is neither a number nor `last`."""
    if written not in (None, "last") and not (
        written and written.isascii() and written.isdigit() and len(written) < 10
    ):
        raise FleetError(ErrorCode.USAGE, f"--turn is {str(written)[:40]!r}", "give the number of a turn, or `last`")
