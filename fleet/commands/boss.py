"""Defines the `boss` commands, which run the built-in pipeline `boss` and decide on its proofs."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import Mode, MoreChecks
from fleet.commands.pipeline_flags import Base, MaxCost, MaxMinutes, Target
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    BossRunResult,
    BossStatusResult,
    ProofResult,
    ReadinessResult,
    RoutesResult,
)
from fleet.services.pipeline_options import PipelineOptions

BossRunId = Annotated[str, Arg("The run's id, or its handle.", "RUN")]
Note = Annotated[str | None, Arg("Why. It is needed.", "TEXT")]
Revision = Annotated[int | None, Arg("The proof that you read. If there is a later one, nothing is decided.", "N")]


@command("boss plan", reads=True)
async def plan(call: Call) -> RoutesResult:
    """Show the stages of a Boss run, and each one's harness and model."""
    return await call.services.boss.plan(call.request)


@command("boss doctor", reads=True)
async def doctor(call: Call) -> ReadinessResult:
    """Check that a Boss run could start here."""
    return await call.services.boss.check_readiness(call.request)


@command("boss create", needs=("saved_settings", "environment"))
async def create(
    call: Call,
    goal: Annotated[str, Arg("What the team should reach.", from_file=True)],
    *,
    check: MoreChecks = None,
    base: Base = None,
    target: Target = None,
    mode: Mode = None,
    rounds: Annotated[int, Arg("A budget of the Worker's turns.", "N")] = 8,
    max_cost: MaxCost = None,
    max_minutes: MaxMinutes = None,
) -> BossRunResult:
    """Start a Manager, a Worker, a Scout and an Adversary on a goal. You are told when there is a proof."""
    options = PipelineOptions(
        check=check, base=base, target=target, mode=mode, max_cost=max_cost, max_minutes=max_minutes
    )
    return await call.services.boss.create(call.request, goal, rounds=rounds, options=options)


@command("boss status", reads=True)
async def status(
    call: Call,
    boss_run_id: Annotated[str | None, Arg("By default, it lists this repository's.", "RUN")] = None,
    *,
    wait: Annotated[bool, Arg("Wait until it has a proof, or ends.")] = False,
    timeout: Timeout = None,
) -> BossStatusResult:
    """Show a Boss run's stages, participants and latest proof."""
    return await call.services.boss.status(call.request, boss_run_id, wait=wait, timeout=timeout)


@command("boss proof")
async def proof(
    call: Call,
    boss_run_id: BossRunId,
    *,
    renew: Annotated[bool, Arg("If the work has changed since, have a new one made.")] = False,
    timeout: Timeout = None,
) -> ProofResult:
    """Show the latest proof: the diff, the checks' output and the Adversary's verdict."""
    return await call.services.boss.proof(call.request, boss_run_id, renew=renew, timeout=timeout)


@command("boss approve", destroys=True)
async def approve(
    call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None, timeout: Timeout = None
) -> BossRunResult:
    """Accept the latest proof, if the work has not changed since. The team stops, and the work is landed."""
    return await call.services.boss.approve(call.request, boss_run_id, note=note, revision=revision, timeout=timeout)


@command("boss reject", destroys=True)
async def reject(call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None) -> BossRunResult:
    """Turn the latest proof down. The team stops, and its work stays in its workspace."""
    return await call.services.boss.reject(call.request, boss_run_id, note=note, revision=revision)


@command("boss cancel", destroys=True)
async def cancel(call: Call, boss_run_id: BossRunId) -> BossRunResult:
    """End a Boss run with no decision. Its work stays in its workspace."""
    return await call.services.boss.cancel(call.request, boss_run_id)
