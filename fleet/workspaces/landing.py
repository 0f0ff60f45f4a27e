"""A landing, as a job: gates, rebase, checks, and the move. What goes wrong with the work goes back to its worker."""

from __future__ import annotations

import asyncio
import functools
import itertools
import shlex
import time
import weakref
from collections.abc import Mapping

from pydantic import BaseModel

import fleet.old_daemon  # noqa: F401
from fleet.credentials import detection, fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.budget import JobBudget
from fleet.jobs.engine import JobContext, JobEngine, stable_id
from fleet.launch import role_setup
from fleet.model.job import Job
from fleet.model.principal import Principal
from fleet.model.workspace import UNREADABLE_FIX, Work, Workspace
from fleet.roles.landing import rules
from fleet.routing.route import SpawnOptions
from fleet.wire import Json
from fleet.workspaces import branches, filters, github, modes, release, restore, sandboxed, screening, squash
from fleet.workspaces import checks as workspaces_checks
from fleet.workspaces.git import Git
from fleet.workspaces.source import source_git

_WORKER_CAN_FIX = (ErrorCode.CONFLICT, ErrorCode.CHECK_FAILED, ErrorCode.NOT_LANDABLE, ErrorCode.INCOMPLETE)
# How often the target may move under one attempt, each time after the checks have run.
_RACES = 5

# By repository. A lock is fair, and a new daemon starts the jobs in their order.
_queues = weakref.WeakValueDictionary[str, asyncio.Lock]()


class LandingParams(BaseModel):
    worker: str
    workspace: str | None
    mode: str
    target: str | None = None
    summary: str | None = None
    check: str | None = None
    dry_run: bool = False
    # Whether it is the end of the worker's task, and so must meet the role's `completion`.
    completes: bool = False
    # The board's task that the work is for.
    task: str | None = None
    # For approved work: what it must still be.
    tree: str | None = None
    # The kinds of concern that the caller has seen and accepts.
    allow: list[str] = []
    # What the caller asked for that has no effect.
    warnings: list[str] = []


def job_id(token: str) -> str:
    """Return the id of the landing that a request or a step starts."""
    return f"landing-{token}"


def start(
    engine: JobEngine,
    token: str,
    order: LandingParams,
    *,
    caller: Principal,
    env: Mapping[str, str],
    parent: str | None = None,
) -> Job:
    """`order.mode` may be empty, for the default. A landing of that workspace that is under way is joined."""
    core = engine.core
    store, worker = core.records.store, core.records.workers.find(order.worker)
    if job := store.jobs.get(job_id(token)):
        return job
    role, project = role_setup.load_saved_role(core.paths, worker), workspaces_checks.project_of(core, worker, env)
    asked = order.mode
    order.mode = modes.choose(asked, order.summary, role, project.integration, is_sandboxed=bool(caller.worker))
    order.mode = order.mode if order.workspace else "none"
    order.warnings = _without_effect(order, asked)
    for job in (each for each in store.jobs.open() if each.kind == "landing"):
        other = LandingParams.model_validate(job.params)
        if (other.workspace or other.worker) == (order.workspace or order.worker):
            if job.mailbox == caller.mailbox and _asks_for_no_more(order, other):
                return job
            hint = "end your turn, and it goes on" if caller.worker and caller.worker.id == worker.id else "wait for it"
            if not caller.worker:
                hint += f", or end it: agent_fleet pipeline cancel {job.parent or job.id}"
            raise FleetError(ErrorCode.BUSY, f"the work of {worker.id} is being landed already ({other.mode})", hint)
    facts = {"manager": caller.name, "mailbox": caller.mailbox, "repository": worker.launch.repository}
    job = Job.model_validate(
        {"id": job_id(token), "kind": "landing", "parent": parent, "params": order.model_dump(), **facts}
        | {"started_at": time.time()}
    )
    return engine.start(job, env)


def _asks_for_no_more(order: LandingParams, under_way: LandingParams) -> bool:
    """Say whether a landing that is under way does all that a new order asks for, so that its caller can join it."""
    given = order.model_dump(include={"target", "summary", "check", "allow"}, exclude_defaults=True)
    is_the_same_kind = (order.mode, order.dry_run) == (under_way.mode, under_way.dry_run)
    return is_the_same_kind and all(getattr(under_way, name) == value for name, value in given.items())


def _without_effect(order: LandingParams, asked_mode: str) -> list[str]:
    """Return a warning for each of the caller's flags that this mode has no use for."""
    warnings = []
    if asked_mode and not order.workspace and not asked_mode.startswith("none"):
        warnings.append(f"--mode {asked_mode} has no effect, since {order.worker} has no private workspace")
    if order.target and order.mode in ("artifact_only", "none"):
        warnings.append(f"--target has no effect with the mode {order.mode}; to merge there, add --mode direct")
    if order.check and order.mode == "none":
        warnings.append("--check was not run, since the mode none lands nothing")
    if order.summary and order.mode == "artifact_only" and not order.completes:
        warnings.append("--summary goes only into the log, since the mode artifact_only keeps the worker's own commits")
    return warnings


async def carry_out(context: JobContext) -> Json:
    return await _Landing(context).carry_out()


def _shown(result: Mapping[str, object]) -> Json:
    """Return the part of a landing's result that its workspace keeps, for `status`."""
    return {key: result[key] for key in ("mode", "outcome", "branch", "commit", "pullRequest")}


class _Landing:
    def __init__(self, context: JobContext) -> None:
        self.context, self.core, self.env, self.table = context, context.core, context.env, context.store.workspaces
        self.order = order = LandingParams.model_validate(context.job.params)
        self.worker = context.core.records.workers.find(order.worker)
        self.role = role_setup.load_saved_role(context.core.paths, self.worker)
        self.rules, self.settings = (
            rules(self.role),
            workspaces_checks.project_of(context.core, self.worker, context.env).integration,
        )
        is_hosted = order.mode == "direct" and self.settings.backend == "pull_request"
        self.mode = "pr_auto_merge" if is_hosted else order.mode
        self.result: Json = {"worker": order.worker, "mode": order.mode, "dryRun": order.dry_run}
        self.result["warnings"] = list(order.warnings)
        self.result |= dict.fromkeys(["branch", "commit", "pullRequest"]) | {"checks": []}

    @property
    def row(self) -> Workspace:
        return self.table[self.order.workspace or ""]

    async def carry_out(self) -> Json:
        order, limit = self.order, self.rules.reintegration.auto_rebase_retry_limit
        is_its_own = self.context.job.mailbox == self.worker.mailbox
        if order.workspace:
            for warning in await restore.restore_for(self.core, self.worker, self.env):
                self.context.warn(warning)
        for number in itertools.count():
            tried = await self.context.step(f"attempt {number + 1}", functools.partial(self._attempt, number))
            if "error" not in tried:
                if order.workspace and (parent := self.context.job.parent):
                    release.release_after(self.core, parent, order.workspace, self.env)
                return tried
            error = FleetError.from_json(tried)
            if is_its_own and not order.dry_run and order.workspace and self.row.failed_landings > limit:
                with self.core.records.workers.changing(worker := self.core.records.workers.current(self.worker)):
                    text = f"its work has failed to land {self.row.failed_landings} times: {error.message}"
                    self.core.records.inboxes.tell_manager(worker, "notice", text, stable_id(self.context.job.id))
                error.hint = "try no more: end your turn, and tell your manager what is wrong"
            if is_its_own or order.dry_run or order.tree or number >= limit:
                raise error
            await self.context.step(f"mend {number + 1}", functools.partial(self._send_back, error))
        raise AssertionError

    async def _send_back(self, error: FleetError, token: str) -> Json:
        text = (
            f"Your work could not be landed: {error.message}\n\nTo do: {error.hint}. Then reply, and it is tried again."
        )
        options = SpawnOptions(cwd=self.worker.launch.cwd, job=self.context.job.id)
        async with JobBudget(self.core.records, self.context.job).time_limit():
            await worker_turn.take_turn(self.context, token, self.worker.id, options, text)
        return {}

    async def _attempt(self, number: int, token: str) -> Json:
        """What is the worker's to mend is a result of the step. Anything else fails the job."""
        order, outcome, tree = self.order, dict[str, object](), None
        try:
            if not order.workspace:
                await self._gates()
                return self._outcome("completed", f"{order.worker} has completed its task")
            async with _queues.setdefault(self.context.job.repository, asyncio.Lock()):
                passed = await self.context.step(f"gates {number + 1}", self._pass_gates)
                work, self.result["warnings"] = Work.model_validate(passed["work"]), passed["warnings"]
                tree, outcome = work.tree, await self._land(number, work)
        except FleetError as error:
            error.details |= {**self.result, "outcome": error.code}
            if error.code == ErrorCode.NEEDS_REVIEW and not order.dry_run:
                self.table.update(self.row.id, landing=_shown(error.details))
            if error.code not in _WORKER_CAN_FIX:
                raise
            outcome = error.to_json()
        if order.workspace:
            failed = "error" in outcome
            if not order.dry_run:
                self.table.update(
                    self.row.id, landing=_shown(outcome), failed_landings=(self.row.failed_landings + 1) * failed
                )
            elif tree:
                self.table.update(self.row.id, dry_run=(tree, not failed))
        return outcome

    async def _pass_gates(self, _: str) -> Json:
        order, gate = self.order, self.rules.reintegration.dry_run_gate
        await self._gates()
        work = (await sandboxed.snapshot(self.core, self.row.id, self.env, fetch=self.mode != "none")).work
        warnings = [*order.warnings, *work.warnings]
        if order.tree not in (None, work.tree):
            raise FleetError(ErrorCode.STALE_PROOF, "the work has changed since it was approved", "land it by hand")
        if work.unfinished:
            hint = "finish it, or abort it, and commit"
            raise FleetError(ErrorCode.NOT_LANDABLE, "a merge or a rebase is under way in the workspace", hint)
        if work.unreadable and self.mode != "none":
            message = f"git cannot read these, or refuses their names: {', '.join(work.unreadable)}"
            raise FleetError(ErrorCode.NOT_LANDABLE, message, UNREADABLE_FIX)
        if gate and not order.dry_run and (order.completes or gate.stage == "before_reintegration"):
            tried, passed = self.row.dry_run or (None, False)
            if tried == work.tree and gate.require_clean and not passed:
                raise FleetError(
                    ErrorCode.NEEDS_DRY_RUN, "the work has failed its dry run", "mend it, and try --dry-run again"
                )
            if tried != work.tree and gate.on_missing == "block":
                raise FleetError(
                    ErrorCode.NEEDS_DRY_RUN, "the work as it is now has had no dry run", "try --dry-run first"
                )
            warnings += ["the work has had no dry run"] * (tried != work.tree)
        return {
            "work": work.model_dump(),
            "warnings": [*warnings, *(f"this is not landed: {each}" for each in work.aside)],
        }

    async def _gates(self) -> None:
        """A dry run tries `completion`, but runs no hook, since a hook may do anything."""
        order = self.order
        phases = ["before_complete"] * order.completes + ["before_reintegration"] * (self.mode != "none")
        await workspaces_checks.pass_gates(
            self.core, self.worker, [] if order.dry_run else phases, self.env, completes=order.completes
        )

    async def _land(self, number: int, work: Work) -> Json:
        if self.mode == "none":
            return self._outcome("kept", f"the work of {self.order.worker} stays in its workspace")
        if self._has_nothing_to_land(work):
            aside = f" on its current branch, but its workspace holds {', '.join(work.aside)}" if work.aside else ""
            return self._outcome("nothing", f"{self.order.worker} has changed nothing{aside}")
        for race in range(_RACES):
            key = f"{number + 1}.{race + 1}"
            ready = await self.context.step(f"checks {key}", functools.partial(self._rebase_and_check, work))
            self.result |= ready["result"]
            if self.order.dry_run:
                return self._outcome("ready", f"the work of {self.order.worker} would land ({self.mode})")
            if ready["tip"] == self.result["commit"]:
                self._note_landed(work, ready["tip"], merged=(work.snapshot, ready["tip"]))
                return self._outcome(
                    "nothing", f"{self.result['branch']} has all the work of {self.order.worker} already"
                )
            # Not even a cancel may come between the move and its record.
            moved = await asyncio.shield(self.context.step(f"move {key}", functools.partial(self._move, work, ready)))
            if moved:
                self.result |= moved
                break
        else:
            raise FleetError(ErrorCode.BUSY, f"{self.result['branch']} kept moving while the checks ran", "land again")
        branch, pull = self.result["branch"], self.result["pullRequest"]
        if pull:
            return self._outcome("pull_request", f"the work of {self.order.worker} is in {pull['url']}")
        if self.mode == "artifact_only":
            return self._outcome("fetched", f"the work of {self.order.worker} is on the branch {branch}")
        self._warn(*(await self.context.step("on_merge_commit", self._after_merge)).get("warnings", []))
        return self._outcome(
            "merged", f"the work of {self.order.worker} is on {branch}, as {self.result['commit'][:12]}"
        )

    def _has_nothing_to_land(self, work: Work) -> bool:
        if work.snapshot == work.since:
            return True
        # Commits that change no file are worth a branch if a person asks for one, but they complete no task.
        keeps_commits = self.mode == "artifact_only" and not self.context.job.parent
        return not (work.files or keeps_commits or self.row.merged)

    def _warn(self, *warnings: str) -> None:
        self.result["warnings"] = list(dict.fromkeys([*self.result["warnings"], *warnings]))

    def _screen(self, git: Git, row: Workspace, work: Work, message: str) -> list[str]:
        """Refuse work that a person should see first, and return the warnings about the rest."""
        order, known = self.order, fingerprints.of_workspace(self.core.paths, row.id)
        known.add(detection.secrets_in_variables(self.env))
        own_message = None if self.mode == "artifact_only" else message
        found, warnings = screening.concerns(git, row, work, message=own_message, secrets=known)
        try:
            return [*warnings, *screening.check(found, [*order.allow, *self.settings.allow], self._command())]
        except FleetError:
            if work.tree not in row.landed_trees:
                git.unpin(row.id, work.snapshot)  # The user's `git gc` may now drop what was refused.
            raise

    def _command(self) -> str:
        """Return the command that repeats this landing, with the same checks and all that was allowed so far."""
        order = self.order
        # A pipeline's summary holds its worker's whole reply.
        summary = None if self.context.job.parent else order.summary
        flags = {"target": order.target, "check": order.check, "summary": summary, "allow": ",".join(order.allow)}
        given = [f"--{name}={value}" for name, value in flags.items() if value]
        return shlex.join(["agent_fleet", "land", order.worker, "--mode", order.mode, *given])

    async def _rebase_and_check(self, work: Work, token: str) -> Json:
        row, order, git = self.row, self.order, source_git(self.row.checkout, self.env)
        task = self.core.records.redactor.redact(self.worker, self.context.store.body(self.worker.conversation.id))[
            :1000
        ]
        message = await asyncio.to_thread(squash.message_for, git, row, work, task, order.summary)
        self._warn(*await asyncio.to_thread(self._screen, git, row, work, message))
        tip, commit = None, work.snapshot
        target = await asyncio.to_thread(branches.branch_for, git, row, commit)
        if self.mode == "artifact_only" and target != (row.published_as or row.checkout.branch):
            self._warn(f"the name {row.checkout.branch} is no longer free, so the branch is {target}")
        if bypass := await asyncio.to_thread(filters.bypassed, git, work.since, work.snapshot):
            by_hand = f"`git merge --squash {target}`, then `git add --renormalize .`"
            if self.mode != "artifact_only":
                raise FleetError(
                    ErrorCode.FILTERED, bypass, f"land it with --mode artifact_only, and merge it by {by_hand}"
                )
            self._warn(f"{bypass}. Merge it by {by_hand}")
        try:
            if self.mode != "artifact_only":
                target, tip = await asyncio.to_thread(self._target, git, row)
                commit, warnings = await asyncio.to_thread(
                    squash.squash, git, row, work, target=target, tip=tip, message=message
                )
                self._warn(*warnings)
            checks = (
                await workspaces_checks.run_checks(self.core, token, self.worker, commit, order.check, self.env)
                if commit != tip
                else []
            )
            self.result |= {"branch": target, "checks": workspaces_checks.shown(checks)}
            for failed in (check for check in checks if check.exit_code):
                on = f" on the work as merged with {target}" if tip else ""
                problem = f"`{failed.command}` failed{on}, with exit status {failed.exit_code}\n{failed.output}".strip()
                if failed.counts:
                    merge = f"commit, run `git merge origin/{target}`, and " if tip and tip not in row.bases else ""
                    raise FleetError(ErrorCode.CHECK_FAILED, problem, f"in the workspace: {merge}make that check pass")
                self._warn(problem)
        except FleetError as error:
            if tip and tip != row.bases[-1] and error.code in _WORKER_CAN_FIX:
                await sandboxed.offer_base(self.core, row, target, tip, self.env)
            raise
        return {"tip": tip, "message": message, "result": {**self.result, "commit": commit}}

    def _target(self, git: Git, row: Workspace) -> tuple[str, str]:
        target = self.order.target or row.checkout.target
        if target is None or git.maybe("check-ref-format", f"refs/heads/{target}") is None:
            problem = f"{target!r} is no branch's name" if target else "the workspace was made from no branch"
            raise FleetError(ErrorCode.USAGE, f"cannot tell where to land: {problem}", "name a branch with --target")
        if self.mode != "direct":
            return target, github.GitHub(git, self.settings).tip_of(target, row.id)
        if (tip := git.commit_of(f"refs/heads/{target}")) is None:
            raise FleetError(
                ErrorCode.USAGE, f"cannot land on {target}: there is no such branch", "name one with --target"
            )
        return target, tip

    async def _move(self, work: Work, ready: Json, _: str) -> Json:
        """Empty if the target has moved."""
        row, git = self.row, source_git(self.row.checkout, self.env)
        commit, branch = self.result["commit"], self.result["branch"]
        tags = work.tags if self.rules.reintegration.push_tags and work.head != work.since else []
        moved: Json = {"branch": branch}
        if self.mode == "artifact_only":
            await asyncio.to_thread(branches.publish, git, row, branch, commit)
            self._note_landed(work, commit, published=commit, published_as=branch)
        elif self.mode == "direct":
            if not await asyncio.to_thread(branches.move, git, branch, ready["tip"], commit):
                return {}
            self._note_landed(work, commit, merged=(work.snapshot, commit))
        wanted, tags = tags, await asyncio.to_thread(branches.add_tags, git, tags, commit)
        self._warn(
            *(f"the tag {tag} was not made, since you have one of that name" for tag in wanted if tag not in tags)
        )
        if self.mode.startswith("pr_"):
            own = (
                f"fleet/task-{self.order.task}" if self.mode == "pr_submit" and self.order.task else row.checkout.branch
            )
            host, auto_merge = github.GitHub(git, self.settings), self.mode == "pr_auto_merge"
            await asyncio.to_thread(host.push, commit, own, tags)
            pull = await asyncio.to_thread(host.pull_request, own, branch, ready["message"], auto_merge=auto_merge)
            moved = {"branch": own, "pullRequest": pull}
            self._note_landed(work, commit)
            if task := self.context.store.tasks.get(self.order.task or ""):
                self.context.store.tasks.update(task.id, pull_request=pull["url"])
        return {**moved, "warnings": self.result["warnings"]}

    async def _after_merge(self, _: str) -> Json:
        if self.role.hooks.get("on_merge_commit"):
            try:
                async with sandboxed.sandbox(self.core, self.worker.launch.cwd, self.worker, self.env) as box:
                    problem = await sandboxed.run_hooks(box, self.role, "on_merge_commit")
            except FleetError as error:
                problem = error.message
            if problem:
                self.core.records.history.append_transcript(self.worker, "notice", "", problem)
                return {"warnings": [f"the work has landed, but then {problem}"]}
        return {}

    def _note_landed(self, work: Work, commit: str, **more: object) -> None:
        row = self.row
        trees = [*row.landed_trees[-20:], work.tree]
        commits = {tree: row.landed_as[tree] for tree in trees if tree in row.landed_as} | {work.tree: commit}
        self.table.update(
            row.id, landed_trees=trees, landed_as=commits, landed_commits=work.commits, is_undone=False, **more
        )

    def _outcome(self, outcome: str, summary: str) -> Json:
        records, order = self.core.records, self.order
        if not order.dry_run:
            with records.workers.changing(worker := records.workers.find(order.worker)):
                records.history.append_transcript(
                    worker, "state", "landing", "\n".join(filter(None, [summary, order.summary]))
                )
                if self.context.job.mailbox == worker.mailbox:
                    records.inboxes.tell_manager(worker, "notice", summary, stable_id(self.context.job.id))
        return {**self.result, "outcome": outcome, "summary": summary}
