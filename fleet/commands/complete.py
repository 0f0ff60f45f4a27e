"""The command with which a worker hands in its work."""

from __future__ import annotations

from fleet.commands.common import Timeout, as_worker
from fleet.commands.landing import DryRun, Mode, Summary, land_and_wait, workspace_of
from fleet.commands.registry import Call, command
from fleet.wire import Json


@command("complete", gives="landing", scope="worker", served="workers")
async def complete(
    call: Call, *, summary: Summary = None, mode: Mode = None, dry_run: DryRun = False, timeout: Timeout = None
) -> Json:
    """Hand in your finished work. It is checked, and landed if you have a private workspace."""
    from fleet.workspaces.landing import Order

    me = as_worker(call)
    workspace = workspace_of(call, me).id if me.owns_checkout and me.launch.writes else None
    order = Order(worker=me.id, workspace=workspace, mode=mode or "", summary=summary, dry_run=dry_run, completes=True)
    return await land_and_wait(call, order, timeout)
