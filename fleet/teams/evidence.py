"""A proof: the work at one moment, its checks, and the verdicts on it, under one digest."""

from __future__ import annotations

import hashlib
import json

from fleet.jobs.engine import JobContext
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.teams.pipeline_request import PipelineParams
from fleet.wire import Json
from fleet.workspaces import checks as workspaces_checks
from fleet.workspaces import sandboxed

ADVISORY = "This evidence is advisory: agents made the work and the verdicts. Read the diff before you rely on it."
# The digest binds the whole tree, so a longer diff is only cut for showing.
_DIFF_CHARS = 2**20


async def gather(context: JobContext, token: str, writer: Worker, order: PipelineParams) -> tuple[Json, str]:
    """The evidence, and the same for a prompt."""
    seen = await sandboxed.snapshot(context.core, order.workspace or "", context.env, diff=True, fetch=True)
    checks = await workspaces_checks.run_checks(
        context.core, token, writer, seen.work.snapshot, order.check, context.env
    )
    evidence = {"head": seen.work.head, "tree": seen.work.tree, "diff": seen.diff[:_DIFF_CHARS]}
    said = [f"`{check.command}` exited with status {check.exit_code}.\n{check.output}" for check in checks]
    text = "\n\n".join([*(said or ["No checks are configured."]), "The diff:", sandboxed.excerpt(seen)])
    return evidence | {"checks": workspaces_checks.shown(checks)}, text


def latest(store: Store, job_id: str, order: PipelineParams) -> Json | None:
    """None until the check that follows its evidence has given its verdict."""
    results = [step.result for step in store.steps.of(job_id) if step.state == "done" and "stage" in step.result]
    made = [number for number, result in enumerate(results) if "evidence" in result]
    if not made:
        return None
    verdict = next((each for each in results[made[-1] + 1 :] if each["passed"] is not None), None)
    if verdict is None and store.jobs[job_id].is_open and store.steps.of(job_id, only_open=True):
        return None
    proof = {
        "revision": len(made),
        "goal": order.task,
        "assignments": [each["text"] for each in results[: made[-1]] if each["stage"] == "manager"],
        **results[made[-1]]["evidence"],
        "adversary": verdict and {"passed": verdict["passed"], "text": verdict["text"]},
    }
    return proof | {"digest": hashlib.sha256(json.dumps(proof, sort_keys=True).encode()).hexdigest()}
