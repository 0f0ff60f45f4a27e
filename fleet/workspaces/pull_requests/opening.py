"""Pushes a landing's checked commit, and opens or updates its pull request. Repeating this does nothing twice."""

from __future__ import annotations

import asyncio

from fleet.model.github import IssueLink
from fleet.model.workspace import Work
from fleet.wire import Json
from fleet.workspaces import branch_names
from fleet.workspaces.github import GitHub
from fleet.workspaces.hosting.api import RefusedError
from fleet.workspaces.landing_state import Landing
from fleet.workspaces.pull_requests import description, merging, updating


async def push_and_open(landing: Landing, *, work: Work, tags: list[str], checked: Json) -> Json:
    """Return the keys to add to the landing's result, or none if somebody has pushed to the branch meanwhile."""
    opener = _Opener(landing, work, checked)
    pull_request = await asyncio.to_thread(opener.run, tags)
    if pull_request is None:
        return {}
    landing.warn(*opener.warnings)
    landing.record_landed(work, landing.result["commit"])
    tasks = landing.context.store.tasks
    if task := tasks.get(landing.params.task or ""):
        tasks.update(task.id, pull_request=pull_request["url"])
    adds_nothing = landing.result["commit"] == checked.get("addsTo")
    return {"branch": opener.branch, "pullRequest": pull_request, "addsNothing": adds_nothing}


class _Opener:
    """Pushes a commit and opens its pull request. It reads the records on the event loop, and runs in a thread."""

    def __init__(self, landing: Landing, work: Work, checked: Json) -> None:
        params = landing.params
        self._landing = landing
        self._work = work
        self._checked = checked
        self._git = landing.source_git()
        self._workspace = landing.workspace
        self._commit, self._target = landing.result["commit"], landing.result["branch"]
        task = landing.context.store.tasks.get(params.task or "")
        self._issue: IssueLink | None = (task.issue if task else None) or self._workspace.issue
        # A job that release 0.1.0 began has not chosen the branch yet.
        is_for_task = landing.mode == "pr_submit" and params.task
        default = f"fleet/task-{params.task}" if is_for_task else self._workspace.checkout.branch
        self.branch: str = checked.get("ownBranch") or default
        self.warnings: list[str] = []

    def run(self, tags: list[str]) -> Json | None:
        """Push, and return the pull request as a landing's result lists it. Return None if the branch has moved."""
        landing, params = self._landing, self._landing.params
        github = GitHub(self._git, landing.integration)
        pulls = github.pull_requests_from(self.branch, self._target)
        # The last daemon may have got as far as the merge.
        pull = next((each for each in pulls if each["merged_at"] and each["head"]["sha"] == self._commit), None)
        if pull:
            return _view(pull, auto_merge=landing.mode == "pr_auto_merge", is_merged=True)
        pull = next((each for each in pulls if each["state"] == "open"), None)
        if (self._checked.get("addsTo") and pull is None) or not self._push(github, tags):
            return None
        if pull is None:
            pull = self._open(github)
        elif params.draft and not pull.get("draft") and not landing.integration.draft:
            self.warnings.append(
                f"--draft has no effect on an open pull request: gh pr ready --undo {pull['html_url']}"
            )
        if pull.get("auto_merge") and landing.mode != "pr_auto_merge":
            self.warnings.append(f"auto-merge is still on. To end that: gh pr merge --disable-auto {pull['html_url']}")
        is_merged = False
        # A followed pull request is merged only once its checks have passed and its comments are answered.
        if landing.mode == "pr_auto_merge" and not (params.follow or params.is_fix):
            is_merged, warnings = merging.merge_when_allowed(
                github, pull, commit=self._commit, strategy=params.strategy
            )
            self.warnings += warnings
        return _view(pull, auto_merge=landing.mode == "pr_auto_merge", is_merged=is_merged)

    def _push(self, github: GitHub, tags: list[str]) -> bool:
        """Push the commit unless the branch has it already. Return False if the update must be planned again."""
        git, commit, workspace = self._git, self._commit, self._workspace
        branch_names.note_push(git, workspace, self.branch, commit)
        updating.remember(git, workspace, commit=commit, work=self._work)
        tip, pushed, adds_to = (
            github.pushed_tip(self.branch),
            github.last_pushed(self.branch),
            self._checked.get("addsTo"),
        )
        if tip == commit and not tags:
            github.note_pushed(commit, self.branch)
            return True
        if adds_to and tip not in (adds_to, commit):
            # A reviewer may have built on a push that the last daemon made, and did not live to record.
            if tip and git.contains(github.tip_of(self.branch, workspace.id), commit):
                github.note_pushed(commit, self.branch)
                return True
            return False
        replaceable = ("", commit, pushed, adds_to, self._checked.get("mergedHead"))
        if tip not in replaceable and not (pushed and git.contains(self._work.snapshot, tip)):
            raise updating.foreign_commits_error(self.branch, workspace.checkout.owner)
        github.push(commit, self.branch, tags, replacing=tip)
        return True

    def _open(self, github: GitHub) -> Json:
        landing = self._landing
        text = description.write(
            self._checked["message"],
            # The target's template is used, since the worker may have changed the one in its work.
            template=description.find_template(self._git, self._checked["tip"]),
            issue=self._issue_reference(github),
            checks=[check["command"] for check in landing.result["checks"] if not check["exitCode"]],
        )
        self.warnings += github.fork_warnings()
        own = f"#{self._issue.number}" if self._issue else None
        if others := [each for each in description.closed_by(self._checked["message"]) if own and each != own]:
            self.warnings.append(f"the worker's message makes the pull request also close {', '.join(others)}")
        draft = landing.params.draft
        try:
            return github.pull_request(self.branch, self._target, title=text.title, body=text.body, draft=draft)
        except RefusedError as error:
            if draft and "draft" in error.message.lower():
                error.hint = "land again without --draft, and without the project's `integration.draft`"
            error.message = f"{self.branch} is pushed, but has no pull request: {error.message}"
            raise

    def _issue_reference(self, github: GitHub) -> str | None:
        issue = self._issue
        if issue is None:
            return None
        default_branch = github.base_facts["default_branch"]
        if self._target != default_branch:
            self.warnings.append(f"merging will not close {issue.url}: GitHub does that only on {default_branch}")
        return f"#{issue.number}" if github.base.has_name(issue.repository) else f"{issue.repository}#{issue.number}"


def _view(pull: Json, *, auto_merge: bool, is_merged: bool) -> Json:
    view = {"number": pull["number"], "url": pull["html_url"], "autoMerge": auto_merge}
    return view | {"draft": bool(pull.get("draft")), "merged": is_merged}
