"""Makes the commits that bring an open pull request up to date. They go on top of its branch, which is not rewritten.

The branch may have a squash or a copy of the worker's commits, and a reviewer's own commits. So the update is a
three-way merge of the branch and the work, whose base is the snapshot that was pushed last.
"""

from __future__ import annotations

from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import commits, merge
from fleet.workspaces.combining import Combiner
from fleet.workspaces.commits import Commit
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub

_CONFLICT_CHARS = 4000


class EarlierPullRequest(NamedTuple):
    """Describes the open or merged pull request that a workspace has pushed to before."""

    branch: str
    # The branch's tip on the remote, which for a merged pull request is its last head.
    tip: str
    # The commit that the last landing pushed, and the snapshot of the work that it stood for.
    pushed: str
    snapshot: str
    # The commit that the pull request became on its target, once it is merged.
    merged_as: str | None


def remember(git: Git, workspace: Workspace, *, commit: str, work: Work) -> None:
    """Record which snapshot a commit stands for, before the commit is pushed."""
    git.keep(workspace.id, f"proposed/{commit}", work.snapshot)


def find_earlier(
    git: Git, github: GitHub, workspace: Workspace, *, asked_branch: str | None, target: str
) -> EarlierPullRequest | None:
    """Return the pull request that a landing would go on from, or None if the work is proposed afresh."""
    own_branch = next(iter(git.kept_names(workspace.id, "pushed")), None)
    branch = asked_branch or own_branch or (workspace.landing or {}).get("branch")
    pushed = github.last_pushed(branch) if branch else None
    snapshot = _snapshot_of(git, workspace, pushed) if pushed else None
    if not (branch and pushed and snapshot):
        return None
    pulls = github.pull_requests_from(branch, target)
    if any(pull["state"] == "open" for pull in pulls) and github.pushed_tip(branch):
        tip = github.tip_of(branch, workspace.id)
        git.pin(workspace.id, tip)  # The worker may have to merge it.
        git.fetch_files_of(tip)
        return EarlierPullRequest(branch, tip, pushed, snapshot, merged_as=None)
    if pulls and pulls[0]["merged_at"]:
        last_head = pulls[0]["head"]["sha"]
        # A push that came after the merge is not in it.
        merged = [each for each in git.kept_names(workspace.id, "proposed") if git.contains(last_head, each)]
        newest = git("merge-base", "--independent", *merged).split()[0] if merged else pushed
        snapshot = _snapshot_of(git, workspace, newest) or snapshot
        return EarlierPullRequest(branch, last_head, pushed, snapshot, merged_as=pulls[0]["merge_commit_sha"])
    return None


def how_to_take_in(git: Git, workspace: Workspace, earlier: EarlierPullRequest, *, head: str) -> str:
    """Return the commands with which a worker merges a reviewer's commits. `head` is the worker's last commit.

    A plain merge of the branch would bring back whatever the reviewer has removed from a squashed commit. So the worker
    merges a copy of the branch's tip that also descends from the snapshot which was pushed.
    """
    parents, message = [earlier.snapshot, earlier.tip], f"Merge branch '{earlier.branch}'\n"
    linked = merge.commit_tree(git, git.tree_of(earlier.tip), parents=parents, message=message)
    git.pin(workspace.id, linked)
    first = "" if git.contains(head, earlier.snapshot) else f"git merge -s ours --no-edit {earlier.snapshot} && "
    return f"`{first}git merge --no-edit {linked}`"


def foreign_commits_error(branch: str, owner: str) -> FleetError:
    """Return the error for a branch that a landing could update only by dropping somebody's commits."""
    problem = f"cannot push {branch}: on the remote it has commits that agent-fleet did not push"
    hint = f"merge them with `agent_fleet sync {owner}`, or choose another name with --branch, and land again"
    return FleetError(ErrorCode.GIT, problem, hint)


def _snapshot_of(git: Git, workspace: Workspace, pushed: str) -> str | None:
    """Return the snapshot that a pushed commit stands for, or None if another workspace pushed the commit."""
    if snapshot := git.kept(workspace.id, f"proposed/{pushed}"):
        return snapshot
    # Release 0.1.0 recorded only the snapshot's tree. The snapshot is the pinned commit with that tree.
    trees = {tree for tree, commit in workspace.landed_as.items() if commit == pushed}
    pins = git("for-each-ref", "--format=%(tree) %(objectname)", f"refs/agent-fleet/pins/{workspace.id}/*")
    found = [commit for tree, commit in map(str.split, pins.splitlines()) if tree in trees]
    return next((commit for commit in found if commit != pushed), found[0] if found else None)


class Updater:
    """Adds a worker's new changes to the branch of its open pull request. `combiner` has the work and the target."""

    def __init__(self, combiner: Combiner, earlier: EarlierPullRequest) -> None:
        self._combiner = combiner
        self._git = combiner.git
        self._work = combiner.work
        self._earlier = earlier

    def new_commits(self) -> list[Commit]:
        """Return the worker's commits that the pull request lacks. A rebased copy of a pushed commit is not new."""
        git, earlier, known = self._git, self._earlier, self._combiner.known
        marks = {(each.author, each.message) for each in commits.between(git, known, earlier.snapshot)}
        found = commits.between(git, [*known, earlier.tip, earlier.snapshot], self._work.head)
        return [each for each in found if not each.is_merge and (each.author, each.message) not in marks]

    def tree(self) -> str:
        """Return the files that the branch is to have. Raise `conflict` if the work contradicts a reviewer's commit."""
        earlier = self._earlier
        self._check_was_not_replaced()
        tree, output = self._merged_with_branch(self._work.snapshot)
        if tree is None:
            problem = f"the work conflicts with commits that somebody has pushed to {earlier.branch}"
            commands = how_to_take_in(self._git, self._combiner.workspace, earlier, head=self._work.head)
            steps = f"commit, run {commands}, resolve each conflict so that their change is kept, and commit again"
            raise _conflict(problem, output, steps)
        return tree

    def takes_in_target(self) -> bool:
        """Say whether the work has merged commits of the target that the branch lacks."""
        return bool(self._new_part_of_target(self._work.snapshot, self._earlier.tip))

    def as_one_commit(self, tree: str, message: str, *, parent: str | None = None) -> str:
        """Return a commit of these files on top of the branch, or the branch's tip if it would add nothing."""
        parent = parent or self._earlier.tip
        merged_in = self._new_part_of_target(self._work.snapshot, parent)
        if tree == self._git.tree_of(parent) and not merged_in:
            return parent
        return merge.commit_tree(self._git, tree, parents=[parent, *merged_in], message=message)

    def as_own_commits(self, tree: str, message: str) -> str:
        """Return the branch with each new commit of the worker's on top, and then one commit for any other change."""
        git, earlier, last = self._git, self._earlier, self._earlier.tip
        if not git.contains(self._work.head, earlier.snapshot):  # The earlier work was uncommitted, or is rewritten.
            return self.as_one_commit(tree, message)
        known = [*self._combiner.known, earlier.snapshot, earlier.tip]
        for step in commits.between(git, known, self._work.head, first_parent=True):
            step_tree = self._merged_with_branch(step.id).tree
            parents = [last, *self._new_part_of_target(step.id, last)]
            if step_tree is None or (step_tree == git.tree_of(last) and parents == [last]):
                continue
            if (step.parents, step.tree) == (parents, step_tree):
                last = step.id
            elif parents == [last]:
                last = commits.copy(git, step, tree=step_tree, parent=last, message=step.message)
            else:
                last = merge.commit_tree(git, step_tree, parents=parents, message=step.message)
        return self.as_one_commit(tree, message, parent=last)

    def merged_with_target(self, head: str) -> str:
        """Return the pull request as merged with its target, and refuse a conflict or a forbidden change."""
        git, combiner, earlier = self._git, self._combiner, self._earlier
        tree, output = merge.merge(git, combiner.tip, head)
        if tree is None:
            hint = f"commit, run `git merge origin/{combiner.target}`, resolve each conflict, and commit again"
            raise _conflict(f"the work conflicts with {combiner.target}", output, hint)
        for commit in commits.between(git, [combiner.tip, earlier.tip], head):
            combiner.check_commit(commit)
        merged = merge.commit_tree(git, tree, parents=[combiner.tip, head], message="The pull request, merged\n")
        # A merge commit can hide a change, so the result is also compared with what the pull request gave before.
        before = merge.merge(git, combiner.tip, earlier.tip).tree or combiner.tip
        combiner.check_commit(Commit(merged, tree, [before], author=("", "", ""), message=""))
        return merged

    def _check_was_not_replaced(self) -> None:
        """Refuse a branch that somebody has force-pushed, unless it still has the work, as after a rebase."""
        git, earlier = self._git, self._earlier
        if git.contains(earlier.tip, earlier.pushed) or git.contains(self._work.snapshot, earlier.tip):
            return
        start = git.maybe("merge-base", earlier.pushed, self._combiner.tip)
        if not (start and merge.has_changes(git, earlier.tip, old=start, new=earlier.pushed)):
            raise foreign_commits_error(earlier.branch, self._combiner.workspace.checkout.owner)

    def _merged_with_branch(self, commit: str) -> merge.Merge:
        git, earlier = self._git, self._earlier
        if git.contains(commit, earlier.pushed) or git.contains(commit, earlier.tip):
            return merge.merge(git, earlier.tip, commit)  # The two share their history, so git finds the base.
        sides = [merge.with_parents(git, side, [side, earlier.snapshot]) for side in (earlier.tip, commit)]
        tree, output = merge.merge(git, *sides)
        return merge.Merge(tree, output.replace(sides[0], earlier.branch).replace(sides[1], "your work"))

    def _new_part_of_target(self, commit: str, branch_tip: str) -> list[str]:
        """Return the target's last commit that the work has, if the branch lacks it, as a list of further parents."""
        shared = self._git.maybe("merge-base", commit, self._combiner.tip)
        return [shared] if shared and not self._git.contains(branch_tip, shared) else []


def _conflict(problem: str, output: str, steps: str) -> FleetError:
    conflicts = merge.conflict_lines(output)
    return FleetError(ErrorCode.CONFLICT, f"{problem}:\n{conflicts[:_CONFLICT_CHARS]}", f"in the workspace: {steps}")
