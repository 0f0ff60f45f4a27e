"""Screens a worker's work before `checkout` puts it on a branch of the user's repository."""

from __future__ import annotations

import shlex
from collections.abc import Collection

from fleet.credentials.fingerprints import Fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import screening
from fleet.workspaces.git import Git

# Conflict markers and nested repositories do no harm on a branch, and the user may want the worktree to fix them.
_REFUSED_KINDS = ("large", "packages", "secrets")


def screen(
    git: Git, workspace: Workspace, work: Work, *, secrets: Fingerprints, allowed: Collection[str], command: list[str]
) -> list[str]:
    """Refuse work that has secrets, large files or installed packages, unless their kind is allowed. Return warnings.

    `command` is the user's command, which the error repeats with the flag that allows the work.
    """
    history = screening.History(work.snapshot, workspace.bases)
    found, _ = screening.concerns(git, workspace, work, message="", history=history, secrets=secrets)
    serious = [each for each in found if each.kind in _REFUSED_KINDS]
    if refused := [each for each in serious if each.kind not in allowed]:
        if work.tree not in workspace.landed_trees:
            git.unpin(workspace.id, work.snapshot)  # The user's `git gc` may now drop what was refused.
        again = shlex.join([*command, "--allow", ",".join(sorted({each.kind for each in serious}))])
        hint = f"have the worker remove or ignore that. To check it out all the same, run: {again}"
        raise FleetError(
            ErrorCode.NEEDS_REVIEW, f"nothing was checked out, because:\n{screening.listed(refused)}", hint
        )
    first_of_each = {each.kind: each.text for each in reversed(serious)}
    warnings = [f"allowed by `{kind}`: {text}" for kind, text in first_of_each.items()]
    if markers := [each for each in found if each.kind == "conflict-markers" and each.kind not in allowed]:
        warnings.append(f"the work has new conflict markers:\n{screening.listed(markers)}")
    return warnings
