"""`run --best-of`: one task for several workers, their checks, and the judge."""

import pytest

from fleet.display import render
from fleet.model.principal import Principal
from fleet.services.best_of import _pipeline
from fleet.teams import best_of
from fleet.teams.job_params import BestOf, PipelineParams
from fleet.wire import OPERATOR
from fleet.workers import admission
from tests.support.apis import Say, Shell
from tests.support.steps import configure
from tests.support.work import project, stages


@pytest.mark.full
def test_each_result_is_checked_and_the_judge_sees_them_all(tiny):
    judge = "touch judged 2>/dev/null; grep -x '+right\\|+wrong' ~/prompt; echo '**RECOMMEND:** try-tiny'"
    stages(tiny, tiny="echo right >answer", judge=judge, **{"2": "echo wrong >answer"})
    project(tiny, integration={"checks": ["test -e answer"]})
    flags = ["--id=try", "--best-of=tiny,tiny,tiny:absent", "--judge=critic", "--check=grep -q right answer"]
    result = tiny.ok("run", *flags, "stage")
    view = result["bestOf"]
    assert [each["outcome"] for each in view["candidates"]] == ["passed", "failed", "unfinished"]
    assert [each["insertions"] for each in view["candidates"]] == [1, 1, 0]
    assert view["recommended"] == result["worker"]["id"] == "try-tiny", view["judgement"]
    assert view["judgement"].startswith("+right\n+wrong\n") and not (tiny.repo / "judged").exists()
    shown = render.result("run", result)
    assert "1 file +1 -0" in shown and "The judge recommends try-tiny." in shown
    assert tiny.ok("pipeline", "status", view["run"])["run"]["state"] == "done"
    assert not (tiny.repo / "answer").exists()
    tiny.ok("land", "try-tiny", "--mode=direct")
    assert (tiny.repo / "answer").read_text() == "right\n"


@pytest.mark.full
def test_real_harnesses_are_compared_and_the_run_fails_if_none_passes(user, model):
    configure(user, defaultHarness="claude")
    model.unscripted = lambda request: Say("done") if "echo x >made" in request.text else Shell("echo x >made")
    done = user.cli("run", "--id=try", "--best-of=claude,codex,pi", "--check=false", "make a file")
    assert done.returncode == 1 and "no worker has finished and passed" in done.stderr
    rows = [line for line in done.stdout.splitlines() if "failed" in line and "1 file +1 -0" in line]
    assert [row.split()[0] for row in rows] == ["try-claude", "try-codex", "try-pi"], done.stdout


@pytest.mark.full
def test_workers_that_run_out_of_time_get_another_turn_with_a_resume(tiny):
    task = "shell test -e once || { touch once; sleep 600; }; echo finished"
    failed = tiny.fails("run", "--best-of=tiny,tiny", "--timeout=15", task)["bestOf"]
    assert [each["problem"] for each in failed["candidates"]] == ["it did not finish in 15 s"] * 2
    assert tiny.ok("pipeline", "resume", failed["run"])["run"]["state"] == "done"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--judge=reviewer"], "--judge needs --best-of"),
        (["--best-of=tiny"], "2 to 8"),
        (["--best-of=tiny,tyni"], "tyni"),
        (["--best-of=tiny,tiny", "--model=large"], "--model"),
        (["--best-of=tiny,tiny", "--env=TOKEN=secret"], "NAME=VALUE"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(services, flags, cause):
    assert cause in services.cli("run", *flags, "hello").stderr
    assert services.core.records.store.jobs.all() == []


@pytest.mark.parametrize(("named", "used"), [("review-offline",) * 2, ("builder-sealed", "review-readonly")])
def test_a_judge_gets_no_more_than_its_role_has(services, named, used):
    configure(services, defaultHarness="claude", roles={"critic": {"permissionProfile": named}})
    params = PipelineParams(
        task="hello",
        cwd=str(services.repo),
        pipeline=_pipeline("claude,claude", role=None, judge="critic"),
        handle="try",
        best_of=BestOf(flags={}, timeout=None),
    )
    caller = Principal(OPERATOR, None)
    services.run(services.all.best_of._plan(services.request_of(caller), params))
    spawn = best_of.spawn_of(params, params.pipeline.stages[-1], caller, services.env)
    launch = services.run(admission.plan(services.core, spawn)).launch
    assert launch.permission_profile == used and launch.network != "open"


@pytest.mark.full
def test_a_real_harness_judges_and_a_candidate_is_forked_to_another_model(user, model):
    configure(user, defaultHarness="claude")
    model.unscripted = lambda request: Say("RECOMMEND: try-pi" if "Several workers did" in request.text else "quince")
    result = user.ok("run", "--id=try", "--best-of=claude,pi", "--judge=reviewer", "name a fruit")
    assert result["bestOf"]["recommended"] == "try-pi"
    assert user.ok("fork", "try-claude", "--id=second", "--model=haiku")["context"] == "session"
    user.ok("ask", "second", "again")
    assert "haiku" in model.requests[-1].model and "quince" in model.requests[-1].text
