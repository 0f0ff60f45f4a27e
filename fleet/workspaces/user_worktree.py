"""Gives the user a git worktree of their own repository that has a worker's work.

Only objects that git has checked come from the workspace. A ref of the worktree's own names the version of the work
that it was last given, so it is found again even after `git worktree move`.
"""

from __future__ import annotations

import itertools
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.config.syntax import shipped
from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import clone_plan, filters, landed_additions, merge, messages, start_point, working_tree
from fleet.workspaces.git import Git, when_unlocked
from fleet.workspaces.replacing import listed

_BRANCHES = "review/"
_PINS = "checked-out"
# Git's hooks, an editor or a shell may run what these say, as soon as the user opens the folder or commits there.
_RUN_UNASKED = (
    *(".agent-fleet", ".devcontainer", ".envrc", ".githooks", ".husky", ".idea", ".pre-commit-config.yaml", ".vscode"),
    *(".lefthook.yml", "lefthook.yml", ".mise.toml", "mise.toml"),
)


class Worktree(NamedTuple):
    """Describes a worktree that `checkout` has made."""

    git: Git
    head: str
    # This is None while the user has left the branch that the worktree was made with.
    branch: str | None
    given: str


class CheckedOut(NamedTuple):
    """Describes the worktree that `checkout` has created or updated."""

    outcome: Literal["created", "updated", "up_to_date"]
    folder: Path
    branch: str
    commit: str
    warnings: list[str]


def find_all(git: Git, workspace: Workspace) -> Iterator[Worktree]:
    """Yield the worktrees that were made of a workspace's work, and still exist."""
    for metadata in sorted(Path(workspace.checkout.repository).glob("worktrees/*")):
        given = git.commit_of(_given_ref(workspace).replace("refs/", f"worktrees/{metadata.name}/refs/", 1))
        if given is None:
            continue
        marker = metadata / os.fsdecode((metadata / "gitdir").read_bytes()).removesuffix("\n")
        if not marker.is_file():
            continue
        inside = Git(marker.parent.resolve(), git.env)
        # Whoever can write to the folder can point its `.git` file at a repository with another config.
        found = inside.maybe("rev-parse", "--absolute-git-dir")
        if found and Path(found).resolve() == metadata.resolve() and (head := inside.commit_of("HEAD")):
            branch = (inside.maybe("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")
            yield Worktree(inside, head, branch if branch.startswith(_BRANCHES) else None, given)


def check_out(git: Git, workspace: Workspace, work: Work, folder: Path | None) -> CheckedOut:
    """Update the worktree in a folder, or make one there. Without a folder, an earlier worktree is used."""
    changed = git.changed_paths(work.since, work.snapshot)
    _check_has_no_git_folder(git, workspace, work, changed=changed)
    existing = next((each for each in find_all(git, workspace) if folder in (None, each.git.folder)), None)
    commit = _commit_of_work(git, workspace, work)
    if existing:
        made = _update(existing, workspace, commit)
    else:
        made = _create(git, workspace, commit, folder=folder or _default_folder(workspace))
    # The last value is our own, which turns the hooks off.
    hook_folders = git("config", "--get-all", "core.hooksPath").splitlines()
    run_unasked = {*_RUN_UNASKED, *shipped("harnesses", "shared/project-files")}
    risky = {path for path in changed if run_unasked.intersection(path.split("/"))}
    risky |= {path for path in changed for hooks in hook_folders if _is_below(path, hooks)}
    if risky:
        names = listed(sorted(risky))
        cause = "your git, editor, shell or coding agent may run them there unasked"
        made.warnings.append(f"read these first, since {cause}: {names}")
    return made


def commits_of_uncommitted_work(git: Git, workspace: Workspace) -> set[str]:
    """Return the commits that `checkout` has made of work that the worker had not committed."""
    kept = (git.kept(workspace.id, f"{_PINS}/{name}") for name in git.kept_names(workspace.id, _PINS))
    return set(filter(None, kept))


def _commit_of_work(git: Git, workspace: Workspace, work: Work) -> str:
    """Return a commit that has all of the work, committed or not. The same work always gives the same commit.

    The user's commits build on it, and `sync` can take it into the history that lands. A snapshot's own message says
    nothing about the work, so uncommitted changes get a commit that describes them.
    """
    if work.snapshot == work.head:
        return work.head
    name = f"{_PINS}/{work.snapshot}"
    commit = git.kept(workspace.id, name)
    if commit is None:
        fields = git.records("diff-tree", "-r", "-z", "--name-status", "--no-renames", work.head, work.tree)
        message = messages.of_changes(list(zip(fields[::2], fields[1::2], strict=True)))
        commit = merge.commit_tree(git, work.tree, parents=[work.head], message=message)
        git.keep(workspace.id, name, commit)
    return commit


def _given_ref(workspace: Workspace) -> str:
    return f"refs/worktree/agent-fleet/{workspace.id}"


def _is_below(path: str, folder: str) -> bool:
    return Path(path).is_relative_to(posixpath.normpath(folder))


def _check_has_no_git_folder(git: Git, workspace: Workspace, work: Work, *, changed: set[str]) -> None:
    """Refuse work that adds or changes a bare repository among the project's files.

    If the user ran git in that folder, git would obey a config that the worker wrote.
    """
    files = set(git.records("ls-tree", "-r", "-t", "-z", "--full-tree", "--name-only", work.snapshot))
    for folder in (posixpath.dirname(path) for path in files if posixpath.basename(path) == "HEAD"):
        is_repository = {f"{folder}/objects", f"{folder}/refs"} <= files or f"{folder}/commondir" in files
        if is_repository and any(_is_below(path, folder) for path in changed):
            problem = f"the work has a git folder of its own, {listed([folder])}, whose config your git would obey"
            hint = f"have the worker remove it, or read the work with `agent_fleet diff {workspace.checkout.owner}`"
            raise FleetError(ErrorCode.NEEDS_REVIEW, problem, hint)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.islice(itertools.count(2), 100))


def _default_folder(workspace: Workspace) -> Path:
    name = f"{workspace.checkout.source.removesuffix('.git')}-{workspace.checkout.owner}"
    return Path(next((each for each in _numbered(name) if not os.path.lexists(each)), name))


def _create(git: Git, workspace: Workspace, commit: str, *, folder: Path) -> CheckedOut:
    owner = workspace.checkout.owner
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        problem = f"{folder} exists, and is no worktree of the work of {owner}"
        raise FleetError(ErrorCode.BAD_PATH, problem, f"name a new folder: agent_fleet checkout {owner} FOLDER")
    names = _numbered(_BRANCHES + workspace.checkout.branch.rpartition("/")[2])
    branch = next((name for name in names if start_point.can_create(git, name)), None)
    if branch is None:
        hint = "rename your branch `review`, or delete old ones below `review/`"
        raise FleetError(ErrorCode.GIT, f"no name below {_BRANCHES} is free for the worktree's branch", hint)
    # The force is for a folder that the user deleted without telling git. The files come in a second step, since
    # the config that applies in the new worktree may name other filters, which must be turned off too.
    git("worktree", "add", "--quiet", "--force", "--no-checkout", "--detach", "--", str(folder), commit)
    inside = Git(folder, git.env)
    try:
        inside("update-ref", f"refs/heads/{branch}", commit, "")
        inside("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        inside("reset", "--quiet", "--hard", "--no-recurse-submodules")
        inside("update-ref", _given_ref(workspace), commit)
    except FleetError:
        git.attempt("worktree", "remove", "--force", "--", str(folder))
        git.attempt("update-ref", "-d", f"refs/heads/{branch}", commit)
        raise
    warnings = [
        f"git's filter {name} was not run, so its files are there as git stores them"
        for name in filters.in_use(inside, filters.configured(inside))
    ]
    if any(clone_plan.submodules(git, commit)):
        warnings.append("its submodules are empty; read .gitmodules, and then run `git submodule update --init` there")
    if inside.maybe("config", "--type=bool", "core.sparseCheckout") == "true":
        warnings.append("it is a sparse checkout like yours; for every file, run `git sparse-checkout disable` there")
    return CheckedOut("created", folder, branch, commit, warnings)


def _before_last_update(worktree: Worktree, message: str) -> str:
    """Return the commit on which to merge the worker's new work into a worktree.

    That is the worktree's HEAD, unless HEAD is the merge that the last `checkout` made. That merge is replaced, so that
    work which has been undone since then leaves the history.
    """
    parents, _, subject = worktree.git("log", "-1", "--format=%P%n%s", worktree.head, "--").partition("\n")
    is_our_merge = parents.split()[1:] == [worktree.given] and subject == message.strip()
    return parents.split()[0] if is_our_merge else worktree.head


def _update(worktree: Worktree, workspace: Workspace, commit: str) -> CheckedOut:
    """Bring a worktree up to date, or change nothing if that would lose an edit or a commit of the user's."""
    git, head, branch = worktree.git, worktree.head, worktree.branch
    owner = workspace.checkout.owner
    if branch is None:
        problem = f"cannot update {git.folder}: it is no longer on its branch below {_BRANCHES}"
        raise FleetError(ErrorCode.LOCAL_CHANGES, problem, "finish any rebase and switch back, or name a new folder")
    if commit == worktree.given:
        return CheckedOut("up_to_date", git.folder, branch, head, [])
    new = commit
    given = landed_additions.last_shared(git, workspace, given=worktree.given, tip=head)
    if head != given and not git.contains(new, head):
        # The worker's last version need not be in the history of its new one, so it is made a parent of both sides.
        tree = merge.merge(git, *(merge.with_parents(git, side, [side, given]) for side in (head, new))).tree
        if tree is None:
            problem = f"cannot update {git.folder}: your commits there conflict with the new work"
            hint = f"have the worker merge them with `agent_fleet sync {owner}`, or name a new folder"
            raise FleetError(ErrorCode.CONFLICT, problem, hint)
        message = f"Merge the new work of {owner}\n"
        own = _before_last_update(worktree, message) if given == worktree.given else head
        is_enough = git.contains(own, new) and git.tree_of(own) == tree
        new = own if is_enough else merge.commit_tree(git, tree, parents=[own, new], message=message)

    def move() -> None:
        with working_tree.locked(git) as files:
            if git.commit_of("HEAD") != head:
                raise FleetError(ErrorCode.BUSY, f"{branch} has just moved", "run the command again")
            files.update(head, new)
            updates = f"update refs/heads/{branch} {new} {head}\nupdate {_given_ref(workspace)} {commit}\n"
            git("update-ref", "-m", "agent-fleet checkout", "--stdin", stdin=updates)

    try:
        when_unlocked(move)
    except working_tree.LocalChangesError as error:
        problem = f"cannot update {git.folder}: {error.message.replace('the landing', 'the new work')}"
        raise FleetError(error.code, problem, error.hint.replace("land again", "run `checkout` again")) from None
    return CheckedOut("updated", git.folder, branch, new, [])
