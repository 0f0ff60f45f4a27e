"""A pipeline, as a job. Each turn of a stage is a step, so running this again repeats none that has finished."""

from __future__ import annotations

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from fleet.errors import FleetError
from fleet.store.records import Budget, Message, Reason, Usage, Worker
from fleet.store.states import State
from fleet.teams import board, orders, proofs
from fleet.teams.orders import Order
from fleet.teams.pipelines import Stage
from fleet.wire import Json
from fleet.workers import escalation, turns
from fleet.workers.jobs import Pause, Run, token_of
from fleet.workspaces import inside, landing, making

_HANDED_CHARS = 80_000
_VERDICT = (
    "This stage is a check. Before you end your turn, call the tool pipeline_verdict with `pass` or `fail` (in a "
    "shell: agent_fleet pipeline verdict pass). Words in your reply don't count, and without that call it has failed."
)


async def carry_out(run: Run) -> Json:
    pipeline = _Pipeline(run)
    try:
        return await pipeline.carry_out()
    except FleetError as error:
        pipeline.tell_board("failed", error.message)
        if error.hint == "":
            error.hint = f"see `agent_fleet pipeline status {run.job.id}`, and `pipeline resume`"
        raise


class _Pipeline:
    def __init__(self, run: Run) -> None:
        self.run, self.fleet, self.store = run, run.fleet, run.store
        self.order = Order.model_validate(run.job.given)
        self.cwd, self.flags = self.order.cwd, set(self.order.flags)
        # What the stages have come to, in order, and how much of that each worker has been told.
        self.results: list[Json] = []
        self.told: dict[str, int] = {}
        self.turns: Counter[str] = Counter()
        # By stage: the worker that took over from its own, one tier up.
        self.successors: dict[str, str] = {}
        self.writer: str | None = None
        self.approved_tree: str | None = None

    async def carry_out(self) -> Json:
        order = self.order
        if order.worktree:
            made = await self.run.step("workspace", self._make_workspace)
            self.cwd, order.workspace = made["cwd"], made["id"]
        await self._in_turn(order.pipeline.stages, in_loop=False)
        landed = await self.run.step("land", self._land) if order.workspace and self.writer else None
        summary = f"{order.handle} has passed" + (f": {landed['summary']}" if landed else "")
        self.tell_board("closed", summary)
        reply = next((each["text"] for each in self.results[::-1] if each["worker"]), "")
        return {"summary": summary, "reply": reply, "landing": landed}

    def tell_board(self, state: str, note: str) -> None:
        task = self.store.tasks.get(self.order.board_task or "")
        if task and task.state == "open" and task.claim and task.claim.job == self.run.job.id:
            self.store.tasks.update(task.id, state=state, notes=board.noted(task, self.run.job.id, note[:2000]))
            self.fleet.ledger.wake(board.WATCHED)

    async def _in_turn(self, stages: list[Stage], *, in_loop: bool) -> bool:
        """In a loop, a failed check ends the round. Elsewhere it ends the run."""
        for stage in stages:
            if not await self._stage(stage, in_loop=in_loop):
                return False
        return True

    async def _stage(self, stage: Stage, *, in_loop: bool) -> bool:
        if stage.when and not self.flags & set(stage.when):
            return True
        self.turns[stage.name] += 1
        key = f"stage {stage.name}" + f" {self.turns[stage.name]}" * (self.turns[stage.name] > 1)
        if stage.parallel:
            # A branch that fails lets the others finish, so that a resume need not repeat them.
            ends = await asyncio.gather(
                *(self._stage(s, in_loop=in_loop) for s in stage.parallel), return_exceptions=True
            )
            if error := next((end for end in ends if isinstance(end, BaseException)), None):
                raise error
            return all(ends)
        if stage.approval:
            return await self._approval(stage)
        if stage.loop:
            rounds = stage.loop * (1 + self.order.extensions.get(key, 0))
            for _ in range(rounds):
                if passed := await self._in_turn(stage.stages, in_loop=True):
                    break
            failure = {"loop": key}
        else:
            do = self._ask if stage.role else self._command if stage.run else self._prove
            result = await self.run.step(key, functools.partial(self._within_budget, functools.partial(do, stage)))
            passed, failure, rounds = self._take(stage, result), {"step": key}, 1
        self.flags = self.flags - {f"{stage.name}.passed", f"{stage.name}.failed"}
        self.flags |= {f"{stage.name}.{'passed' if passed else 'failed'}"}
        if passed or stage.optional or in_loop:
            return passed or stage.optional
        last = next(each for each in self.results[::-1] if each["passed"] is False)
        when = f", in the last of {rounds} rounds" * (rounds > 1)
        message = f"the stage {last['stage']} failed{when}:\n{last['text'][-2000:]}"
        raise FleetError("stage_failed", message, "", **failure)

    def _take(self, stage: Stage, result: Json) -> bool:
        self.results.append(result)
        self.flags |= set(result["flags"])
        if worker_id := result["worker"]:
            self.told[worker_id], self.successors[stage.name] = result["told"], worker_id
            self.writer = worker_id if result["writes"] and self.writer in (None, result["first"]) else self.writer
        return result["passed"] is not False

    async def _within_budget(self, do: Callable[[str], Awaitable[Json]], token: str) -> Json:
        order = self.order
        since = self.run.job.resumed_at or self.run.job.started_at
        seconds = order.max_minutes and since + 60 * order.max_minutes - self.fleet.ledger.now()
        if order.max_cost and self._spent() >= order.max_cost:
            raise FleetError("budget", f"it has used up its budget of ${order.max_cost:g}", "resume it with more")
        blank: Json = {"worker": None, "passed": None, "flags": [], "usage": Usage().model_dump()}
        try:
            async with asyncio.timeout(seconds):
                return blank | await do(token)
        except TimeoutError:
            raise FleetError("budget", f"it has used up its budget of {order.max_minutes:g} minutes", "") from None

    def _spent(self) -> float:
        return sum(step.result.get("usage", {}).get("cost_usd") or 0 for step in self.store.steps.of(self.run.job.id))

    async def _ask(self, stage: Stage, token: str) -> Json:
        order, store = self.order, self.store
        first = worker_id = self.successors.get(stage.name) or f"{order.handle}-{stage.name}"
        wishes = orders.wishes(order, stage, self.cwd, self.run.job.id)
        if (earlier := store.worker(worker_id)) and earlier.conversation.session_id:
            wishes = replace(wishes, harness=None, model=None, tier=None)  # It keeps its own.
        if order.max_cost:
            wishes = replace(wishes, budget=Budget(cost=max(order.max_cost - self._spent(), 1e-6)))
        told, messages = len(self.results), list[Message]()

        async def turn(text: str) -> str:
            own = token_of(token, len(messages))
            messages.append(await turns.take_turn(self.run, own, worker_id, wishes, text, keep=True))
            return store.reply(own) or ""

        reply = await turn(self._prompt(stage, self.told.get(worker_id)))
        while up := escalation.retry(
            self._worker(worker_id), self._prompt(stage, None), reply, self.fleet.policy.config
        ):
            wishes = replace(wishes, harness=self._worker(worker_id).launch.harness, tier=up.tier, model=up.model)
            await self._stop(worker_id)
            worker_id = up.worker_id
            reply = await turn(up.task)
        if stage.checks and not messages[-1].verdict and not self._worker(worker_id).launch.one_shot:
            await turn(f"You gave no verdict. {_VERDICT}")
        if not stage.stays:
            await self._stop(worker_id)
        verdict, launch = messages[-1].verdict, self._worker(worker_id).launch
        notes = verdict.notes if verdict else "It gave no verdict, which counts as a failure." * bool(stage.checks)
        return {
            "stage": stage.name,
            "worker": worker_id,
            "first": first,
            "writes": launch.writes,
            "told": told + 1,
            "text": "\n\n".join(filter(None, [reply[:_HANDED_CHARS], notes])),
            "passed": bool(verdict and verdict.passed) if stage.checks else None,
            "flags": [flag for each in messages if each.verdict for flag in each.verdict.flags],
            "usage": sum((each.usage for each in messages), Usage()).model_dump(),
            **launch.model_dump(include={"harness", "model", "tier"}),
        }

    def _prompt(self, stage: Stage, told: int | None) -> str:
        """A worker that has had a turn gets only what is new. Of each stage, only its latest result."""
        latest = {each["stage"]: each for each in self.results[told or 0 :]}
        verdicts = {True: ", which passed", False: ", which failed", None: ""}
        handed = [
            f"## From the stage {name}{verdicts[each['passed']]}\n\n{each['text']}" for name, each in latest.items()
        ]
        own = [stage.prompt.strip(), _VERDICT * bool(stage.checks)]
        if stage.checks and (flags := self.order.pipeline.flags):
            own.append(f"To ask for more stages, add any of these flags to the verdict: {', '.join(flags)}.")
        if told is not None:
            return "\n\n".join(
                filter(None, [*handed, "## Your stage comes round again. Go on with the same task", *own])
            )
        heading = f"You are the stage {stage.name} of the pipeline {self.order.pipeline.name}."
        return "\n\n".join(filter(None, [heading, *own, *handed, "## The task", self.order.task]))

    async def _command(self, stage: Stage, _: str) -> Json:
        async with inside.sandbox(self.fleet, self.cwd, self.store.worker(self.writer or ""), self.run.env) as box:
            done = await inside.check(box, stage.run or "", stage.timeout_secs)
        text = f"`{done.command}` exited with status {done.exit_code}.\n{done.output}".strip()
        return {"stage": stage.name, "text": text, "passed": done.exit_code == 0 if stage.checks else None}

    async def _prove(self, stage: Stage, token: str) -> Json:
        if not self.writer or not self.order.workspace:
            raise FleetError("bad_pipeline", "a proof needs a stage before it that writes", "add one")
        evidence, text = await proofs.gather(self.run, token, self._worker(self.writer), self.order)
        return {"stage": stage.name, "text": text, "evidence": evidence}

    async def _approval(self, stage: Stage) -> bool:
        for _ in range(self.order.renewals):
            await self._in_turn(stage.stages, in_loop=True)
        if (proof := proofs.latest(self.store, self.run.job.id, self.order)) is None:
            loops = [f"stage {each.name}" for each in self.order.pipeline.walk() if each.loop]
            raise FleetError("budget", "its rounds have ended with no proof handed in", "", loop=next(iter(loops), ""))
        if not self.order.decision:
            raise Pause(f"proof {proof['revision']} awaits your decision: agent_fleet boss proof {self.order.handle}")
        self.approved_tree = proof["tree"]
        await asyncio.gather(
            *(self._stop(each.id) for each in self.store.live_workers() if each.launch.job == self.run.job.id)
        )
        return True

    async def _make_workspace(self, token: str) -> Json:
        order, stages = self.order, [stage for stage in self.order.pipeline.walk() if stage.role]
        plans = {stage.name: orders.plan_stage(self.fleet, order, stage, self.run.env) for stage in stages}
        if not plans:
            raise FleetError("bad_pipeline", "a private workspace needs a stage with a role", "leave --worktree out")
        owner = next((name for name in plans if plans[name].launch.writes), stages[0].name)
        self.store.jobs.update(self.run.job.id, given={**self.run.job.given, "workspace": token})
        cwd, _ = await making.make_for(
            self.fleet, token, f"{order.handle}-{owner}", plans[owner], order.base, self.run.env
        )
        return {"id": token, "cwd": cwd}

    async def _land(self, token: str) -> Json:
        order = self.order
        title = order.task.strip().splitlines()[0]
        report = next((each["text"] for each in self.results[::-1] if each.get("writes")), "")
        wanted = landing.Order(
            worker=self.writer or "",
            workspace=order.workspace,
            mode=order.mode or "",
            summary=f"{title[:72]}\n\n{report[:2000]}",
            check=order.check,
            completes=True,
            task=order.board_task,
            tree=self.approved_tree,
        )
        job = landing.start(self.fleet, token, wanted, self.run.caller, self.run.env, parent=self.run.job.id)
        job = await self.fleet.jobs.until_at_rest(job.id)
        if reason := job.reason:
            hint = f"its work is kept: see `agent_fleet diff {self.writer}`, and `pipeline resume {self.run.job.id}`"
            raise FleetError(reason.code, f"the landing failed: {reason.message}", hint)
        return job.result

    def _worker(self, worker_id: str) -> Worker:
        return self.fleet.ledger.find(worker_id)

    async def _stop(self, worker_id: str) -> None:
        ledger = self.fleet.ledger
        ledger.begin_stop(self._worker(worker_id), State.STOPPED, Reason(code="stopped", message="its stage ended"))
        await ledger.until_ended(self._worker(worker_id))
