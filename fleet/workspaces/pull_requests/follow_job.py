"""Follows a pull request as a job. In each round, the worker gets the feedback, and its fix and answers go to GitHub.

The steps of round N are `feedback N`, `fix N`, `push N` and `answer N`. Their keys and results are stored, and so must
not change.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools

from fleet.config.keys import Integration
from fleet.credentials import detection, fingerprints
from fleet.credentials.saved_environments import synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.engine import JobContext, Pause
from fleet.model.job import Job
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.reconcile import actions
from fleet.routing.options import SpawnOptions
from fleet.shim import redact
from fleet.wire import Json
from fleet.workers import lifecycle
from fleet.workers.changes import JOBS
from fleet.workspaces import base_offers, landing, messages, project_settings, release, restore
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.hosting import untrusted
from fleet.workspaces.hosting.api import RefusedError
from fleet.workspaces.pull_requests import status, updating, wording
from fleet.workspaces.pull_requests.following import FollowParams
from fleet.workspaces.pull_requests.watching import Watcher
from fleet.workspaces.pull_requests.wording import Round
from fleet.workspaces.source import source_git

# GitHub asks for this pause between two requests that create something.
_SECONDS_BETWEEN_ANSWERS = 1
_NOT_PUSHED = "the worker's fix could not be pushed"


async def carry_out(context: JobContext) -> Json:
    """Follow a pull request until it is merged or closed, and return its last status."""
    params = FollowParams.model_validate(context.job.params)
    try:
        worker = context.core.records.workers.find(params.landing.worker)
        settings = (await project_settings.load_for_landing(context.core, worker, context.env)).integration
        git = source_git(context.store.workspaces[params.workspace].checkout, context.env)
        github = await asyncio.to_thread(GitHub, git, settings)
        return await _Follower(context, git, github, settings).carry_out()
    except FleetError as error:
        hint = f"{error.hint}\nto follow it again: {status.command_to_follow(context.job)}".strip()
        raise FleetError(
            error.code, f"{params.first_status.url} is no longer followed: {error.message}", hint
        ) from None


class _Follower:
    """Runs the rounds of one job that follows a pull request."""

    def __init__(self, context: JobContext, git: Git, github: GitHub, settings: Integration) -> None:
        self._context = context
        self._core = context.core
        self._params = FollowParams.model_validate(context.job.params)
        self._settings = settings
        self._git = git
        self._github = github
        self._watcher = Watcher(context, git, github, settings)
        self._url = self._params.first_status.url

    @property
    def _worker(self) -> Worker:
        return self._core.records.workers.find(self._params.landing.worker)

    @property
    def _workspace(self) -> Workspace:
        return self._context.store.workspaces[self._params.workspace]

    async def carry_out(self) -> Json:
        """Run rounds until the pull request is merged or closed. After the last round, only its status is kept."""
        context = self._context
        sent: set[str] = set()
        obstacle, has_unpushed_fix = None, False
        for number in itertools.count(1):
            if obstacle is None and number > self._settings.follow_rounds:
                problem = f"the worker has had its {number - 1} round{'' if number == 2 else 's'}"
                obstacle = FleetError(ErrorCode.BUDGET, problem, status.command_to_follow(context.job))
            found = await context.step(f"feedback {number}", functools.partial(self._wait, sent, obstacle))
            if not found:
                break
            feedback = Round.model_validate(found)
            obstacle = await self._run_round(number, feedback)
            has_unpushed_fix = obstacle is not None
            if obstacle is None:
                sent.update(feedback.keys)
        if has_unpushed_fix and self._watcher.status.state == "merged" and self._workspace.is_open:
            worker_id = self._params.landing.worker
            why = f"is merged, but without the last fix by {worker_id}, which stays in its workspace"
            self._watcher.publish("merged", why, status.command_to_follow(context.job))
        if self._params.paid_by:
            release.release_after(self._core, context.job.id, self._params.workspace, context.env)
        last = self._watcher.status
        return {"summary": f"{last.summary}\n{last.next_step}".strip(), "status": last.model_dump()}

    async def _run_round(self, number: int, feedback: Round) -> FleetError | None:
        """Have the feedback fixed, pushed and answered. Return what has kept that from happening, if anything has."""
        step = self._context.step
        fixed = await step(f"fix {number}", functools.partial(self._fix, number, feedback))
        if "error" in fixed:
            return FleetError.from_json(fixed)
        pushed = await step(f"push {number}", functools.partial(self._push, fixed["summary"]))
        if "error" in pushed:
            return FleetError.from_json(pushed)
        await step(f"answer {number}", functools.partial(self._answer, feedback, fixed["reply"], pushed["commit"]))
        if pushed["commit"] is None:
            self._watcher.answered_without_change += feedback.comments
        return None

    async def _wait(self, sent: set[str], obstacle: FleetError | None, _attempt_id: str) -> Json:
        hibernating = asyncio.create_task(self._hibernate())
        try:
            feedback = await self._watcher.until_feedback(sent=sent, obstacle=obstacle)
        finally:
            hibernating.cancel()
        return feedback.model_dump() if feedback else {}

    async def _hibernate(self) -> None:
        """Hibernate the worker once it is idle, unless that would end something. A worker that has ended stays so."""
        core = self._core
        if not core.config_cache.config.hibernate_after_minutes:
            return
        await self._until_worker_rests()
        worker = self._worker
        can_wake = worker.ended_at is None and worker.is_long_lived and worker.resumable and not worker.at_terminal
        with contextlib.suppress(FleetError):  # The worker's host is unreachable.
            if can_wake and not await core.runner_of(worker).leftover_processes(worker):
                lifecycle.apply(core.records, core.paths, actions.Hibernate(self._worker))

    async def _until_worker_rests(self) -> None:
        workers = self._core.records.workers

        def rests() -> bool | None:
            worker = self._worker
            return True if worker.ended_at is not None or workers.is_at_rest(worker) else None

        await self._core.records.changes.until([self._params.landing.worker], rests)

    async def _fix(self, number: int, feedback: Round, attempt_id: str) -> Json:
        """Give the worker a turn with the feedback. Return its reply, or the error that ended the turn."""
        context, worker = self._context, self._worker
        why = (
            f"has {feedback.in_words}, and {worker.id} works on that (round {number} of {self._settings.follow_rounds})"
        )
        self._watcher.publish("fixing", why, rounds=number)
        try:
            # A message that the last daemon has sent is not sent again, and its worker may be at work by now.
            text = "" if context.store.message(attempt_id) else await self._prepare(feedback)
            options = SpawnOptions(cwd=worker.launch.cwd, job=context.job.id)
            turn = await worker_turn.take_turn(context, attempt_id, worker.id, options, text)
        except FleetError as error:
            return self._obstacle("the worker could not fix that", error)
        summary = turn.statement.summary if turn.statement and turn.statement.kind == "done" else ""
        reply = await asyncio.to_thread(self._without_secrets, turn.reply.strip() or summary)
        return {"reply": reply, "summary": messages.with_subject(summary)}

    async def _prepare(self, feedback: Round) -> str:
        """Give the workspace the commits that the worker needs, and return the worker's message."""
        core, env, git, github = self._core, self._context.env, self._git, self._github
        await self._until_no_other_landing()
        for warning in await restore.restore_for(core, self._worker, env):
            self._context.warn(warning)
        workspace = self._workspace
        target = self._params.landing.target or workspace.checkout.target or ""
        # GitHub checks the work as merged with the target, so a failed check may need the target's commits too.
        tip = await self._watcher.patiently(lambda: github.tip_of(target, workspace.id))
        if tip != workspace.bases[-1]:
            await base_offers.offer_base(core, workspace, target=target, commit=tip, env=env)

        def how_to_take_in() -> str | None:
            earlier = updating.find_earlier(git, github, workspace, asked_branch=None, target=target)
            if earlier is None or earlier.merged_as:
                raise FleetError(ErrorCode.HOSTING, "the pull request is no longer open", "")
            if earlier.tip == earlier.pushed or workspace.work is None:
                return None
            return updating.how_to_take_in(git, workspace, earlier, head=workspace.work.head)

        take_in = await self._watcher.patiently(how_to_take_in)
        text = wording.message_for(feedback, url=self._url, target=target, take_in=take_in)
        return redact.redact(text, detection.secrets_in_variables(env))  # A log may have the user's own token.

    async def _push(self, summary: str, attempt_id: str) -> Json:
        """Land the fix with the usual checks. Return the new commit, or None for it if the work is unchanged."""
        context = self._context
        try:
            job = context.store.jobs.get(landing.job_id(attempt_id)) or await self._start_landing(summary, attempt_id)
        except FleetError as error:
            return self._obstacle(_NOT_PUSHED, error)
        job = await context.engine.until_at_rest(job.id)
        if job.questions:
            raise Pause(job.result["summary"], job.questions)
        for warning in [*job.warnings, *job.result.get("warnings", [])]:
            context.warn(warning)
        if job.reason:
            return self._obstacle(_NOT_PUSHED, FleetError(job.reason.code, job.reason.message))
        if job.result["outcome"] != "pull_request":
            return self._obstacle(_NOT_PUSHED, FleetError(ErrorCode.NOT_DONE, job.result["summary"]))
        return {"commit": None if job.result.get("addsNothing") else job.result["commit"]}

    async def _start_landing(self, summary: str, attempt_id: str) -> Job:
        context, core = self._context, self._core
        await self._until_worker_rests()
        await self._until_no_other_landing()
        params = self._params.landing.model_copy(update={"summary": summary or None})
        project = await project_settings.load_for_landing(core, self._worker, context.env)
        async with synced_environment(core.paths, context.env) as env:
            return landing.start(
                context.engine,
                attempt_id,
                params,
                project=project,
                caller=context.caller,
                env=env,
                parent=context.job.id,
            )

    async def _until_no_other_landing(self) -> None:
        def is_free() -> bool | None:
            landings = (job for job in self._context.store.jobs.open() if job.kind == "landing")
            return None if any(job.params["workspace"] == self._params.workspace for job in landings) else True

        await self._core.records.changes.until([JOBS], is_free)

    async def _answer(self, feedback: Round, reply: str, commit: str | None, _attempt_id: str) -> Json:
        for index, (comments, text) in enumerate(wording.answers_to(feedback.comments, reply=reply, commit=commit)):
            await asyncio.sleep(_SECONDS_BETWEEN_ANSWERS if index else 0)
            try:
                await self._watcher.patiently(functools.partial(self._watcher.comments.answer, comments, text))
            except RefusedError as error:  # The comment may have been deleted, or the conversation locked.
                self._context.warn(f"{comments[0].url} could not be answered: {error.message}")
        self._watcher.publish("waiting", "waits for its checks")
        return {}

    def _obstacle(self, what: str, error: FleetError) -> Json:
        """Return the result of a step after which the worker gets no further round."""
        self._core.records.history.log_job_event(self._context.job, "notice", f"{what}: {error.message}")
        problem = f"{what}: {untrusted.one_line(error.message, 500)}"
        return FleetError(error.code, problem, status.command_to_follow(self._context.job)).to_json()

    def _without_secrets(self, text: str) -> str:
        """Return a worker's reply without the secrets that it or the user holds, since the reply may become public."""
        known = fingerprints.of_workspace(self._core.paths, self._params.workspace)
        held = known.find(text.encode(errors="replace"))
        return redact.redact(text, {*held, *detection.secrets_in_variables(self._context.env)})
