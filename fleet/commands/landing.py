"""Defines `land`, which lands the work in a private workspace."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout, WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.landing import LandingResult

Mode = Annotated[
    str | None,
    Arg(
        "Land the work in this mode: `artifact_only`, `direct`, `pr_review`, `pr_auto_merge`, `pr_submit` or `none`.",
        details="The first makes a branch, `direct` puts the work on the target, the `pr_` modes open a pull "
        "request, and `none` lands nothing. By default, the role or the project chooses, or else the mode is "
        "`artifact_only`.",
    ),
]
Strategy = Annotated[
    str | None,
    Arg(
        "Put the work on its target by `squash`, `rebase` or `merge`.",
        "NAME",
        details="`squash` makes one commit, and the other two keep the worker's commits. By default, the project's "
        "`integration.strategy` chooses, or else the work is squashed.",
    ),
]
Branch = Annotated[
    str | None,
    Arg(
        "Give this name to the branch that the landing makes, or pushes for a pull request.",
        "NAME",
        details="By default, the name follows the project's `integration.branch`, or else it is `fleet/ID`.",
    ),
]
Summary = Annotated[
    str | None,
    Arg(
        "Use this text as the commit message.",
        "TEXT",
        from_file=True,
        details="A mode that ends in `,recorded` requires a summary.",
    ),
]
Draft = Annotated[bool, Arg("Open the pull request as a draft.", details="The default mode is then `pr_review`.")]
Follow = Annotated[
    bool,
    Arg(
        "Keep watching the pull request, and have the worker fix failed checks, conflicts and review comments.",
        details="The default mode is then `pr_review`. Only `pr_auto_merge` merges the pull request.",
    ),
]
DryRun = Annotated[bool, Arg("Try the landing and run its checks, but do not change any branch.")]
MoreChecks = Annotated[
    str | None,
    Arg(
        "Require this shell command to pass in the worker's folder, besides the role's and the project's checks.", "CMD"
    ),
]
Allow = Annotated[
    str | None,
    Arg(
        "Let these kinds of content land: `conflict-markers`, `large`, `nested-repositories`, `packages` or `secrets`.",
        "KIND",
        joins=True,
        details="Without this flag, such content stops the landing. Put commas between the kinds.",
    ),
]


@command("reintegrate", scope="controller", served="default", destroys=True, needs=("saved_settings",))
async def reintegrate(
    call: Call,
    id: WorkerId,
    *,
    mode: Mode = None,
    dry_run: DryRun = False,
    summary: Summary = None,
    target: Annotated[
        str | None,
        Arg(
            "Land the work on this branch. By default, the target is the branch that the workspace came from.", "BRANCH"
        ),
    ] = None,
    strategy: Strategy = None,
    branch: Branch = None,
    draft: Draft = False,
    follow: Follow = False,
    check: MoreChecks = None,
    allow: Allow = None,
    tree: Annotated[
        str | None,
        Arg(
            "Land only if the work is still the `tree` that `diff` returned.",
            "TREE",
            details="A conflict or a failed check then does not go back to the worker.",
        ),
    ] = None,
    detach: Annotated[
        bool, Arg("With `--follow`, return once the pull request is open. News of it comes to your inbox.")
    ] = False,
    timeout: Timeout = None,
) -> LandingResult:
    """Bring the work in a worker's private workspace into your repository.

    Unless the role or the project sets another mode, the work only becomes the branch `fleet/ID`, and nothing is
    merged. Use `--mode` to merge it or to open a pull request.

    If there is a conflict or a check fails, the work goes back to the worker to be fixed. A worker that has ended is
    resumed for that. The landing goes on even if this command is interrupted.

    With `--follow`, the command returns when the pull request is ready to merge, is merged, or needs you. The daemon
    goes on following it after that, until it is merged or closed.

    `reintegrate` is an alias of `land`. It is also the command's name in MCP tools, in roles and in JSON.
    """
    return await call.services.landing.land(
        call.request,
        id,
        mode=mode,
        dry_run=dry_run,
        summary=summary,
        target=target,
        strategy=strategy,
        branch=branch,
        draft=draft,
        follow=follow,
        detach=detach,
        check=check,
        allow=allow,
        tree=tree,
        timeout=timeout,
    )
