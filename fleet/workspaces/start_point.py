"""Decides which commit a private workspace starts from, and which branch its work is meant for."""

from __future__ import annotations

import itertools
import re

from pydantic import BaseModel

from fleet.config.fields import is_branch_name
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Checkout
from fleet.workspaces import bare
from fleet.workspaces.git import Git

_OTHER_NAME = "choose another name with --branch"
_BRANCH_REF = re.compile(r"refs/(?:heads|remotes/[^/]+)/(.+)")


class Start(BaseModel):
    """Says where workspaces start and land. A job stores this, so that a later `git switch` does not redirect it."""

    # This is a commit, or a branch's full ref so that a later task starts from what earlier tasks have landed.
    base: str
    # This is None if no branch was named or checked out.
    target: str | None
    warnings: list[str] = []


def resolve(source: Git, base: str | None, target: str | None) -> Start:
    """Fill in the defaults for `--base` and `--target`, and refuse a name that the repository lacks."""
    source.check_version()
    target_ref = _ref_of_target(source, target) if target is not None else None
    revision = base or target_ref or "HEAD"
    commit = commit_of(source, revision)
    base_ref = source.maybe("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision) or ""
    base_branch = _BRANCH_REF.fullmatch(base_ref)
    checked_out = source.maybe("symbolic-ref", "--quiet", "HEAD") or ""
    branch = base_branch or _BRANCH_REF.fullmatch(checked_out)
    if target is None and branch:
        target = branch[1]
    warnings = []
    if not base and revision in ("HEAD", checked_out):
        warnings = _warn_of_uncommitted_changes(source, checked_out)
    return Start(base=base_ref if base_branch else commit, target=target, warnings=warnings)


def _warn_of_uncommitted_changes(source: Git, checked_out: str) -> list[str]:
    checkout = source if source.has_working_tree() else bare.checkout_for(source, checked_out)
    if checkout.has_working_tree() and checkout("status", "--porcelain", "-uno", "--ignore-submodules"):
        return [f"the workspace starts from your last commit, without the uncommitted changes in {checkout.folder}"]
    return []


def commit_of(source: Git, revision: str) -> str:
    """Return the commit that a workspace's base names now."""
    if commit := source.commit_of(revision):
        return commit
    source("rev-parse", "--git-dir")  # A repository that git can't read at all has a better error of its own.
    branch = source("for-each-ref", "--count=1", "--sort=-committerdate", "--format=%(refname:strip=2)", "refs/heads")
    if revision == "HEAD" and branch:
        problem, hint = "its current branch has no commit", f"start from another branch, as with --base {branch}"
    elif revision == "HEAD":
        problem, hint = "it has no commit yet", "commit first"
    else:
        problem, hint = f"it has no commit {revision!r}", "name a branch, a tag or a commit with --base"
    raise FleetError(ErrorCode.BAD_WORKSPACE, f"cannot make a private workspace of {source.folder}: {problem}", hint)


def free_branch_name(source: Git, owner: str) -> str:
    """Return `fleet/OWNER`, or a variant of it if the repository or a remote already has that branch."""
    return nearest_free_name(source, f"fleet/{as_ref_part(owner)}")


def nearest_free_name(source: Git, name: str) -> str:
    """Return `name`, or a variant of it if the repository or a remote already has that branch."""
    taken = _branch_names(source, "refs/heads", "refs/remotes", "refs/agent-fleet/pushed")
    if any(name.startswith(f"{other}/") for other in taken):
        name = name.replace("/", "-")
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if not _clashes(each, taken))


def as_ref_part(worker_id: str) -> str:
    """Return a worker's id without the dots that git refuses in a branch's name."""
    return re.sub(r"\.(?=\.|$|lock$)", "-", worker_id)


def has_default_name(checkout: Checkout) -> bool:
    """Say whether a workspace's branch is named after its worker, and not by `--branch`."""
    return re.fullmatch(rf"fleet[/-]{re.escape(as_ref_part(checkout.owner))}(-\d+)?", checkout.branch) is not None


def check_branch_name(name: str) -> None:
    """Refuse a name that git does not take for a branch."""
    if not is_branch_name(name):
        hint = "use a name such as feature/login, with no spaces and none of ~^:?*["
        raise FleetError(ErrorCode.USAGE, f"{name!r} is not a valid name for a branch", hint)


def check_is_free(source: Git, name: str) -> None:
    """Refuse to make a branch that exists, that git cannot store beside one that does, or that would hide a ref."""
    check_is_unambiguous(source, name)
    if clash := next((other for other in _branch_names(source, "refs/heads") if _clashes(name, {other})), None):
        problem, hint = f"cannot make the branch {name}: you have a branch {clash} already", _OTHER_NAME
        if clash == name:
            hint += f", or land the work with --mode direct --target {name}"
        else:
            problem += ", and git cannot keep both"
        raise FleetError(ErrorCode.USAGE, problem, hint)


def check_is_unambiguous(source: Git, name: str) -> None:
    """Refuse a branch's name that already means another ref to git, as `origin/main` does."""
    if source.commit_of(f"refs/remotes/{name}"):
        problem = f"cannot make the branch {name}: a remote-tracking branch has that name"
        raise FleetError(ErrorCode.USAGE, problem, _OTHER_NAME)


def can_create(source: Git, branch: str) -> bool:
    """Say whether git would create a local branch of this name."""
    return not _clashes(branch, _branch_names(source, "refs/heads"))


def _branch_names(source: Git, *folders: str) -> set[str]:
    refs = source("for-each-ref", "--format=%(refname)", *folders).splitlines()
    return {re.sub(r"^refs/(heads|(remotes|agent-fleet/pushed)/[^/]+)/", "", ref) for ref in refs}


def _clashes(name: str, taken: set[str]) -> bool:
    """Say whether a name is taken. Git stores a branch as a file, so `fleet` also takes every name below `fleet/`."""
    return any(f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/") for other in taken)


def _ref_of_target(source: Git, target: str) -> str:
    """Return the full ref of the target branch. A remote's branch serves if there is no local one."""
    if source.maybe("check-ref-format", f"refs/heads/{target}") is not None:
        found = source("for-each-ref", "--format=%(refname)", f"refs/heads/{target}", f"refs/remotes/*/{target}")
        for ref in found.splitlines():
            branch = _BRANCH_REF.fullmatch(ref)
            if branch and branch[1] == target:
                return ref
    raise FleetError(
        ErrorCode.USAGE,
        f"cannot land on {target!r}: there is no such branch",
        "create that branch, or name another with --target",
    )
