"""Polls a followed pull request until its worker is needed, keeps its status up to date, and merges it if asked to."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fleet.config.keys import Integration
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobContext, stable_id
from fleet.model.github import FollowState, PullRequestStatus
from fleet.model.inbox import InboxItem, is_worker_mailbox
from fleet.wire import Json
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.hosting import patience
from fleet.workspaces.hosting.api import RefusedError, UnavailableError
from fleet.workspaces.pull_requests import checks, merging, status, verdict
from fleet.workspaces.pull_requests.comments import Comment, Comments
from fleet.workspaces.pull_requests.following import FollowParams
from fleet.workspaces.pull_requests.verdict import Feedback, Reading, Verdict
from fleet.workspaces.pull_requests.wording import Round

Outcome = TypeVar("Outcome")
_OUTAGE_SECONDS = 6 * 3600
_QUIET_DAYS = 7
# Polling slows down by one interval for each half hour in which nothing changes, up to this many intervals.
_SLOWEST = 5
# For this many intervals, GitHub may still show the commit before the last push.
_UNTIL_HEAD_IS_BELIEVED = 10
_MOST_LOGS, _MOST_COMMENTS = 5, 30
_KEPT_NOTICES = 50

# A call hangs for minutes when the network drops packets, and must not take the threads that local work needs.
_threads = ThreadPoolExecutor(max_workers=3, thread_name_prefix="github")


class Watcher:
    """Watches one pull request for a job. Whatever must outlive the daemon is in the job's result."""

    def __init__(self, context: JobContext, git: Git, github: GitHub, settings: Integration) -> None:
        self._context = context
        self._git = git
        self._github = github
        self._settings = settings
        self._params = FollowParams.model_validate(context.job.params)
        self._url, self._number = self._params.first_status.url, self._params.first_status.number
        self.comments = Comments(github, self._number)
        # The comments of the rounds in which the worker changed nothing. The job fills this again when it restarts.
        self.answered_without_change: list[Comment] = []
        # The verdict on each attempt to merge, by the head commit and the merge state. Each is tried only once.
        self._merge_attempts: dict[tuple[str, str], Verdict] = {}

    @property
    def status(self) -> PullRequestStatus:
        """Return the status as it is stored now."""
        return status.of_job(self._context.store.jobs[self._context.job.id])

    async def patiently(self, work: Callable[[], Outcome]) -> Outcome:
        """Run blocking calls to GitHub in a thread, and repeat them through rate limits and outages."""
        in_thread = functools.partial(asyncio.get_running_loop().run_in_executor, _threads, work)
        return await patience.retrying(in_thread, outage_seconds=_OUTAGE_SECONDS, on_wait=self._log_wait)

    async def until_feedback(self, *, sent: set[str], obstacle: FleetError | None) -> Round | None:
        """Return the next feedback for the worker, or None once the pull request is merged or closed.

        `sent` has the keys of the feedback that has been dealt with. With an `obstacle`, a person is told instead.
        """
        while True:
            pull = await self.patiently(lambda: self._github.api.get(f"{self._github.base.path}/pulls/{self._number}"))
            if pull["state"] != "open":
                self._publish_end(is_merged=pull["merged"])
                return None
            age = self._age_of(pull["head"]["sha"])
            if age >= _UNTIL_HEAD_IS_BELIEVED or not await asyncio.to_thread(self._is_outdated, pull):
                reading = await self.patiently(functools.partial(self._read, pull))
                found = verdict.judge(reading, sent=sent, age=age, obstacle=obstacle.message if obstacle else None)
                found = await self._act_on(pull, reading, found)
                if found.feedback:
                    return await self._round_of(reading.head, found.feedback)
                # GitHub forgets the merge state for a moment whenever the target moves.
                if found.state != "waiting" or reading.merge_state != "unknown" or age < 1:
                    self.publish(found.state, found.why, self._next_step(found, reading, obstacle))
                if found.state == "merged":
                    return None
            await self._sleep()

    def publish(self, state: FollowState, why: str, next_step: str = "", *, rounds: int | None = None) -> None:
        """Store the status if it has changed. The caller is told once when a commit is ready, or needs a person."""
        context, old = self._context, self.status
        summary = f"{self._url} {why}"
        if (state, summary) == (old.state, old.summary):
            return
        changes = {"state": state, "summary": summary, "next_step": next_step, "changed_at": time.time()}
        new = old.model_copy(update=changes | {"rounds": rounds or old.rounds})
        job, records = context.store.jobs[context.job.id], context.core.records
        told = job.result.get("told", [])
        notice_id = stable_id(job.id, job.result.get("head"), summary)
        is_news = state in ("ready", "needs_person") and notice_id not in told
        kind, text = "failure" if state == "needs_person" else "notice", f"{summary}\n{next_step}".strip()
        with context.store.transaction():
            self._store(status=new.model_dump(), told=[*told, notice_id][-_KEPT_NOTICES:] if is_news else told)
            records.history.log_job_event(job, kind, text, notable=is_news and not is_worker_mailbox(job.mailbox))
            if is_news:
                item = InboxItem(id=notice_id, mailbox=job.mailbox, sender=job.id, kind=kind, text=text, at=time.time())
                records.inboxes.add_system_notice(item)

    def _publish_end(self, *, is_merged: bool) -> None:
        if is_merged:
            self.publish("merged", "is merged")
            return
        task = self._params.landing.task
        afresh = f", or have it done afresh with `agent_fleet task update {task} --reopen`" if task else ""
        why = f"was closed without a merge. If the work is still wanted, land it as a new pull request{afresh}"
        self.publish("closed", why, status.command_to_follow(self._context.job))

    async def _act_on(self, pull: Json, reading: Reading, found: Verdict) -> Verdict:
        """Record what a reading shows and, if the mode merges, allow or stop the merge. Return the verdict then."""
        self._warn_of_passed_over(reading)
        self._remember_checks(reading)
        if not self._params.merges:
            return found
        if found.state == "ready":
            return await self._merge(pull, reading, found)
        if pull.get("auto_merge") and (found.state != "waiting" or reading.names_of("running")):
            await self._turn_auto_merge_off(pull)
        return found

    def _store(self, **changes: object) -> None:
        jobs, job_id = self._context.store.jobs, self._context.job.id
        jobs.update(job_id, result={**jobs[job_id].result, **changes})

    def _age_of(self, head: str) -> float:
        """Return how many polling intervals ago a head commit was first seen."""
        result = self._context.store.jobs[self._context.job.id].result
        if result.get("head") != head:
            self._store(head=head, headSeenAt=time.time())
            return 0
        return float(time.time() - result["headSeenAt"]) / self._settings.follow_seconds

    def _is_outdated(self, pull: Json) -> bool:
        """Say whether GitHub still shows a commit from before the last push."""
        head, pushed = pull["head"]["sha"], self._github.last_pushed(pull["head"]["ref"])
        return pushed is not None and pushed != head and self._git.contains(pushed, head)

    def _read(self, pull: Json) -> Reading:
        head = pull["head"]["sha"]
        # The field `mergeable` is the documented one, and a draft's state may hide a conflict.
        merge_state = {None: "unknown", False: "dirty", True: pull["mergeable_state"]}[pull["mergeable"]]
        found = checks.of_commit(self._github.api, self._github.base, head)
        expects_checks = self._params.has_had_checks
        if self._params.merges and not (found or expects_checks):  # Even the first commit may have skipped its checks.
            expects_checks = bool(checks.of_commit(self._github.api, self._github.base, pull["base"]["sha"]))
        return Reading(
            head=head,
            is_draft=bool(pull.get("draft")),
            merge_state=merge_state,
            checks=found,
            discussion=self.comments.read(pull),
            expects_checks=expects_checks,
            answered_without_change=len(self.answered_without_change),
            failed_before=tuple(self._params.failed_checks),
        )

    def _remember_checks(self, reading: Reading) -> None:
        """Store which checks later commits must have too. The job's parameters outlast a pause, unlike its result."""
        params = self._params
        failed = sorted({*params.failed_checks, *(each.name for each in reading.checks if each.outcome == "failed")})
        if reading.checks and (failed != params.failed_checks or not params.has_had_checks):
            params.has_had_checks, params.failed_checks = True, failed
            self._context.store.jobs.update(self._context.job.id, params=params.model_dump())

    async def _turn_auto_merge_off(self, pull: Json) -> None:
        """Take back auto-merge, which waits only for required checks. It is turned on again once all is ready."""
        head = pull["head"]["sha"]
        self._merge_attempts = {key: each for key, each in self._merge_attempts.items() if key[0] != head}
        try:
            await self.patiently(lambda: merging.turn_auto_merge_off(self._github, pull))
        except RefusedError as error:
            self._context.warn(f"auto-merge could not be turned off for {self._url}: {error.message}")

    async def _round_of(self, head: str, feedback: Feedback) -> Round:
        """Fetch the logs for a round. Comments beyond the limit are left for the next round."""
        api, base = self._github.api, self._github.base
        feedback = feedback._replace(comments=feedback.comments[:_MOST_COMMENTS])
        first, others = feedback.failed[:_MOST_LOGS], feedback.failed[_MOST_LOGS:]
        logs = await self.patiently(lambda: [(check.name, checks.explain(api, base, check)) for check in first])
        if others:
            logs.append(
                (", ".join(check.name for check in others)[:2000], "These failed too. Their logs are left out.")
            )
        return Round(
            head=head,
            keys=feedback.keys(head),
            in_words=feedback.in_words(),
            logs=logs,
            has_conflict=feedback.has_conflict,
            comments=feedback.comments,
        )

    async def _merge(self, pull: Json, reading: Reading, ready: Verdict) -> Verdict:
        """Merge a pull request that is ready, or turn its auto-merge on, and return the verdict after that."""
        if reading.is_draft or reading.discussion.asking_for_changes:
            return ready
        key = (reading.head, reading.merge_state)
        if key not in self._merge_attempts:
            self._merge_attempts[key] = await self._try_to_merge(pull, reading, ready)
        return self._merge_attempts[key]

    async def _try_to_merge(self, pull: Json, reading: Reading, ready: Verdict) -> Verdict:
        github, head, strategy = self._github, reading.head, self._params.landing.strategy
        updates = sum(state == "behind" for _, state in self._merge_attempts)
        try:
            if reading.merge_state == "behind" and updates < self._settings.follow_rounds:
                await self.patiently(lambda: merging.update_branch(github, self._number, head=head))
                return Verdict("waiting", "is being brought up to date with its target")
            done = await self.patiently(
                lambda: merging.merge_when_allowed(github, pull, commit=head, strategy=strategy)
            )
        except UnavailableError:
            raise
        except FleetError as error:
            if reading.merge_state == "blocked":  # It is merged from here once its state changes.
                return ready
            return Verdict("needs_person", f"could not be merged: {error.message}")
        for warning in done.warnings:
            self._context.warn(warning)
        return Verdict("merged", "is merged") if done.is_merged else Verdict("ready", f"{ready.why}; auto-merge is on")

    def _next_step(self, found: Verdict, reading: Reading, obstacle: FleetError | None) -> str:
        if found.cause == "obstacle" and obstacle:
            return obstacle.hint
        if found.cause == "not_fixed":
            return f"agent_fleet logs {self._params.landing.worker}"
        if found.state == "needs_person":
            return f"gh pr view {self._url}"
        if found.state != "ready":
            return ""
        if reading.is_draft:
            return f"gh pr ready {self._url}"
        if reading.merge_state == "behind":
            return f"gh pr update-branch {self._url}"
        if reading.answered_without_change:
            return f"gh pr view {self._url} --comments"
        return f"gh pr view {self._url}" if verdict.what_holds_it_back(reading) else f"gh pr merge {self._url}"

    def _warn_of_passed_over(self, reading: Reading) -> None:
        why = "only people with write access count"
        if self.comments.writers.are_hidden:
            why += ", and GitHub does not show your login who has that"
        for author in reading.discussion.passed_over:
            self._context.warn(f"the comments of {author} on {self._url} are not sent to the worker: {why}")

    def _log_wait(self, reason: str) -> None:
        self._context.core.records.history.log_job_event(self._context.job, "notice", f"it waits, because {reason}")

    async def _sleep(self) -> None:
        current = self.status
        quiet_seconds = time.time() - current.changed_at
        if quiet_seconds > _QUIET_DAYS * 86400:
            raise FleetError(ErrorCode.TIMEOUT, f"nothing has happened there for {_QUIET_DAYS} days", "")
        intervals = 1 if current.state == "waiting" else min(1 + quiet_seconds // 1800, _SLOWEST)
        await asyncio.sleep(max(intervals * self._settings.follow_seconds, self._github.api.poll_seconds))
