"""A landing, as a job: gates, rebase, checks, and the move. What goes wrong with the work goes back to its worker."""

from __future__ import annotations

import asyncio
import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping

from pydantic import BaseModel

from fleet.errors import FleetError
from fleet.roles.landing import rules
from fleet.routing.route import Wishes
from fleet.store.jobs import Job
from fleet.store.workspaces import Work, Workspace
from fleet.wire import Json
from fleet.workers import casting, turns
from fleet.workers.authority import Caller
from fleet.workers.jobs import Run, token_of
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import branches, checking, filters, hosting, inside, modes
from fleet.workspaces.git import Git

_THE_WORKER_S_TO_MEND = ("conflict", "check_failed", "not_landable", "incomplete")
# How often the target may move under one attempt, each time after the checks have run.
_RACES = 5

# By repository. A lock is fair, and a new daemon starts the jobs in their order.
_queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)


class Order(BaseModel):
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


def start(
    fleet: Supervisor, token: str, order: Order, caller: Caller, env: Mapping[str, str], parent: str | None = None
) -> Job:
    """`order.mode` may be empty, for the default. A landing of that workspace that is under way is joined."""
    store, worker = fleet.ledger.store, fleet.ledger.find(order.worker)
    if job := store.jobs.get(f"landing-{token}"):
        return job
    role, project = casting.kept_role(fleet.home, worker), checking.project_of(fleet, worker, env)
    order.mode = modes.choose(order.mode, order.summary, role, project.integration, is_sandboxed=bool(caller.worker))
    order.mode = order.mode if order.workspace else "none"
    for job in (each for each in store.jobs.open() if each.kind == "landing"):
        other = Order.model_validate(job.given)
        if (other.workspace or other.worker) == (order.workspace or order.worker):
            if (other.mode, other.dry_run, job.mailbox) == (order.mode, order.dry_run, caller.mailbox):
                return job
            hint = "end your turn, and it goes on" if caller.worker and caller.worker.id == worker.id else "wait for it"
            raise FleetError("busy", f"the work of {worker.id} is being landed already ({other.mode})", hint)
    facts = {"manager": caller.name, "mailbox": caller.mailbox, "repository": worker.launch.repository}
    job = Job.model_validate(
        {"id": f"landing-{token}", "kind": "landing", "parent": parent, "given": order.model_dump(), **facts}
        | {"started_at": fleet.ledger.now()}
    )
    return fleet.jobs.start(job, env)


async def carry_out(run: Run) -> Json:
    return await _Landing(run).carry_out()


class _Landing:
    def __init__(self, run: Run) -> None:
        self.run, self.fleet, self.env, self.table = run, run.fleet, run.env, run.store.workspaces
        self.order = order = Order.model_validate(run.job.given)
        self.worker = run.fleet.ledger.find(order.worker)
        self.role = casting.kept_role(run.fleet.home, self.worker)
        self.rules, self.settings = rules(self.role), checking.project_of(run.fleet, self.worker, run.env).integration
        is_hosted = order.mode == "direct" and self.settings.backend == "pull_request"
        self.mode = "pr_auto_merge" if is_hosted else order.mode
        self.result: Json = {"worker": order.worker, "mode": order.mode, "dryRun": order.dry_run, "warnings": []}
        self.result |= dict.fromkeys(["branch", "commit", "pullRequest"]) | {"checks": []}

    @property
    def row(self) -> Workspace:
        return self.table[self.order.workspace or ""]

    async def carry_out(self) -> Json:
        order, limit = self.order, self.rules.reintegration.auto_rebase_retry_limit
        is_its_own = self.run.job.mailbox == self.worker.mailbox
        for number in itertools.count():
            tried = await self.run.step(f"attempt {number + 1}", functools.partial(self._attempt, number))
            if "error" not in tried:
                return tried
            error = FleetError.from_json(tried)
            if is_its_own and not order.dry_run and order.workspace and self.row.setbacks > limit:
                with self.fleet.ledger.changing(worker := self.fleet.ledger.current(self.worker)):
                    text = f"its work has failed to land {self.row.setbacks} times: {error.message}"
                    self.fleet.ledger.tell_manager(worker, "notice", text, token_of(self.run.job.id))
                error.hint = "try no more: end your turn, and tell your manager what is wrong"
            if is_its_own or order.dry_run or order.tree or number >= limit:
                raise error
            await self.run.step(f"mend {number + 1}", functools.partial(self._send_back, error))
        raise AssertionError

    async def _send_back(self, error: FleetError, token: str) -> Json:
        text = (
            f"Your work could not be landed: {error.message}\n\nTo do: {error.hint}. Then reply, and it is tried again."
        )
        wishes = Wishes(cwd=self.worker.launch.cwd, job=self.run.job.id)
        await turns.take_turn(self.run, token, self.worker.id, wishes, text)
        return {}

    async def _attempt(self, number: int, token: str) -> Json:
        """What is the worker's to mend is a result of the step. Anything else fails the job."""
        order, outcome, tree = self.order, dict[str, object](), None
        try:
            if not order.workspace:
                await self._gates()
                return self._outcome("completed", f"{order.worker} has completed its task")
            async with _queues[self.run.job.repository]:
                passed = await self.run.step(f"gates {number + 1}", self._pass_gates)
                work, self.result["warnings"] = Work.model_validate(passed["work"]), passed["warnings"]
                tree, outcome = work.tree, await self._land(number, work)
        except FleetError as error:
            error.details |= {**self.result, "outcome": error.code}
            if error.code not in _THE_WORKER_S_TO_MEND:
                raise
            outcome = error.to_json()
        if order.workspace:
            failed = "error" in outcome
            if not order.dry_run:
                shown = {key: outcome[key] for key in ("mode", "outcome", "branch", "commit", "pullRequest")}
                self.table.update(self.row.id, landing=shown, setbacks=(self.row.setbacks + 1) * failed)
            elif tree:
                self.table.update(self.row.id, dry_run=(tree, not failed))
        return outcome

    async def _pass_gates(self, _: str) -> Json:
        order, gate = self.order, self.rules.reintegration.dry_run_gate
        await self._gates()
        work, warnings = (await inside.look(self.fleet, self.row.id, self.env, fetch=self.mode != "none")).work, []
        if order.tree not in (None, work.tree):
            raise FleetError("stale_proof", "the work has changed since it was approved", "land it by hand")
        if work.unfinished:
            hint = "finish it, or abort it, and commit"
            raise FleetError("not_landable", "a merge or a rebase is under way in the workspace", hint)
        if gate and not order.dry_run and (order.completes or gate.stage == "before_reintegration"):
            tried, passed = self.row.dry_run or (None, False)
            if tried == work.tree and gate.require_clean and not passed:
                raise FleetError("needs_dry_run", "the work has failed its dry run", "mend it, and try --dry-run again")
            if tried != work.tree and gate.on_missing == "block":
                raise FleetError("needs_dry_run", "the work as it is now has had no dry run", "try --dry-run first")
            warnings += ["the work has had no dry run"] * (tried != work.tree)
        return {
            "work": work.model_dump(),
            "warnings": [*warnings, *(f"this is not landed: {each}" for each in work.aside)],
        }

    async def _gates(self) -> None:
        """A dry run tries `completion`, but runs no hook, since a hook may do anything."""
        order = self.order
        phases = ["before_complete"] * order.completes + ["before_reintegration"] * (self.mode != "none")
        await checking.pass_gates(
            self.fleet, self.worker, [] if order.dry_run else phases, self.env, completes=order.completes
        )

    async def _land(self, number: int, work: Work) -> Json:
        if self.mode == "none":
            return self._outcome("kept", f"the work of {self.order.worker} stays in its workspace")
        if work.snapshot == work.since:
            return self._outcome("nothing", f"{self.order.worker} has changed nothing")
        for race in range(_RACES):
            key = f"{number + 1}.{race + 1}"
            ready = await self.run.step(f"checks {key}", functools.partial(self._rebase_and_check, work))
            self.result |= ready["result"]
            if self.order.dry_run:
                return self._outcome("ready", f"the work of {self.order.worker} would land ({self.mode})")
            if ready["tip"] == self.result["commit"]:
                self._note_landed(work, merged=(work.snapshot, ready["tip"]))
                return self._outcome(
                    "nothing", f"{self.result['branch']} has all the work of {self.order.worker} already"
                )
            # Not even a cancel may come between the move and its record.
            moved = await asyncio.shield(self.run.step(f"move {key}", functools.partial(self._move, work, ready)))
            if moved:
                self.result |= moved
                break
        else:
            raise FleetError("busy", f"{self.result['branch']} kept moving while the checks ran", "land again")
        branch, pull = self.result["branch"], self.result["pullRequest"]
        if pull:
            return self._outcome("pull_request", f"the work of {self.order.worker} is in {pull['url']}")
        if self.mode == "artifact_only":
            return self._outcome("fetched", f"the work of {self.order.worker} is on the branch {branch}")
        await self.run.step("on_merge_commit", self._after_merge)
        return self._outcome(
            "merged", f"the work of {self.order.worker} is on {branch}, as {self.result['commit'][:12]}"
        )

    async def _rebase_and_check(self, work: Work, token: str) -> Json:
        row, order, git = self.row, self.order, Git(self.row.checkout.source, self.env)
        task = self.run.store.body(self.worker.conversation.id)[:1000]
        message = await asyncio.to_thread(branches.message_for, git, row, work, task, order.summary)
        tip, commit, target = None, work.snapshot, row.checkout.branch
        if bypass := await asyncio.to_thread(filters.bypassed, git, work.since, work.snapshot):
            by_hand = f"`git merge --squash {row.checkout.branch}`, then `git add --renormalize .`"
            if self.mode != "artifact_only":
                raise FleetError("filtered", bypass, f"land it with --mode artifact_only, and merge it by {by_hand}")
            self.result["warnings"] = [*self.result["warnings"], f"{bypass}. Merge it by {by_hand}"]
        try:
            if self.mode != "artifact_only":
                target, tip = await asyncio.to_thread(self._target, git, row)
                commit = await asyncio.to_thread(branches.squash, git, row, work, target, tip, message)
            checks = (
                await checking.run_checks(self.fleet, token, self.worker, commit, order.check, self.env)
                if commit != tip
                else []
            )
            self.result |= {"branch": target, "checks": checking.shown(checks)}
            for failed in (check for check in checks if check.exit_code):
                on = f" on the work as merged with {target}" if tip else ""
                problem = f"`{failed.command}` failed{on}, with exit status {failed.exit_code}\n{failed.output}".strip()
                if failed.counts:
                    merge = f"commit, run `git merge origin/{target}`, and " if tip and tip not in row.bases else ""
                    raise FleetError("check_failed", problem, f"in the workspace: {merge}make that check pass")
                self.result["warnings"] = [*self.result["warnings"], problem]
        except FleetError as error:
            if tip and tip not in row.bases and error.code in _THE_WORKER_S_TO_MEND:
                await inside.offer_base(self.fleet, row, target, tip, self.env)
            raise
        return {"tip": tip, "message": message, "result": {**self.result, "commit": commit}}

    def _target(self, git: Git, row: Workspace) -> tuple[str, str]:
        target = self.order.target or row.checkout.target
        if target is None or git.maybe("check-ref-format", f"refs/heads/{target}") is None:
            problem = f"{target!r} is no branch's name" if target else "the workspace was made from no branch"
            raise FleetError("usage", f"cannot tell where to land: {problem}", "name a branch with --target")
        if self.mode != "direct":
            return target, hosting.Host(git, self.settings).tip_of(target, row.id)
        if (tip := git.commit_of(f"refs/heads/{target}")) is None:
            raise FleetError("usage", f"cannot land on {target}: there is no such branch", "name one with --target")
        return target, tip

    async def _move(self, work: Work, ready: Json, _: str) -> Json:
        """Empty if the target has moved."""
        row, git = self.row, Git(self.row.checkout.source, self.env)
        commit, branch = self.result["commit"], self.result["branch"]
        tags = work.tags if self.rules.reintegration.push_tags and work.head != work.since else []
        moved: Json = {"branch": branch}
        if self.mode == "artifact_only":
            await asyncio.to_thread(branches.publish, git, row, commit)
            self._note_landed(work, published=commit)
        elif self.mode == "direct":
            if not await asyncio.to_thread(branches.move, git, branch, ready["tip"], commit):
                return {}
            self._note_landed(work, merged=(work.snapshot, commit))
        tags = await asyncio.to_thread(branches.add_tags, git, tags, commit)
        if self.mode.startswith("pr_"):
            own = (
                f"fleet/task-{self.order.task}" if self.mode == "pr_submit" and self.order.task else row.checkout.branch
            )
            host, auto_merge = hosting.Host(git, self.settings), self.mode == "pr_auto_merge"
            await asyncio.to_thread(host.push, commit, own, tags)
            pull = await asyncio.to_thread(host.pull_request, own, branch, ready["message"], auto_merge=auto_merge)
            moved = {"branch": own, "pullRequest": pull}
            self._note_landed(work)
            if task := self.run.store.tasks.get(self.order.task or ""):
                self.run.store.tasks.update(task.id, pull_request=pull["url"])
        return moved

    async def _after_merge(self, _: str) -> Json:
        if self.role.hooks.get("on_merge_commit"):
            try:
                async with inside.sandbox(self.fleet, self.worker.launch.cwd, self.worker, self.env) as box:
                    problem = await inside.run_hooks(box, self.role, "on_merge_commit")
            except FleetError as error:
                problem = error.message
            if problem:
                self.fleet.ledger.note(self.worker, "notice", "", problem)
        return {}

    def _note_landed(self, work: Work, **more: object) -> None:
        self.table.update(self.row.id, landed_trees=[*self.row.landed_trees[-20:], work.tree], **more)

    def _outcome(self, outcome: str, summary: str) -> Json:
        ledger, order = self.fleet.ledger, self.order
        if not order.dry_run:
            with ledger.changing(worker := ledger.find(order.worker)):
                ledger.note(worker, "state", "landing", "\n".join(filter(None, [summary, order.summary])))
                if self.run.job.mailbox == worker.mailbox:
                    ledger.tell_manager(worker, "notice", summary, token_of(self.run.job.id))
        return {**self.result, "outcome": outcome, "summary": summary}
