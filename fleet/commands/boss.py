"""Defines the `boss` commands, which run the built-in pipeline `boss` and decide on its proofs."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import Mode, MoreChecks, Strategy
from fleet.commands.pipeline_flags import Base, Host, HostLabels, MaxCost, MaxMinutes, Target
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    BossRunResult,
    BossStatusResult,
    ProofResult,
    ReadinessResult,
    RoutesResult,
)
from fleet.services.pipeline_options import PipelineOptions

BossRunId = Annotated[str, Arg("The id of the Boss run, or its short name.", "RUN")]
Note = Annotated[str | None, Arg("Give the reason for your decision. A decision without a note is refused.", "TEXT")]
Revision = Annotated[
    int | None,
    Arg(
        "Decide only if the latest proof has this revision number, so that you never decide on a proof that "
        "you have not read.",
        "N",
    ),
]


@command("boss plan", reads=True)
async def plan(call: Call) -> RoutesResult:
    """Show the stages of a Boss run, with the harness and model of each."""
    return await call.services.boss.plan(call.request)


@command("boss doctor", reads=True)
async def doctor(call: Call) -> ReadinessResult:
    """Check that a Boss run could start in this folder."""
    return await call.services.boss.check_readiness(call.request)


@command("boss create", needs=("saved_settings", "environment"))
async def create(
    call: Call,
    goal: Annotated[str, Arg("The goal that the team should reach.", from_file=True)],
    *,
    check: MoreChecks = None,
    host: Host = None,
    host_label: HostLabels = None,
    base: Base = None,
    target: Target = None,
    mode: Mode = None,
    strategy: Strategy = None,
    rounds: Annotated[int, Arg("Give the team's Worker at most this many turns.", "N")] = 8,
    max_cost: MaxCost = None,
    max_minutes: MaxMinutes = None,
) -> BossRunResult:
    """Start a Boss run, in which a team of four works on a goal.

    The team is a Manager, a Worker, a Scout and an Adversary. It ends with a proof, which is a record of the work and
    its checks for you to approve or reject. You are told when the proof is ready.
    """
    options = PipelineOptions(
        check=check,
        host=host,
        host_label=host_label,
        base=base,
        target=target,
        mode=mode,
        strategy=strategy,
        max_cost=max_cost,
        max_minutes=max_minutes,
    )
    return await call.services.boss.create(call.request, goal, rounds=rounds, options=options)


@command("boss status", reads=True)
async def status(
    call: Call,
    boss_run_id: Annotated[
        str | None, Arg("The id or short name of a Boss run. Without one, this repository's runs are listed.", "RUN")
    ] = None,
    *,
    wait: Annotated[bool, Arg("Wait until the run has a proof or ends.")] = False,
    timeout: Timeout = None,
) -> BossStatusResult:
    """Show a Boss run's stages, participants and latest proof."""
    reading = await call.services.boss.status(call.request, boss_run_id, wait=wait, timeout=timeout)
    return call.services.requests.acknowledge(call.request, reading)


@command("boss proof")
async def proof(
    call: Call,
    boss_run_id: BossRunId,
    *,
    renew: Annotated[bool, Arg("Have a new proof made, if the work has changed since the latest one.")] = False,
    timeout: Timeout = None,
) -> ProofResult:
    """Show a run's latest proof, with the diff, the checks' output and the Adversary's verdict."""
    return await call.services.boss.proof(call.request, boss_run_id, renew=renew, timeout=timeout)


@command("boss approve", destroys=True)
async def approve(
    call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None, timeout: Timeout = None
) -> BossRunResult:
    """Accept the latest proof, stop the team, and land its work.

    The approval is refused if the work has changed since the proof was made. In that case, run `boss proof --renew`.
    """
    return await call.services.boss.approve(call.request, boss_run_id, note=note, revision=revision, timeout=timeout)


@command("boss reject", destroys=True)
async def reject(call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None) -> BossRunResult:
    """Reject the latest proof, and stop the team. The work stays in its workspace."""
    return await call.services.boss.reject(call.request, boss_run_id, note=note, revision=revision)


@command("boss cancel", destroys=True)
async def cancel(call: Call, boss_run_id: BossRunId) -> BossRunResult:
    """End a Boss run without a decision. The work stays in its workspace."""
    return await call.services.boss.cancel(call.request, boss_run_id)
