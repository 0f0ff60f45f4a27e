"""Defines `init` and `trust`, which look after a project's own settings file. Neither needs a daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.results.projects import InitResult, TrustResult
from fleet.services import project_init, project_trust
from fleet.services.local_context import LocalContext

Project = Annotated[str | None, Arg("Use the project in this folder, instead of the current one.", "FOLDER")]


@command("init", where="here", served="people")
def init(
    context: LocalContext,
    *,
    execute: Annotated[bool, Arg("Write the file, instead of only showing it.")] = False,
    cwd: Project = None,
) -> InitResult:
    """Propose `.agent-fleet/config.yaml` for this project, with the commands that set it up and test it.

    The commands follow from the lock files of uv, pip, Poetry, npm, pnpm, Yarn, Bun, Cargo, Go, Maven and Gradle. None
    of them is run, and an existing file is never replaced.
    """
    return project_init.init(context, cwd=cwd, execute=execute)


@command("trust", where="here", served="people")
def trust(
    context: LocalContext,
    *,
    dry_run: Annotated[bool, Arg("Only list what the file would allow.")] = False,
    revoke: Annotated[bool, Arg("Take your trust back.")] = False,
    cwd: Project = None,
) -> TrustResult:
    """Let this project's `.agent-fleet/config.yaml` widen the sandbox, and choose how work lands.

    Its paths, variables, hosts, sockets and landing preferences apply only after this. Your trust lapses when one of
    them changes.
    """
    if revoke and dry_run:
        raise FleetError(ErrorCode.USAGE, "--dry-run doesn't go with --revoke", "leave one of them out")
    if revoke:
        return project_trust.revoke(context, cwd=cwd)
    return project_trust.give(context, cwd=cwd, dry_run=dry_run)
