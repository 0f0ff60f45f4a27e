"""Defines the commands for a worker's work before it lands: `diff`, `undo`, `sync` and `checkout`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.review import CheckoutResult, DiffResult, SyncResult, UndoResult


@command("diff", served="default", scope="controller", reads=True, prints="verbatim")
async def diff(
    call: Call,
    id: WorkerId,
    paths: Annotated[
        list[str] | None,
        Arg("Show only these paths.", "PATH", details="They start at the top of the repository, and may be globs."),
    ] = None,
    *,
    stat: Annotated[bool, Arg("Show only a diffstat.")] = False,
    name_only: Annotated[bool, Arg("Show only the names of the files.")] = False,
    turn: Annotated[str | None, Arg("Show what one turn changed: its number, or `last`.", "N")] = None,
    all: Annotated[bool, Arg("Include the work that has landed.")] = False,
    offset: Annotated[int, Arg("Skip this many characters.", "N")] = 0,
) -> DiffResult:
    """Show what a worker would land now, committed or not.

    For a worker in your own checkout, this shows all that is uncommitted there. On a terminal, the diff is in colour,
    and goes through git's pager.
    """
    reading = await call.services.review.diff(
        call.request, id, paths=paths or [], stat=stat, name_only=name_only, turn=turn, is_whole=all, offset=offset
    )
    return call.services.requests.record_snapshot(call.request, reading)


@command("undo", scope="controller", destroys=True)
async def undo(
    call: Call,
    id: WorkerId,
    *,
    turn: Annotated[
        str | None, Arg("Go back to the end of this turn.", "N", details="The turn 0 is the workspace's start.")
    ] = None,
    list: Annotated[bool, Arg("List the checkpoints, and change nothing.")] = False,
) -> UndoResult:
    """Take back the last change to a worker's private workspace, and tell the worker.

    Each turn leaves a checkpoint of the files and the commits. The last change is the last turn, `sync` or `undo` that
    changed anything, so a second `undo` takes back the first. Use `--turn` to go back further.
    """
    return await call.services.review.undo(call.request, id, turn=turn, only_lists=list)


@command("sync", scope="controller", needs=("saved_settings", "environment"))
async def sync(call: Call, id: WorkerId) -> SyncResult:
    """Merge the target's new commits into a worker's workspace.

    This also merges the commits that a person has added to the worker's branch, its pull request or its `checkout`.
    Uncommitted work stays uncommitted. If there is a conflict, the worker is asked to resolve it, and a worker that has
    ended is resumed for that. `undo` takes a sync back.
    """
    return await call.services.review.sync(call.request, id)


@command("checkout")
async def checkout(
    call: Call,
    id: WorkerId,
    folder: Annotated[
        str | None, Arg("The folder of the worktree.", details="By default, it is beside your checkout.")
    ] = None,
    *,
    allow: Annotated[
        str | None, Arg("Check out these kinds of content too: `large`, `packages` or `secrets`.", "KIND,...")
    ] = None,
) -> CheckoutResult:
    """Give yourself a git worktree with a worker's current work, for your own editor and git.

    The worktree belongs to your repository, and has nothing from the worker's git config or hooks. Run the command
    again to update it, which keeps your edits and commits. `sync` gives the worker what you have committed there.
    """
    return await call.services.review.checkout(call.request, id, folder, allow=allow)
