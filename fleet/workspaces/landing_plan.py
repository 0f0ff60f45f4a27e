"""Prepares the commits that a landing is to put on a branch, and refuses those that may not land."""

from __future__ import annotations

import asyncio
import shlex
from dataclasses import dataclass, field

from fleet.credentials import detection, fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import (
    branch_names,
    commits,
    earlier_merge,
    filters,
    merge,
    messages,
    screening,
    strategies,
    user_worktree,
)
from fleet.workspaces.combining import Combiner
from fleet.workspaces.commits import Commit
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.landing_state import Landing
from fleet.workspaces.pull_requests import updating
from fleet.workspaces.replacing import listed


@dataclass
class Plan:
    """Describes the unsigned commits that are to land."""

    # The commit that the branch is to be at, and the one that the checks see. They differ if the host is to merge.
    commit: str
    checked: str
    # The message for the work as a whole, which a pull request has.
    message: str
    # The commits that are new to the branch, and those whose history the branch's readers have already.
    new: list[Commit] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    # The branch that the mode `artifact_only` makes, or that a pull request comes from.
    own_branch: str = ""
    # The tip of the open pull request that these commits are added to, or the last head of the merged one that their
    # branch replaces.
    adds_to: str | None = None
    merged_head: str | None = None
    # Whether a commit has a message that did not come from the worker, because the worker has given none.
    lacks_message: bool = False
    warnings: list[str] = field(default_factory=list)


async def find_target(landing: Landing) -> tuple[str, str] | None:
    """Return the branch to land on and its tip, or None for `artifact_only`. A pull request has the remote's tip."""
    if landing.mode == "artifact_only":
        return None
    return await asyncio.to_thread(_find_target, landing, landing.source_git(), landing.workspace)


def _find_target(landing: Landing, git: Git, workspace: Workspace) -> tuple[str, str]:
    target = landing.params.target or workspace.checkout.target
    if target is None or git.maybe("check-ref-format", f"refs/heads/{target}") is None:
        problem = f"{target!r} is not a valid name for a branch" if target else "the workspace was made from no branch"
        raise FleetError(ErrorCode.USAGE, f"cannot tell where to land: {problem}", "name a branch with --target")
    if landing.mode != "direct":
        return target, GitHub(git, landing.integration).tip_of(target, workspace.id)
    tip = git.commit_of(f"refs/heads/{target}")
    if tip is None:
        problem = f"cannot land on {target}: there is no such branch"
        raise FleetError(ErrorCode.USAGE, problem, "name an existing branch with --target")
    return target, tip


class Planner:
    """Makes a landing's plan. It is built on the event loop, where it reads the records, and runs in a thread."""

    def __init__(self, landing: Landing, work: Work) -> None:
        self._landing = landing
        self._work = work
        self._git = landing.source_git()
        self._workspace = landing.workspace
        self._task = landing.context.store.tasks.get(landing.params.task or "")
        self._title = landing.core.records.redactor.redact(landing.worker, self._task.title) if self._task else ""
        self._lacks_message = False
        # The commit that holds the uncommitted work under a message that is worth keeping.
        self._named: str | None = None

    def plan(self, onto: tuple[str, str] | None) -> Plan:
        """Return the plan for landing on a target and its tip, or with None for making a branch."""
        if onto is None:
            plan = self._as_branch()
        elif self._landing.mode == "direct":
            plan = self._onto_target(*onto)
        else:
            plan = self._as_pull_request(*onto)
        plan.lacks_message = self._lacks_message
        if plan.commit not in plan.known or onto is None:
            plan.new = commits.between(self._git, plan.known, plan.commit)
            self._screen(plan)
            self._name_branch(plan, target=onto[0] if onto else "")
            self._check_filters(plan)
        return plan

    def keep(self, plan: Plan) -> None:
        """Keep a plan's commits from `git gc`, and its message for the next landing of the same uncommitted work."""
        self._git.pin(self._workspace.id, plan.checked)
        if self._named and not self._landing.params.dry_run:
            self._git.keep(self._workspace.id, f"named/{self._work.snapshot}", self._named)

    def _as_branch(self) -> Plan:
        git, work, checkout = self._git, self._work, self._workspace.checkout
        target_tip = git.commit_of(f"refs/heads/{checkout.target}") if checkout.target else None
        known = [*self._workspace.bases, *filter(None, [target_tip])]
        own = [each for each in commits.between(git, known, work.head) if not each.is_merge]
        top = self._with_uncommitted(own, changes=(work.head, work.tree))
        message = self._whole_message(own, changes=(work.since, work.tree))
        published_as = self._workspace.published_as
        own_tip = git.commit_of(f"refs/heads/{published_as}") if published_as else None
        if own_tip:  # A signature would replace what the branch has already.
            known.append(own_tip)
        return Plan(top, top, message, known=known, warnings=self._warn_of_unused_summary())

    def _as_pull_request(self, target: str, tip: str) -> Plan:
        """Return the plan that adds to the workspace's open pull request, or else the one that makes a new branch."""
        git, params, workspace = self._git, self._landing.params, self._workspace
        github = GitHub(git, self._landing.integration)
        earlier = updating.find_earlier(git, github, workspace, asked_branch=params.branch, target=target)
        if earlier and not earlier.merged_as:
            return self._onto_pull_request(Combiner(git, workspace, self._work, target=target, tip=tip), earlier)
        if params.is_fix:
            raise FleetError(ErrorCode.HOSTING, "the pull request is no longer open", "")
        if earlier and earlier.merged_as:  # Only what is new since that merge is proposed.
            self._workspace = workspace.model_copy(update={"merged": (earlier.snapshot, earlier.merged_as)})
        plan = self._onto_target(target, tip)
        plan.merged_head = earlier.tip if earlier else None
        return plan

    def _onto_pull_request(self, combiner: Combiner, earlier: updating.EarlierPullRequest) -> Plan:
        updater = updating.Updater(combiner, earlier)
        tree, own = updater.tree(), updater.new_commits()
        if own or self._landing.summary or not updater.takes_in_target():
            message = self._whole_message(own, changes=(earlier.tip, tree), may_use_title=False)
        else:
            message = f"Merge branch '{combiner.target}' into {earlier.branch}\n"
        is_squashed = self._landing.params.strategy == "squash"
        head = updater.as_one_commit(tree, message) if is_squashed else updater.as_own_commits(tree, message)
        self._lacks_message &= head != earlier.tip
        checked = updater.merged_with_target(head)
        known = [combiner.tip, earlier.tip]
        return Plan(head, checked, message, known=known, own_branch=earlier.branch, adds_to=earlier.tip)

    def _onto_target(self, target: str, tip: str) -> Plan:
        git, work, strategy = self._git, self._work, self._landing.params.strategy
        combiner = Combiner(git, self._workspace, work, target=target, tip=tip)
        update = strategies.how_to_update(strategy, target)
        last_step = "run `git rebase --continue`" if strategy == "rebase" else "commit again"
        tree, warnings = combiner.whole(
            f"in the workspace: commit, run `{update}`, resolve each conflict, and {last_step}"
        )
        warnings += earlier_merge.warnings(git, self._workspace, work, target=target, tip=tip, tree=tree)
        if tree == git.tree_of(tip):
            return Plan(tip, tip, "", known=[tip], warnings=warnings)
        own = strategies.new_commits(combiner, work.head)
        message = self._whole_message(own, changes=(tip, tree))
        if strategy == "squash":
            commit = merge.commit_tree(git, tree, parents=[tip], message=message)
            return Plan(commit, commit, message, known=[tip], warnings=warnings)

        if own and not self._has_new_uncommitted_work(combiner):
            top = self._with_uncommitted(own, changes=(work.head, work.tree), is_landed=True)
        else:
            top = self._with_uncommitted(own, changes=(work.head, work.tree) if own else (tip, tree))
        keep_commits = strategies.rebase if strategy == "rebase" else strategies.side_to_merge
        side, more_warnings = keep_commits(combiner, top, tree=tree, message=message)
        kept = commits.between(git, [tip], side)
        for each in kept:
            combiner.check_commit(each)
        self._check_has_no_dropped_files(own, tip=tip, tree=tree)
        plan = Plan(side, side, message, known=[tip], warnings=[*warnings, *more_warnings])
        if strategy == "merge":
            is_summary_free = self._landing.summary and top == work.head
            text = message if is_summary_free else f'Merge "{messages.subject_of(message)}" into {target}\n'
            plan.checked = merge.commit_tree(git, tree, parents=[tip, side], message=text)
            plan.commit = plan.checked if self._landing.mode == "direct" else side
        elif self._landing.mode == "direct" and not any(each.message == message for each in kept):
            plan.warnings += self._warn_of_unused_summary()
        return plan

    def _check_has_no_dropped_files(self, own: list[Commit], *, tip: str, tree: str) -> None:
        """Refuse to keep a commit that `checkout` made, if it changes a file that the work no longer changes."""
        git, dropped = self._git, set[str]()
        made = user_worktree.commits_of_uncommitted_work(git, self._workspace)
        for commit in (each for each in own if each.id in made):
            changed_since = commits.changed_paths(git, commit) & git.changed_paths(commit.id, self._work.tree)
            dropped |= changed_since - git.changed_paths(tip, tree)
        if dropped:
            problem = (
                f"the history would keep changes to {listed(sorted(dropped))} that have been taken back, since "
                "`checkout` committed them for your worktree"
            )
            raise FleetError(ErrorCode.USAGE, problem, "land with --strategy squash, which leaves them behind")

    def _has_new_uncommitted_work(self, combiner: Combiner) -> bool:
        """Say whether an uncommitted file differs from what has landed already."""
        uncommitted = self._git.changed_paths(self._work.head, self._work.tree)
        if combiner.earlier:
            uncommitted &= self._git.changed_paths(combiner.earlier.snapshot, self._work.tree)
        return bool(uncommitted)

    def _whole_message(self, own: list[Commit], *, changes: tuple[str, str], may_use_title: bool = True) -> str:
        """Return the message for all of the work: the summary, or else its commits' messages, or else the next best."""
        texts = [each.message for each in own]
        if self._landing.summary:
            return messages.of_summary(self._landing.summary, texts)
        return messages.of_commits(texts) or self._without_commits(changes, may_use_title=may_use_title)

    def _with_uncommitted(self, own: list[Commit], *, changes: tuple[str, str], is_landed: bool = False) -> str:
        """Return the worker's last commit, or a commit on top of that which has its uncommitted work."""
        work = self._work
        if work.snapshot == work.head:
            return work.head
        if is_landed:  # This commit becomes empty, and is dropped.
            return merge.commit_tree(self._git, work.tree, parents=[work.head], message=self._described(changes))
        if self._landing.summary:
            return self._name_uncommitted(messages.of_summary(self._landing.summary))
        return self._name_uncommitted(self._without_commits(changes, may_use_title=not own))

    def _without_commits(self, changes: tuple[str, str], *, may_use_title: bool) -> str:
        """Return the message for changes that have none: the worker's answer, the task's title or a description."""
        work = self._work
        if self._landing.answer:
            message = messages.of_summary(self._landing.answer)
        elif earlier := self._named_before():
            return earlier.message
        else:
            self._lacks_message = work.snapshot != work.head
            has_title = may_use_title and self._title.strip()
            message = f"{messages.with_subject(self._title)}\n" if has_title else self._described(changes)
        if work.snapshot != work.head:
            self._name_uncommitted(message)
        return message

    def _described(self, changes: tuple[str, str]) -> str:
        fields = self._git.records("diff-tree", "-r", "-z", "--name-status", "--no-renames", *changes)
        return messages.of_changes(list(zip(fields[::2], fields[1::2], strict=True)))

    def _named_before(self) -> Commit | None:
        kept = self._git.kept(self._workspace.id, f"named/{self._work.snapshot}")
        return commits.between(self._git, [self._work.head], kept)[-1] if kept else None

    def _name_uncommitted(self, message: str) -> str:
        """Return the commit of the uncommitted work under this message. It is the same one each time."""
        if self._named is None:
            work, earlier = self._work, self._named_before()
            if earlier and earlier.message == message:
                self._named = earlier.id
            else:
                self._named = merge.commit_tree(self._git, work.tree, parents=[work.head], message=message)
        return self._named

    def _warn_of_unused_summary(self) -> list[str]:
        params, work = self._landing.params, self._work
        if not params.summary or params.completes or work.snapshot != work.head:
            return []
        return ["--summary goes only into the log, since the worker's own commits land with their own messages"]

    def _screen(self, plan: Plan) -> None:
        """Refuse work that a person should see first, and add the warnings about the rest."""
        git, landing, workspace, work = self._git, self._landing, self._workspace, self._work
        secrets = fingerprints.of_workspace(landing.core.paths, workspace.id)
        secrets.add(detection.secrets_in_variables(landing.env))
        keeps_commits = landing.mode == "artifact_only" or landing.params.strategy != "squash"
        history = screening.History(plan.commit, plan.known) if keeps_commits else None
        message = "" if landing.mode == "artifact_only" else plan.message
        concerns, warnings = screening.concerns(git, workspace, work, message=message, history=history, secrets=secrets)
        allowed = [*landing.params.allow, *landing.integration.allow]
        try:
            plan.warnings += [*warnings, *screening.check(concerns, allowed, self._repeat_command())]
        except FleetError:
            if work.tree not in workspace.landed_trees:
                git.unpin(workspace.id, work.snapshot)  # The user's `git gc` may now drop what was refused.
            raise

    def _repeat_command(self) -> str:
        """Return the command that repeats this landing, with the same checks and all that was allowed so far."""
        landing, params = self._landing, self._landing.params
        values = {
            "target": params.target,
            "strategy": params.strategy if params.strategy != landing.integration.strategy else None,
            "branch": params.branch,
            "check": params.check,
            # A pipeline's summary is its worker's text, which may be long.
            "summary": None if landing.context.job.parent else params.summary,
            "allow": ",".join(params.allow),
        }
        flags = [f"--{name}={value}" for name, value in values.items() if value]
        flags += [f"--{name}" for name in ("draft", "follow") if getattr(params, name)]
        return shlex.join(["agent_fleet", "land", params.worker, "--mode", params.mode, *flags])

    def _name_branch(self, plan: Plan, *, target: str) -> None:
        git, landing, workspace = self._git, self._landing, self._workspace
        subject = messages.subject_of(plan.message)
        naming = branch_names.Naming(landing.params.branch, landing.integration.branch, subject, self._task)
        if landing.mode == "artifact_only":
            plan.own_branch, warnings = branch_names.for_local(git, workspace, naming, plan.commit)
            plan.warnings += warnings
        elif landing.mode != "direct" and not plan.adds_to:
            remote, is_per_task = landing.integration.remote, landing.mode == "pr_submit"
            plan.own_branch = branch_names.for_pull_request(
                git, workspace, naming, remote=remote, target=target, is_per_task=is_per_task
            )

    def _check_filters(self, plan: Plan) -> None:
        """Refuse to merge files that need a git filter, in the work as a whole or in any commit that lands."""
        git, work, is_branch = self._git, self._work, self._landing.mode == "artifact_only"
        if not filters.configured(git):
            return
        steps = [(each.parents[0], each.id) for each in plan.new if len(each.parents) == 1 and len(plan.new) > 1]
        problems = (filters.bypassed(git, old, new) for old, new in [(work.since, work.snapshot), *steps])
        if problem := next(filter(None, problems), None):
            branch = plan.own_branch if is_branch else self._workspace.published_as or self._workspace.checkout.branch
            by_hand = f"`git merge --squash {branch}`, then `git add --renormalize .`"
            if not is_branch:
                hint = f"land it with --mode artifact_only, and merge it by {by_hand}"
                raise FleetError(ErrorCode.FILTERED, problem, hint)
            plan.warnings.append(f"{problem}. Merge it by {by_hand}")
