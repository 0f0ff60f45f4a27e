"""Takes a workspace back to one of its checkpoints."""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Workspace
from fleet.workspaces import fork_points
from fleet.workspaces.checkpoints import Checkpoints, State
from fleet.workspaces.replacing import Replacer, listed


class Undone(NamedTuple):
    """Holds the summary of an undo, and the paths of the files that it changed."""

    summary: str
    paths: list[str]


async def undo(replacer: Replacer, *, turn: str | None) -> Undone:
    """Restore a workspace to the end of `turn`, or by default to before its last change, and tell the worker."""
    log, owner = replacer.log, replacer.workspace.checkout.owner
    interrupted = replacer.interrupted
    if interrupted:
        state, about = interrupted.wanted, interrupted.about
    elif turn is None:
        state, about = _before_last_change(replacer)
    else:
        wanted = log.all[log.index_of_turn(turn, lowest=0)]
        state, about = wanted.require_state(), f"as it was after {wanted.name}" if wanted.turn else "as it started"
    was_unfinished = replacer.work.unfinished
    needs_change = state != replacer.state or was_unfinished
    if not (needs_change or interrupted):
        return Undone(f"the workspace of {owner} is already {about}", [])
    before = interrupted.before if interrupted else replacer.state
    paths = await asyncio.to_thread(_changed_paths, log, before, state)
    if needs_change:
        await replacer.replace(state, about=about)
    await asyncio.to_thread(lambda: fork_points.note_undo(log.git(), replacer.workspace.id, log.all))
    if was_unfinished:
        replacer.warnings.append(
            "its unfinished merge or rebase was ended, and another undo brings back only the files"
        )
    replacer.warnings += [f"this is in no checkpoint, and stays as it is: {each}" for each in replacer.work.aside]
    has_landed = await asyncio.to_thread(_has_landed, replacer, before)
    if paths and has_landed:
        replacer.warnings.append(_where_work_stays(replacer.workspace))
    files = f" These files changed, so read them again before you edit them: {listed(paths, 20)}." if paths else ""
    replacer.tell_writers(
        f"Your manager used undo, so your workspace is now {about}, at commit {state.head[:12]}.{files} "
        "Do not redo what was taken back unless you are asked to."
    )
    return Undone(f"the workspace of {owner} is now {about}", paths)


def _before_last_change(replacer: Replacer) -> tuple[State, str]:
    """Return the state before the last turn, sync or undo that changed anything, and a description of that state."""
    entries, owner = replacer.log.all, replacer.workspace.checkout.owner
    for index in range(len(entries) - 1, 0, -1):
        before, change = entries[index - 1], entries[index]
        if change.kind == "edit" or (change.state and change.state == before.state):
            continue
        if change.kind == "turn" and change.turn > before.turn + 1:
            replacer.warnings.append(f"turn {change.turn - 1} has no checkpoint, so it is taken back too")
        if change.kind == "turn" and any(each.kind == "edit" for each in entries[index:]):
            replacer.warnings.append(f"what was changed after {change.name} is taken back too")
        return before.require_state(), f"as it was before {change.name}"
    hint = f"to go back to its start anyway: agent_fleet undo {owner} --turn 0"
    raise FleetError(ErrorCode.USAGE, f"there is nothing to undo: no turn of {owner} has changed anything", hint)


def _has_landed(replacer: Replacer, state: State) -> bool:
    """Say whether a state's files have landed, from this workspace or from one that shares them after a fork."""
    workspace, git = replacer.workspace, replacer.log.git()
    trees = [*workspace.landed_trees, *([git.tree_of(workspace.merged[0])] if workspace.merged else [])]
    return bool(trees) and git.tree_of(state.snapshot) in trees


def _where_work_stays(workspace: Workspace) -> str:
    """Return the warning for an undo of work that has landed."""
    if pull_request := (workspace.landing or {}).get("pullRequest"):
        return f"that work stays in {pull_request['url']} until you land again; if it has been merged, revert it there"
    return "that work has landed, and your branches keep it until you land again"


def _changed_paths(log: Checkpoints, old: State, new: State) -> list[str]:
    return sorted(log.git().changed_paths(old.snapshot, new.snapshot))
