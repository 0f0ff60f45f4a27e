"""What the engine promises to a kind of job, and what holds while a job is planned. These tests need no unit."""

import threading

import pytest

from fleet.credentials.saved_environments import synced_environment
from fleet.errors import FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.teams import planning

DRAIN = ("task", "drain", "--role=implementer", "--workers=1")


def a_job(services, kind):
    repository = str(services.repo / ".git")
    return Job(
        id="new", kind=kind, manager="operator", mailbox="operator", repository=repository, params={}, started_at=1
    )


def run_job(services, function):
    """Run a function as a new kind of job, and return the job once it has ended."""
    engine = JobEngine(services.core, {"own": function})

    async def run():
        async with synced_environment(services.paths, services.env) as env:
            engine.start(a_job(services, "own"), env)
        return await engine.until_at_rest("new")

    return services.run(run())


def after_planning(monkeypatch, change):
    """Call `change` after the first plan that a drain makes for a task, as another request might."""
    plan, changes = planning.plan, [change]

    async def plan_and_change(core, params, env, **options):
        try:
            return await plan(core, params, env, **options)
        finally:
            if params.board_task and changes:
                changes.pop()()

    monkeypatch.setattr(planning, "plan", plan_and_change)


def test_an_unknown_kind_is_refused_before_it_is_stored(services):
    with pytest.raises(FleetError, match="no kind of job 'pipelin'"):
        JobEngine(services.core, {}).start(a_job(services, "pipelin"), {})
    assert services.store.jobs.all() == []


def test_a_new_kind_needs_no_summary_and_is_not_taken_for_a_pipeline(services):
    async def do_nothing(_context):
        return {}

    assert run_job(services, do_nothing).state == "done"
    assert [item.text for item in services.store.mail.unread("operator")] == ["new is done"]
    assert services.ok("pipeline", "list")["runs"] == []
    assert services.fails("pipeline", "status", "new")["error"]["code"] == "unknown_run"


def test_a_step_returns_the_same_when_it_runs_and_when_it_is_replayed(services):
    results = []

    async def make_pair(_attempt_id):
        return {"pair": (1, 2)}

    async def step_twice(context):
        results.extend([await context.step("pair", make_pair), await context.step("pair", make_pair)])
        return {}

    run_job(services, step_twice)
    assert results == [{"pair": [1, 2]}] * 2


def test_a_stage_is_planned_outside_the_loop(services, monkeypatch):
    plan_launch, threads = planning.plan_launch, []

    def note_thread(*arguments, **keywords):
        threads.append(threading.current_thread())
        return plan_launch(*arguments, **keywords)

    monkeypatch.setattr(planning, "plan_launch", note_thread)
    services.ok("pipeline", "run", "--stages=implementer", "--dry-run")
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("role", ["implementer", "no-such-role"])
def test_a_drain_neither_starts_nor_fails_a_task_that_is_closed_during_its_planning(services, monkeypatch, role):
    task_id = services.ok("task", "create", "First")["task"]["id"]
    services.store.tasks.update(task_id, role=role)
    after_planning(monkeypatch, lambda: services.store.tasks.update(task_id, state="closed"))
    assert services.ok(*DRAIN)["tasks"] == []
    assert services.store.tasks[task_id].state == "closed"
    assert [job.kind for job in services.store.jobs.all()] == ["drain"]
