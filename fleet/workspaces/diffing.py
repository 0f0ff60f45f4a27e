"""Makes the diffs that `diff` shows: of what would land, of one turn, and of the user's own checkout."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.model.workspace import Work, Workspace
from fleet.workers.core import Core
from fleet.workspaces import bundles, merge, restore, sandboxed, snapshots
from fleet.workspaces.checkpoints import Checkpoints
from fleet.workspaces.combining import Combiner
from fleet.workspaces.git import Git
from fleet.workspaces.source import source_git

_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--src-prefix=a/", "--dst-prefix=b/")
_FORMS = {"patch": "--patch", "stat": "--stat=80", "names": "--name-only"}


class DiffOptions(NamedTuple):
    """Says which changes to show, and in which form."""

    # This is `patch`, `stat` or `names`.
    form: str
    # These are git's pathspecs, from the top of the repository.
    paths: list[str]
    turn: str | None
    # Whether to show all of the work, with what has landed.
    is_whole: bool

    @property
    def flags(self) -> list[str]:
        """Return the flags that make git print a plain diff in this form."""
        return [*_PLAIN, _FORMS[self.form]]


class Diff(NamedTuple):
    """Holds the text of a diff, with the warnings about what it leaves out."""

    text: str
    warnings: list[str]
    # Whether the work conflicts with its target.
    conflicts: bool = False
    # An unsaved copy of the workspace's record, with the snapshot that the diff was made from.
    workspace: Workspace | None = None
    # Whether the diff is of a remote workspace's last checkpoint, so that its files may be newer than that snapshot.
    is_from_checkpoint: bool = False


class _Sides(NamedTuple):
    old: str
    new: str
    warnings: list[str]
    conflicts: bool = False


async def of_workspace(core: Core, workspace: Workspace, options: DiffOptions, env: Mapping[str, str]) -> Diff:
    """Return the diff of a private workspace, and change neither the workspace nor any record.

    A read-only sandbox hands out the work as git objects, which git checks before it compares them.
    """
    await snapshots.until_checkpointed(core, workspace)
    async with restore.lock(workspace.id):
        current = core.records.store.workspaces.get(workspace.id)
        if current is None:
            raise FleetError(ErrorCode.NO_FOLDER, "the workspace has been deleted meanwhile")
        taken = await snapshots.inspect(core, current, env, keep=options.turn is None)
        workspace, work = taken.workspace, taken.work
        warnings = [*work.warnings, *(f"this is not in the diff: {each}" for each in work.aside)]
        if taken.storage_problem:
            return await _from_sandbox(core, taken, options, env=env, warnings=warnings)
        log = await asyncio.to_thread(Checkpoints, core.paths, workspace, source_git(workspace.checkout, env))
        git = await asyncio.to_thread(log.git)
        if options.turn is not None:
            _check_turn_is_home(taken, log, options.turn)
            sides, warnings = _of_turn(log, options.turn), []
        elif options.is_whole:
            sides = _Sides(work.since, work.snapshot, [])
        else:
            sides = await asyncio.to_thread(_would_land, git, workspace, work)
        text = await asyncio.to_thread(_between, git, sides, options)
    warnings = [*_warn_of_checkpoint(taken, options), *warnings, *sides.warnings]
    is_from_checkpoint = taken.why_from_checkpoint is not None
    return Diff(text, warnings, conflicts=sides.conflicts, workspace=workspace, is_from_checkpoint=is_from_checkpoint)


def _warn_of_checkpoint(taken: snapshots.Snapshot, options: DiffOptions) -> list[str]:
    """Say that a diff shows a remote workspace as the home has saved it, unless no worker has had the workspace yet."""
    workspace = taken.workspace
    if taken.why_from_checkpoint is None or options.turn is not None or not (workspace.host or workspace.turns):
        return []
    moment = f"after turn {workspace.saved_turns}" if workspace.saved_turns else "before its first turn ended"
    newer = ", and its files there may be newer" if workspace.host else ""
    return [f"{taken.why_from_checkpoint}, so this is the work at its last checkpoint, {moment}{newer}"]


async def of_own_checkout(core: Core, worker: Worker, options: DiffOptions, env: Mapping[str, str]) -> Diff:
    """Return the diff of the uncommitted changes in the user's own checkout, without files hidden from the worker."""
    request = {"flags": [*options.flags, "--submodule=short"], "paths": options.paths}
    path = Git(worker.launch.cwd, env).env["PATH"]
    async with sandboxed.sandbox(core, worker.launch.cwd, worker, {**env, "PATH": path}) as utility:
        await sandboxed.run_program(core, utility, request, "uncommitted", owner=worker.id)
        folder = await utility.outputs({"diff": snapshots.DIFF_BYTES})
        with bundles.open_output(folder / "diff") as file:
            text = file.read(snapshots.DIFF_BYTES).decode(errors="replace")
    warning = f"{worker.id} has no private workspace, so this is all that is uncommitted there, whoever changed it"
    return Diff(text, [warning] if text else [])


async def _from_sandbox(
    core: Core, taken: snapshots.Snapshot, options: DiffOptions, *, env: Mapping[str, str], warnings: list[str]
) -> Diff:
    """Return the plain diff of work that is too large or too damaged to be taken out of its sandbox."""
    workspace = taken.workspace
    problem = f"the work cannot be compared with your repository ({taken.storage_problem})"
    if options.form != "patch" or options.paths or options.is_whole:
        hint = f"use a plain `diff`, or run git in `agent_fleet shell {workspace.checkout.owner}`"
        raise FleetError(ErrorCode.GIT, problem, hint)
    text = (await snapshots.inspect(core, workspace, env, diff=True)).diff
    return Diff(text, [*warnings, f"{problem}, so the diff may show work that has landed"], workspace=workspace)


def _check_turn_is_home(taken: snapshots.Snapshot, log: Checkpoints, turn: str) -> None:
    """Refuse a turn whose checkpoint is still to be fetched from an unreachable host."""
    workspace = taken.workspace
    number = workspace.turns if turn == "last" else int(turn)
    if taken.why_from_checkpoint and workspace.host and log.all[-1].turn < number <= workspace.turns:
        problem = f"turn {number} has no checkpoint at home yet, and {taken.why_from_checkpoint}"
        raise FleetError(ErrorCode.HOST_UNREACHABLE, problem, f"try again when {workspace.host} is back")


def _of_turn(log: Checkpoints, turn: str) -> _Sides:
    index = log.index_of_turn(turn, lowest=1)
    before, after = log.all[index - 1], log.all[index]
    has_gap = after.turn > before.turn + 1
    warnings = [f"turn {after.turn - 1} has no checkpoint, so its changes are shown too"] if has_gap else []
    return _Sides(before.require_state().snapshot, after.require_state().snapshot, warnings)


def _would_land(git: Git, workspace: Workspace, work: Work) -> _Sides:
    """Return the two sides of the default diff: the target's tip, and the target with the work merged in.

    If that merge conflicts, the sides show only the worker's own changes.
    """
    owner, target = workspace.checkout.owner, workspace.checkout.target
    tip = git.commit_of(f"refs/heads/{target}") if target else None
    if not target or not tip or (tip == work.since and not workspace.merged):
        return _Sides(work.since, work.snapshot, [])
    combiner = Combiner(git, workspace, work, target=target, tip=tip)
    tree = merge.merge(git, *combiner.sides(work.snapshot, since=work.since)).tree
    earlier = combiner.earlier
    has_landed = earlier is not None and not git.contains(work.since, earlier.commit)
    whole = f"for all of its work: agent_fleet diff {owner} --all"
    since_then = f"its earlier work has landed, so the diff shows only the changes since then; {whole}"
    warnings = [since_then] if has_landed else []
    if tree is None:
        start = earlier.snapshot if earlier and has_landed and not combiner.lost_base(work.head) else work.since
        conflict = f"the work conflicts with {target}; to have the worker resolve that: agent_fleet sync {owner}"
        return _Sides(start, work.snapshot, [*warnings, conflict], conflicts=True)
    if tree == git.tree_of(tip) and work.files:
        warnings = [f"nothing is left to land on {target}; {whole}"]
    return _Sides(tip, tree, warnings)


def _between(git: Git, sides: _Sides, options: DiffOptions) -> str:
    """Return the diff between two commits or trees, cut at `DIFF_BYTES`.

    A small git object can unpack to any size, so the rest of git's output is never read.
    """
    flags = [*options.flags, "--ignore-submodules=none"]
    git = Git(git.folder, git.env | {"GIT_CONFIG_PARAMETERS": "'core.quotePath=false'"})
    with git.start("diff-tree", "-r", *flags, sides.old, sides.new, "--", *options.paths) as process:
        assert process.stdout and process.stderr
        output = process.stdout.read(snapshots.DIFF_BYTES)
        if len(output) == snapshots.DIFF_BYTES:
            process.kill()
        elif (complaint := process.communicate()[1]) and process.returncode:
            problem = f"cannot make the diff: {complaint.decode(errors='replace').strip()[-500:]}"
            raise FleetError(ErrorCode.GIT, problem, "fix what git reports, and try again")
    return output.decode(errors="replace")
