"""What an id keeps when it is spawned again, or when a person visits it."""

import json

import pytest

from tests.support.steps import configure


def settings(user, worker_id):
    worker = user.status(worker_id)
    del worker["budget"]["used"]
    return {
        key: worker[key] for key in ("permissionProfile", "network", "cwd", "restart", "budget", "grants", "manager")
    }


@pytest.mark.full
def test_a_worker_that_never_started_keeps_its_settings_its_workspace_and_its_task(tiny):
    configure(tiny, maxWorkers=1)
    tiny.ok("spawn", "--id=busy", "hang")
    reader = tiny.ok("spawn", "--id=reader", "--permission-profile=review-offline", "--max-turns=5", "read it")[
        "worker"
    ]
    writer = tiny.ok("spawn", "--id=writer", "--worktree", "shell touch made; echo written")["worker"]
    again = tiny.ok("spawn", "--id=again", "--worktree", "first task")["worker"]
    assert {reader["state"], writer["state"], again["state"]} == {"queued"}
    before = settings(tiny, "reader")
    tiny.ok("stop", "reader", "writer", "again")
    tiny.ok("stop", "busy")
    configure(tiny)

    assert tiny.cli("shell", "reader", "-c", "true").returncode == 0
    result = tiny.ok("spawn", "--id=reader")
    assert result["taskDelivered"] and not result["resumed"]
    assert settings(tiny, "reader") == before and before["network"] == "none"
    assert tiny.ok("spawn", "--id=writer")["worker"]["cwd"] == writer["cwd"] != str(tiny.repo)
    assert [each["reply"] for each in tiny.ok("wait", "reader", "writer")["workers"]] == ["read it", "written\n"]
    assert not (tiny.repo / "made").exists()

    repeated = tiny.ok("run", "--id=again", "--worktree", "second task")
    assert repeated["worker"]["cwd"] == again["cwd"] and "never saw its earlier task" in repeated["warnings"][0]
    tiny.ok("stop", "reader")
    assert not tiny.ok("spawn", "--id=reader")["taskDelivered"]


@pytest.mark.full
def test_a_failed_start_is_tried_again_with_the_role_as_it_is_now(tiny):
    role = "---\nname: picky\nmodel: {}\n---\nBe picky.\n"
    tiny.write(".config/agent-fleet/profiles/picky.md", role.format("huge"))
    first = tiny.fails("spawn", "--id=api", "--role=picky", "--harness=tiny", "--worktree", "recall")["worker"]
    tiny.write(".config/agent-fleet/profiles/picky.md", role.format("large"))
    second = tiny.ok("spawn", "--id=api", "--base=HEAD")["worker"]
    assert second["role"] == "picky" and second["cwd"] not in (first["cwd"], str(tiny.repo))
    assert json.loads(tiny.ok("wait", "api")["workers"][0]["reply"])["model"] == "large"


def test_each_flag_of_a_resume_is_applied_or_named(tiny):
    configure(tiny, tiers={"max": {"tiny": "large"}})
    flags = ["--model=small", "--restart=always", "--network=none", "--max-turns=9", "--worktree"]
    tiny.ok("spawn", "--id=api", *flags)
    tiny.ok("stop", "api")
    result = tiny.ok("run", "--id=api", "--tier=max", "recall")
    assert (json.loads(result["reply"])["model"], result["warnings"]) == ("large", [])

    subfolder = tiny.write("project/src/a", "").parent
    result = tiny.ok("spawn", "--id=api", "--tier=flash", "--no-worktree", f"--cwd={subfolder}", "--role=reviewer")
    warnings = "\n".join(result["warnings"])
    for named in ("no tiers.flash.tiny", "--no-worktree has no effect", "--cwd has no effect", "--model was large"):
        assert named in warnings
    kept = settings(tiny, "api")
    assert (kept["restart"], kept["network"], kept["budget"]["turns"]) == ("always", "none", 9)
    assert "--restart has no effect" in tiny.cli("run", "--restart=always", "hello").stderr


@pytest.mark.full
def test_a_reviewer_is_not_resumed_in_the_wrong_workspace(tiny):
    for name in ("one", "two"):
        tiny.ok("run", f"--id={name}", "--worktree", "shell touch made; echo done")
    tiny.ok("run", "--id=critic", "--review=one", "look")
    assert "--fresh" in tiny.fails("run", "--id=critic", "--review=two", "look")["error"]["hint"]


def test_a_visit_to_a_stopped_worker_changes_none_of_its_settings(tiny):
    notes = tiny.write("notes/a", "").parent
    flags = ["--restart=always", "--on-limit=fail", "--max-turns=9", f"--read={notes}", "--manager=lead"]
    tiny.ok("spawn", "--id=api", *flags)
    tiny.ok("stop", "api")
    before = settings(tiny, "api")
    visit = tiny.cli("shell", "api", "-c", "true")
    assert visit.returncode == 0 and "this visit lacks its --read" in visit.stderr
    assert settings(tiny, "api") == before and tiny.status("api")["state"] == "stopped"

    (tiny.repo / "limited").touch()
    tiny.ok("spawn", "--id=api", "limited", "--manager=lead")
    assert tiny.status("api")["restart"] == "always"
    assert tiny.fails("wait", "api", status=75)["workers"][0]["lastMessage"]["state"] == "failed"
