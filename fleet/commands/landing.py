"""Defines the commands that show and land the work in a private workspace: `diff` and `land`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout, WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.landing import DiffResult, LandingResult

Mode = Annotated[str | None, Arg("direct, pr_auto_merge, pr_review, pr_submit, artifact_only or none.")]
Summary = Annotated[str | None, Arg("The commit's message. MODE,recorded needs one.", "TEXT", from_file=True)]
DryRun = Annotated[bool, Arg("Rebase and check, but move nothing.")]
MoreChecks = Annotated[str | None, Arg("A shell command that must pass, besides the role's and the project's.", "CMD")]
Allow = Annotated[
    str | None,
    Arg(
        "What to land without asking: conflict-markers, large, nested-repositories, packages, secrets.",
        "KIND",
        joins=True,
    ),
]


@command("diff", scope="controller", reads=True, prints="verbatim")
async def diff(call: Call, id: WorkerId, *, offset: Annotated[int, Arg("Characters to skip.", "N")] = 0) -> DiffResult:
    """Show the work in a worker's private workspace, committed or not."""
    return await call.services.landing.diff(call.request, id, offset=offset)


@command("reintegrate", scope="controller", destroys=True, needs=("saved_settings",))
async def reintegrate(
    call: Call,
    id: WorkerId,
    *,
    mode: Mode = None,
    dry_run: DryRun = False,
    summary: Summary = None,
    target: Annotated[str | None, Arg("The branch to land on. By default, the one it came from.", "BRANCH")] = None,
    check: MoreChecks = None,
    allow: Allow = None,
    timeout: Timeout = None,
) -> LandingResult:
    """Land the work in a worker's private workspace.

    By default it only becomes the branch fleet/ID. A conflict or a failed check goes back to the worker, which is
    resumed for that if it has ended. The landing goes on if this command is interrupted. `land` and `reintegrate`
    are two names for this command.
    """
    return await call.services.landing.land(
        call.request,
        id,
        mode=mode,
        dry_run=dry_run,
        summary=summary,
        target=target,
        check=check,
        allow=allow,
        timeout=timeout,
    )
