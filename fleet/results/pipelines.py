"""Defines the results of the `pipeline`, `boss` and `schedule` commands."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.landing import LandingView
from fleet.results.views import MemberView, QuestionView, ReasonView, UsageView, WorkspaceView

CheckStatus = Literal["ok", "warning", "failure"]


class OpenQuestionView(QuestionView):
    """Shows a question that holds up a run or a task, with the command that answers it."""

    worker: str
    command: str


class StageRoute(Result):
    """Shows how a stage would run. Only a stage with a role has a harness, a model and permissions."""

    stage: str
    checks: bool | None
    when: list[str]
    loop: int | None
    run: str | None
    role: str | None
    harness: str | None
    model: str | None
    effort: str | None
    tier: str | None
    permission_profile: str | None
    warnings: list[str]


class StageView(Result):
    """Shows one step of a run, with its time and its cost."""

    name: str
    state: str
    seconds: float
    worker: str | None
    harness: str | None
    model: str | None
    tier: str | None
    usage: UsageView


class PipelineRunSummary(Result):
    """Shows a run in a list."""

    id: str
    handle: str
    pipeline: str
    task: str
    state: str
    manager: str
    started_at: str
    seconds: float
    reason: ReasonView | None


class PipelineRunView(PipelineRunSummary):
    """Shows a run in full. Its summary, reply and landing are None while it is active."""

    stages: list[StageView]
    usage: UsageView
    target: str | None
    questions: list[OpenQuestionView]
    warnings: list[str]
    workspace: WorkspaceView | None
    summary: str | None
    reply: str | None
    landing: LandingView | None


class PipelineRunStatusResult(Result):
    """Holds one run."""

    run: PipelineRunView


class PipelineRunResult(Result):
    """Holds the run that `pipeline run` started or, after a dry run, the route of each stage."""

    run: PipelineRunView | None = None
    routes: list[StageRoute] | None = None


class PipelineView(Result):
    """Shows a pipeline that can be run, and the file that defines it."""

    name: str
    source: str
    description: str


class PipelineListResult(Result):
    """Lists the pipelines, and a repository's latest runs."""

    pipelines: list[PipelineView]
    runs: list[PipelineRunSummary]


class VerdictResult(Result):
    """Confirms the verdict of a checking stage."""

    verdict: str


class RoutesResult(Result):
    """Lists the route of each stage of a Boss run."""

    routes: list[StageRoute]


class ReadinessCheck(Result):
    """Shows one of the checks that a Boss run must pass before it starts."""

    name: str
    status: CheckStatus
    detail: str
    fix: str | None


class ReadinessResult(Result):
    """Lists the checks of whether a Boss run could start."""

    checks: list[ReadinessCheck]


class BossRoleView(Result):
    """Shows the settings of one of the four roles of a Boss run."""

    role: str
    harness: str | None
    model: str | None
    effort: str | None


class BossSetupResult(Result):
    """Lists the settings of a Boss run's roles, and says whether they were saved."""

    team: list[BossRoleView]
    applied: bool
    # These are about the config that was saved, and are left out if there are none.
    warnings: list[str] = []


class ProofCheck(Result):
    """Shows how a check ended when a proof was made."""

    command: str
    exit_code: int
    output: str


class AdversaryVerdict(Result):
    """Shows the Adversary's verdict on a proof."""

    passed: bool
    text: str


class ProofId(Result):
    """Identifies a proof."""

    revision: int
    digest: str


class Proof(ProofId):
    """Holds the work at one moment, its checks and the verdict on it. The digest covers all of that."""

    goal: str
    assignments: list[str]
    head: str
    tree: str
    diff: str
    checks: list[ProofCheck]
    adversary: AdversaryVerdict | None


class ProofView(Proof):
    """Shows a proof, and says whether the work is still as the proof has it."""

    current: bool
    advisory: str


class ProofResult(Result):
    """Holds the latest proof of a Boss run."""

    proof: ProofView


class DecisionView(ProofId):
    """Shows who approved or rejected a proof, and why."""

    state: str
    note: str
    by: str


class BossRunView(PipelineRunView):
    """Shows a Boss run, with its team, its latest proof and the decision on that proof."""

    boss_run_id: str
    awaits_decision: bool
    participants: list[MemberView]
    proof: ProofId | None
    decision: DecisionView | None
    advisory: str


class BossRunResult(Result):
    """Holds one Boss run."""

    run: BossRunView


class BossStatusResult(Result):
    """Holds the Boss run that was named or, if none was, the repository's latest Boss runs."""

    run: BossRunView | None = None
    runs: list[PipelineRunSummary] | None = None


class ScheduleView(Result):
    """Shows a schedule. `skipped` counts the times at which its previous run was still going."""

    name: str
    kind: Literal["pipeline", "drain", "message"]
    calendar: str
    next: str
    # This is the schedule's pipeline or role, or the worker that gets its message.
    runs: str
    task: str
    cwd: str
    target: str | None
    last_run: str | None
    last_state: str | None
    skipped: int


class ScheduleResult(Result):
    """Holds the schedule that was added."""

    schedule: ScheduleView


class ScheduleListResult(Result):
    """Lists the schedules."""

    schedules: list[ScheduleView]


class ScheduleRemovedResult(Result):
    """Names the schedule that was removed."""

    name: str


class ScheduleDueResult(Result):
    """Tells a schedule's timer that its call was handled. It has no keys."""
