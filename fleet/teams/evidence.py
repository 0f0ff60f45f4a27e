"""Makes and reads a run's proofs. A proof is the work at one moment, its checks and a verdict, under one digest."""

from __future__ import annotations

import hashlib
import json

from fleet.jobs.engine import JobContext
from fleet.model.worker import Worker
from fleet.results.pipelines import Proof
from fleet.store.database import Store
from fleet.teams.job_params import PipelineParams
from fleet.teams.stage_result import StageResult
from fleet.workspaces import snapshots
from fleet.workspaces.checks import run_checks

ADVISORY = "This evidence is advisory: agents made the work and the verdicts. Read the diff before you rely on it."
# Cutting a longer diff does not weaken a proof, because the proof's digest covers the whole tree.
_DIFF_CHARS = 2**20


async def gather(
    context: JobContext, attempt_id: str, *, stage: str, writer: Worker, params: PipelineParams
) -> StageResult:
    """Take a snapshot of the work and run the checks on it. Return that evidence as the result of a proof stage."""
    seen = await snapshots.snapshot(context.core, params.workspace or "", context.env, diff=True, fetch=True)
    checks = await run_checks(
        context.core, attempt_id, writer, commit=seen.work.snapshot, extra_check=params.check, env=context.env
    )
    evidence = {
        "head": seen.work.head,
        "tree": seen.work.tree,
        "diff": seen.diff[:_DIFF_CHARS],
        "checks": [{"command": each.command, "exitCode": each.exit_code, "output": each.output} for each in checks],
    }
    reports = [f"`{check.command}` exited with status {check.exit_code}.\n{check.output}" for check in checks]
    paragraphs = [*(reports or ["No checks are configured."]), "The diff:", snapshots.excerpt(seen)]
    return StageResult(stage=stage, text="\n\n".join(paragraphs), evidence=evidence)


def latest_proof(store: Store, job_id: str, params: PipelineParams) -> Proof | None:
    """Return a run's latest proof, or None if the run has no proof or a stage has yet to judge that proof."""
    finished = (StageResult.model_validate(step.result) for step in store.steps.of(job_id) if step.state == "done")
    results = [result for result in finished if result.stage]
    positions = [position for position, result in enumerate(results) if result.evidence]
    if not positions:
        return None
    latest = positions[-1]
    verdict = next((each for each in results[latest + 1 :] if each.passed is not None), None)
    if verdict is None and store.jobs[job_id].is_open and store.steps.of(job_id, only_open=True):
        return None
    content = {
        "revision": len(positions),
        "goal": params.task,
        "assignments": [each.text for each in results[:latest] if each.stage == "manager"],
        **(results[latest].evidence or {}),
        "adversary": {"passed": verdict.passed, "text": verdict.text} if verdict else None,
    }
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return Proof.model_validate({**content, "digest": digest})
