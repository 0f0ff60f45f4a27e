"""Chooses the name of the branch that a landing makes or pushes."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.team import Task
from fleet.model.workspace import Workspace
from fleet.workspaces import branches, start_point
from fleet.workspaces.git import Git

_TITLE_CHARS = 40


class Naming(NamedTuple):
    """Holds the inputs from which a landing's branch name is chosen."""

    # The landing's `--branch`, and the project's `integration.branch`.
    asked: str | None
    template: str | None
    # The first line of the work's message, and the board's task that the work is for.
    subject: str
    task: Task | None


def for_local(git: Git, workspace: Workspace, naming: Naming, commit: str) -> tuple[str, list[str]]:
    """Return the branch that the work becomes in the user's repository, and any warning about its name."""
    if naming.asked:
        if naming.asked != workspace.published_as:
            start_point.check_is_free(git, naming.asked)
        return naming.asked, []
    if workspace.published:
        return workspace.published_as or workspace.checkout.branch, []
    if naming.template and start_point.has_default_name(workspace.checkout):
        return _last_pushed(git, workspace, if_free=True) or _from_template(git, workspace, naming), []
    planned, branch = workspace.checkout.branch, branches.branch_for(git, workspace, commit)
    return branch, [] if branch == planned else [f"the name {planned} is no longer free, so the branch is {branch}"]


def for_pull_request(
    git: Git, workspace: Workspace, naming: Naming, *, remote: str, target: str, is_per_task: bool
) -> str:
    """Return the branch to push. A workspace keeps the one that it has pushed, so that its pull request is updated."""
    checkout, last_pushed = workspace.checkout, _last_pushed(git, workspace)
    chosen = naming.asked or last_pushed or (None if start_point.has_default_name(checkout) else checkout.branch)
    if chosen == target:
        problem = f"a pull request cannot come from its own target, {target}"
        raise FleetError(ErrorCode.USAGE, problem, "choose another name with --branch")
    if chosen:
        if chosen != last_pushed and git.commit_of(f"refs/agent-fleet/pushed/{remote}/{chosen}"):
            problem = f"cannot push to {chosen}: another landing has pushed its work there"
            raise FleetError(ErrorCode.USAGE, problem, "choose another name with --branch")
        return chosen
    if is_per_task and naming.task:
        of_task = naming._replace(template=naming.template or "fleet/{id}", subject=naming.task.title)
        return _filled(git, of_task, worker_id=f"task-{naming.task.id}")
    if not naming.template and not workspace.published_as:
        return checkout.branch
    if git.commit_of(f"refs/agent-fleet/pushed/{remote}/{checkout.branch}"):
        return checkout.branch
    return workspace.published_as or _from_template(git, workspace, naming)


def note_push(git: Git, workspace: Workspace, branch: str, commit: str) -> None:
    """Record the branch that a workspace is about to push."""
    if _last_pushed(git, workspace) != branch:
        git.unpin(workspace.id, "pushed")
        git.keep(workspace.id, f"pushed/{branch}", commit)


def _last_pushed(git: Git, workspace: Workspace, *, if_free: bool = False) -> str | None:
    names = git.kept_names(workspace.id, "pushed")
    return next((name for name in names if not if_free or start_point.can_create(git, name)), None)


def _from_template(git: Git, workspace: Workspace, naming: Naming) -> str:
    return start_point.nearest_free_name(git, _filled(git, naming, worker_id=workspace.checkout.owner))


def _filled(git: Git, naming: Naming, *, worker_id: str) -> str:
    worker_id = start_point.as_ref_part(worker_id)
    name = (naming.template or "").format(
        id=worker_id,
        task=naming.task.id if naming.task else worker_id,
        title=_slug(naming.subject) or "work",
        user=_slug(git.identity()["user.email"].partition("@")[0]) or "user",
    )
    start_point.check_branch_name(name)
    return name


def _slug(text: str) -> str:
    """Return the first words of a text in lower case, with hyphens between them."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    slug = "-".join(re.findall(r"[a-z0-9]+", letters.lower()))
    return slug if len(slug) <= _TITLE_CHARS else slug[: _TITLE_CHARS + 1].rsplit("-", 1)[0]
