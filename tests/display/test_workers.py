from types import SimpleNamespace

import pytest

from fleet.display import render, render_status
from fleet.maintenance import doctor
from fleet.model import launch
from fleet.results.permissions import PromiseView, SandboxReport
from fleet.teams import stage_prompts
from tests.support import roles


def line_of(text, start):
    [line] = [line for line in text.splitlines() if line.strip().startswith(start)]
    return line


def test_list_and_history_show_each_worker_s_role_and_task(services):
    roles.give(services, "greeter", initialPrompt="Read the README first.")
    services.ok("spawn", "--id=api", "--role=greeter", "Fix the login\nand much more")
    services.ok("spawn", "--id=blank")
    for command in ("list", "history"):
        text = services.cli(command).stdout
        assert "greeter: Fix the login  " in line_of(text, "api") and "~/project" in text
    assert [worker["task"] for worker in services.ok("list")["workers"]] == ["Fix the login\nand much more", None]


def test_a_stage_s_task_is_shown_without_the_pipeline_s_instructions(services):
    params = SimpleNamespace(pipeline=SimpleNamespace(name="trivial"), task="Fix the login", retry=None)
    stage = SimpleNamespace(name="builder", prompt="Build it.", checks=False)
    services.ok("spawn", "--id=api", stage_prompts.first_turn(params, stage, []))
    assert services.status("api")["task"] == "Fix the login"


def test_list_counts_finished_one_shot_workers_and_still_hides_the_secrets_in_their_tasks(tiny):
    secret = "g1ven-with-a-flag"
    tiny.ok("run", "--id=good", f"--env=MINE={secret}", f"use {secret}")
    tiny.fails("run", "--id=bad", "error 5")
    tiny.ok("run", "--id=unlanded", "--worktree", "shell echo x >a; echo done")
    text = tiny.cli("list").stdout
    assert [line.split()[0] for line in text.splitlines() if line] == ["ID", "unlanded", "Not"]
    assert (
        "2 finished one-shot workers, of which 1 failed. To include them, add --finished" in text
        and "branch fleet/unlanded" in text
    )
    everything = tiny.cli("list", "--finished").stdout
    assert "use [redacted]" in line_of(everything, "good") and "failed: as asked" in line_of(everything, "bad")
    assert len(tiny.ok("list")["workers"]) == 3
    status = tiny.cli("status", "good").stdout
    assert line_of(status, "task").endswith("use [redacted]") and secret not in status
    assert line_of(status, "latest reply").endswith("use [redacted]")
    assert "credentials are hidden" not in status
    assert "credentials are hidden" in tiny.cli("status", "good", "--verbose").stdout


def test_list_does_not_count_a_failed_check_or_a_timeout_as_a_success(tiny):
    tiny.ok("run", "--id=good", "--check=true", "hello")
    tiny.fails("run", "--id=checked", "--check=false", "hello")
    good, checked = tiny.ok("list")["workers"]
    timed_out = good | {"lastMessage": {"state": "interrupted"}}
    text = render.result("list", {"workers": [good, checked, timed_out]})
    assert "3 finished one-shot workers, of which 1 failed and 1 ended early." in text
    assert line_of(tiny.cli("list", "--finished").stdout, "checked").endswith("its check failed")


@pytest.fixture
def worker(services):
    services.ok("spawn", "--id=api", "\n".join(f"line {number}" for number in range(20)))
    promises = [
        {"promise": "the first promise", "status": "held", "detail": ""},
        {"promise": "the second promise", "status": "broken", "detail": "why"},
    ]
    return services.status("api") | {"sandbox": "namespaces", "promises": promises}


def test_status_lists_the_promises_only_if_asked_or_if_one_has_ended_the_worker(worker):
    brief = render_status.status({"worker": worker})
    assert "lacks 1 optional one" in line_of(brief, "sandbox") and "the second promise" not in brief
    assert "the first promise" in render_status.status({"worker": worker}, verbose=True)
    worker["reason"] = {"code": "sandbox", "message": "it is not safe", "hint": ""}
    failed = render_status.status({"worker": worker})
    assert "BROKEN  the second promise (why)" in failed and "required promises" not in failed


def test_status_says_that_it_has_cut_a_long_task(worker):
    brief = render_status.status({"worker": worker})
    assert "line 7\n" in brief and "line 8\n" not in brief and "Add --verbose for more" in brief
    assert "line 19" in render_status.status({"worker": worker}, verbose=True)


def test_status_shows_a_workspace_s_ports_and_pull_request(worker):
    landing = {"outcome": "pull_request", "pullRequest": {"url": "https://example.invalid/pull/7"}}
    workspace = {"branch": "fleet/api", "files": 0, "checks": [], "unlanded": [], "port": 20_010, "landing": landing}
    text = render_status.status({"worker": worker | {"workspace": workspace}})
    assert line_of(text, "ports").endswith(f"20010 to {20_010 + launch.PORTS_EACH - 1}")
    assert line_of(text, "pull request").endswith("https://example.invalid/pull/7")


@pytest.mark.parametrize(
    ("sandbox", "statuses", "said"),
    [
        ("none", ["unavailable"] * 6, "has no sandbox"),
        ("namespaces", ["held", "unavailable"], "lacks 1 of the optional ones"),
        ("namespaces", ["held", "held"], "all 2 promises hold"),
    ],
)
def test_the_doctor_says_why_a_permission_profile_is_ok(sandbox, statuses, said):
    promises = [PromiseView(promise="a promise", status=status, detail="") for status in statuses]
    report = SandboxReport(permission_profile="name", sandbox=sandbox, promises=promises, browser=[], problem=None)
    check = doctor._check_permission_profile("name", SimpleNamespace(verify=lambda *_, **__: report))
    assert check.status == "ok" and said in check.detail and "0 of" not in check.detail
