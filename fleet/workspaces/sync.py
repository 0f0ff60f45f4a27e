"""Brings the target's new commits into a workspace, and the commits that a person has added to its work.

The merges are worked out beside the checkpoints, so the workspace changes only once a merge is known to be clean.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config.keys import Integration
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.model.workspace import Work, Workspace
from fleet.workers.core import Core
from fleet.workspaces import (
    base_offers,
    clone_plan,
    landed_additions,
    merge,
    project_settings,
    user_worktree,
)
from fleet.workspaces.checkpoints import State
from fleet.workspaces.combining import Combiner
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.remote import filling
from fleet.workspaces.replacing import Replacer, listed
from fleet.workspaces.source import source_git

_CONFLICT_CHARS = 3000


class Synced(NamedTuple):
    """Holds the outcome of a sync. If a merge conflicts, `task` is the message that asks the worker to resolve it."""

    summary: str
    has_merged: bool
    task: str | None


class _Incoming(NamedTuple):
    """Describes a branch that may have commits for the workspace."""

    name: str
    tip: str
    # The version of the work that a person's commits build on. The target has none.
    given: str | None = None


class _Plan(NamedTuple):
    state: State
    merged: list[str]
    # The branches that are left to the worker, and what git says about the first of them.
    left: list[_Incoming]
    conflicts: str
    warnings: list[str]


class _ConflictError(Exception):
    """Holds the lines in which git describes a merge's conflicts."""


async def sync(core: Core, worker: Worker, replacer: Replacer, *, env: Mapping[str, str]) -> Synced:
    """Merge the new commits of the target and of the work's branches into a workspace, up to the first conflict."""
    workspace, work = replacer.workspace, replacer.work
    if work.unfinished:
        hint = f"have the worker finish it, or take that turn back: agent_fleet undo {worker.id}"
        raise FleetError(ErrorCode.NOT_LANDABLE, f"cannot sync {worker.id}: a merge or a rebase is under way", hint)
    integration = (await project_settings.load_for_landing(core, worker, env)).integration
    source = source_git(workspace.checkout, env)
    incoming = await asyncio.to_thread(_find_incoming, source, workspace, integration, warnings=replacer.warnings)
    await filling.send_commits(core, workspace, env, more=[each.tip for each in incoming])
    git = await asyncio.to_thread(replacer.log.git)
    plan = await asyncio.to_thread(_plan, git, workspace, work, incoming=incoming)
    replacer.warnings += plan.warnings
    for each in incoming:
        if each.given is None and await asyncio.to_thread(_is_new, git, work, each):
            await base_offers.offer_base(core, workspace, target=each.name, commit=each.tip, env=env)
            replacer.workspace = core.records.store.workspaces[workspace.id]
    interrupted, before = replacer.interrupted, replacer.state
    if plan.merged:
        await replacer.replace(plan.state, about=" and ".join(plan.merged))
    merged = " and ".join(plan.merged) or (interrupted.about if interrupted else "")
    if merged:
        old = interrupted.before if interrupted else before
        paths = sorted(await asyncio.to_thread(git.changed_paths, old.snapshot, replacer.state.snapshot))
        files = f" These files changed, so read them again before you edit them: {listed(paths, 20)}." if paths else ""
        replacer.tell_writers(f"Your manager merged {merged} into your workspace.{files}")
    if not plan.left:
        names = " and ".join(each.name for each in incoming)
        summary = f"{worker.id} now has {merged}" if merged else f"{worker.id} is up to date with {names}"
        return Synced(summary, has_merged=bool(merged), task=None)
    subject = f"{worker.id} now has {merged}, but its work" if merged else f"the work of {worker.id}"
    return Synced(f"{subject} conflicts with {plan.left[0].name}", has_merged=bool(merged), task=_task(plan))


def _task(plan: _Plan) -> str:
    names = " and ".join(each.name for each in plan.left)
    merges = " and then ".join(f"`git merge {each.tip if each.given else f'origin/{each.name}'}`" for each in plan.left)
    return (
        f"There are new commits on {names}, and your work conflicts with them:\n"
        f"{plan.conflicts[:_CONFLICT_CHARS]}\n\nTo do: commit your work, and run {merges}. Resolve each conflict so "
        "that the purpose of both sides is kept, and commit again. Then reply with what you decided."
    )


def _find_incoming(git: Git, workspace: Workspace, integration: Integration, *, warnings: list[str]) -> list[_Incoming]:
    """Return the branches to merge: the target, and then each branch on which a person may have added commits.

    Their tips are pinned against `git gc`, because the workspace borrows its objects from the user's repository.
    """
    checkout, landing = workspace.checkout, workspace.landing or {}
    found: list[_Incoming] = []
    github = GitHub(git, integration) if landing.get("pullRequest") else None
    if checkout.target:
        tip = github.tip_of(checkout.target, workspace.id) if github else git.commit_of(f"refs/heads/{checkout.target}")
        found += [_Incoming(checkout.target, tip)] if tip else []
    if not found:
        why = f"the branch {checkout.target} no longer exists" if checkout.target else "it was made from no branch"
        warnings.append(f"the workspace has no target to take commits from, since {why}")
    if github:
        found += _of_pull_request(github, workspace, remote=integration.remote)
    branch = workspace.published_as or checkout.branch
    if workspace.published and (tip := git.commit_of(f"refs/heads/{branch}")):
        found.append(_Incoming(branch, tip, workspace.published))
    for worktree in user_worktree.find_all(git, workspace):
        if worktree.branch:
            found.append(_Incoming(worktree.branch, worktree.head, worktree.given))
        if worktree.git("status", "--porcelain", "--ignore-submodules"):
            warnings.append(f"your edits in {worktree.git.folder} are left out until you commit them")
    if not found:
        raise FleetError(ErrorCode.USAGE, f"cannot sync {checkout.owner}: {warnings[-1]}", "")
    for each in found:
        git.pin(workspace.id, each.tip)
        git.fetch_files_of(each.tip)
        _pin_submodules(git, workspace, each.tip)
    return [_without_landed(git, workspace, each) for each in found]


def _without_landed(git: Git, workspace: Workspace, incoming: _Incoming) -> _Incoming:
    """Return the branch with `given` moved past the person's commits that have landed, so they are not merged again."""
    if incoming.given is None:
        return incoming
    landed_additions.note(git, workspace, given=incoming.given, tip=incoming.tip)
    return incoming._replace(given=landed_additions.last_shared(git, workspace, given=incoming.given, tip=incoming.tip))


def _of_pull_request(github: GitHub, workspace: Workspace, *, remote: str) -> Iterator[_Incoming]:
    """Yield the branch of the last pull request, unless it has been deleted."""
    branch = (workspace.landing or {})["branch"]
    pushed = github.last_pushed(branch)
    if pushed and github.pushed_tip(branch):
        yield _Incoming(f"{remote}/{branch}", github.tip_of(branch, workspace.id), pushed)


def _pin_submodules(git: Git, workspace: Workspace, commit: str) -> None:
    """Keep a commit's versions of the submodules from `git gc`, since the workspace borrows their objects too."""
    for path, wanted in clone_plan.submodules(git, commit):
        folder = clone_plan.git_folder_of_submodule(git.folder / path, Path(workspace.checkout.repository), git.env)
        if folder and str(folder / "objects") in workspace.checkout.borrowed:
            submodule = Git(git.folder / path, git.env)
            if submodule.commit_of(wanted):
                submodule.pin(workspace.id, wanted)


def _plan(git: Git, workspace: Workspace, work: Work, *, incoming: list[_Incoming]) -> _Plan:
    """Merge each branch in turn, up to the first one that conflicts."""
    state = State(work.head, work.snapshot)
    merged: list[str] = []
    warnings: list[str] = []
    wanted = [each for each in incoming if _is_new(git, work, each)]
    for index, each in enumerate(wanted):
        count = git("rev-list", "--count", each.tip, "--not", state.head, *filter(None, [each.given]), "--")
        try:
            if each.given:
                state = _merge_additions(git, workspace, state, each)
            else:
                state = _merge_target(Combiner(git, workspace, work, target=each.name, tip=each.tip))
        except _ConflictError as conflict:
            return _Plan(state, merged, wanted[index:], str(conflict), warnings)
        if not each.given and not git.contains(each.tip, work.since):
            warnings.append(f"{each.name} lacks commits that the work started from, so their changes were dropped")
        merged.append(f"{count} new commit{'' if count == '1' else 's'} of {each.name}")
    return _Plan(state, merged, [], "", warnings)


def _is_new(git: Git, work: Work, incoming: _Incoming) -> bool:
    return incoming.tip != incoming.given and not git.contains(work.snapshot, incoming.tip)


def _merge_target(combiner: Combiner) -> State:
    """Merge the target as a landing would, so that work which has landed by a squash does not conflict with itself."""
    git, work, earlier = combiner.git, combiner.work, combiner.earlier
    tree = _clean_merge(git, combiner.sides(work.snapshot, since=work.since), names=[combiner.target, "your work"])
    has_no_own_commits = work.head == work.since or (earlier is not None and git.contains(earlier.snapshot, work.head))
    if has_no_own_commits or git.contains(combiner.tip, work.head):
        return _with_files(git, combiner.tip, tree)
    committed = tree if work.snapshot == work.head else combiner.up_to(work.head)
    return _with_files(git, _merge_commit(git, committed or tree, [work.head, combiner.tip], combiner.target), tree)


def _merge_additions(git: Git, workspace: Workspace, state: State, incoming: _Incoming) -> State:
    """Return the workspace's state after merging the commits that a person has added on top of the worker's work."""
    assert incoming.given
    ours, theirs = (merge.with_parents(git, side, [side, incoming.given]) for side in (state.snapshot, incoming.tip))
    tree = _clean_merge(git, [ours, theirs], names=["your work", incoming.name])
    # A landing that signs gives its branch a copy of the worker's commit, and a merge would keep both.
    versions = filter(None, [state.head, git.kept(workspace.id, f"signed/{state.head}")])
    if any(git.contains(incoming.tip, version) for version in versions):
        return _with_files(git, incoming.tip, tree)
    # The person's commits may build on files that are still uncommitted here, and then the merge has to include them.
    committed = merge.merge(git, state.head, incoming.tip).tree if git.contains(state.head, incoming.given) else None
    return _with_files(git, _merge_commit(git, committed or tree, [state.head, incoming.tip], incoming.name), tree)


def _clean_merge(git: Git, sides: list[str], *, names: list[str]) -> str:
    tree, output = merge.merge(git, *sides)
    if tree is None:
        conflicts = merge.conflict_lines(output)
        for side, name in zip(sides, names, strict=True):
            conflicts = conflicts.replace(side, name)
        raise _ConflictError(conflicts)
    return tree


def _merge_commit(git: Git, tree: str, parents: list[str], branch: str) -> str:
    return merge.commit_tree(git, tree, parents=parents, message=f"Merge branch '{branch}'\n")


def _with_files(git: Git, head: str, tree: str) -> State:
    """Return the state that has `head` checked out and the files of `tree`. Any difference is uncommitted."""
    if git.tree_of(head) == tree:
        return State(head, head)
    return State(head, merge.commit_tree(git, tree, parents=[head], message="Uncommitted work\n"))
