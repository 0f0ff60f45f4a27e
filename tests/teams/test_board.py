import json

import pytest

from tests.support.github import GitHub
from tests.support.steps import configure, inside
from tests.support.user import eventually, finish
from tests.support.work import commit, stages, subjects


def create(user, title, *flags):
    return user.ok("task", "create", title, *flags)["task"]["id"]


def states(user, *flags):
    return [(task["id"], task["state"]) for task in user.ok("task", "list", *flags)["tasks"]]


def test_priorities_dependencies_and_search(services):
    create(services, "Lay the base", "--body=With CONCRETE")
    create(services, "Build on it", "--needs=1", "--priority=1")
    create(services, "Paint", "--priority=2")
    assert states(services) == [("2", "blocked"), ("3", "ready"), ("1", "ready")]
    assert states(services, "--ready") == [("3", "ready"), ("1", "ready")]
    assert "needs 1 first" in services.fails("task", "claim", "2")["error"]["message"]
    cycle = services.fails("task", "update", "1", "--needs=2", status=2)
    assert "wait for itself" in cycle["error"]["message"]
    services.ok("task", "close", "#1", "--note=It has set")
    assert services.ok("task", "claim")["task"]["id"] == "2" and len(states(services, "--all")) == 3
    assert [task["id"] for task in services.ok("task", "search", "concrete set")["tasks"]] == ["1"]
    assert "operator: It has set" in services.cli("task", "show", "1").stdout
    assert services.ok("task", "update", "2", "--reopen")["task"]["state"] == "ready"
    assert services.ok("task", "list", cwd=services.make_repo("other"))["tasks"] == []
    for wrong in (
        ["x", "--priority=0"],
        ["a\nb"],
        ["x", "--needs=9"],
        ["x", "--pipeline=nope"],
        ["x", "--harness=nope"],
    ):
        assert json.loads(services.cli("task", "create", "--json", *wrong).stdout)["error"]["hint"]
    assert create(services, "Next") == "4"


def test_a_claim_is_atomic_and_lapses_with_its_worker(tiny):
    create(tiny, "Only one")
    claims = [tiny.start("task", "claim", "1", f"--manager=m{number}") for number in range(6)]
    assert sorted(finish(process).returncode for process in claims) == [0, 1, 1, 1, 1, 1]
    tiny.ok("task", "update", "1", "--reopen")
    for name in ("one", "two"):
        tiny.ok("spawn", f"--id={name}", "--worktree")
    assert inside(tiny, "one", "task", "claim")["task"]["claimedBy"] == "one"
    assert inside(tiny, "two", "task", "close", "1")["error"]["code"] == "not_yours"
    tiny.ok("hibernate", "one")
    assert states(tiny) == [("1", "claimed")]
    tiny.ok("stop", "one")
    assert states(tiny) == [("1", "ready")]


def test_a_worker_cannot_gain_rights_through_the_board(services):
    services.ok("spawn", "--id=reader", "--permission-profile=review-readonly")
    assert services.inside("reader", "task", "create", "x", "--role=builder")["error"]["code"] == "forbidden"
    assert services.inside("reader", "task", "create", "Write something")["task"]["state"] == "proposed"
    for words in (["update", "1", "--approve"], ["drain"]):
        assert services.inside("reader", "task", *words)["error"]["code"] == "forbidden"
    assert services.ok("task", "drain")["tasks"] == []
    assert services.ok("task", "update", "1", "--approve")["task"]["state"] == "ready"


def test_a_drain_follows_dependencies_and_leaves_a_failure_on_the_board(tiny):
    stages(tiny, implementer=commit("c"), archiver="ls a b c")
    create(tiny, "First", f"--body=shell {commit('a')}; echo done")
    create(tiny, "Second", f"--body=shell test -e a && {commit('b')}; echo done", "--needs=1")
    create(tiny, "Third", "--body=stage", "--pipeline=trivial", "--needs=2")
    create(tiny, "Broken", "--body=error -32000")
    create(tiny, "Never", "--needs=4")
    done = tiny.fails("task", "drain", "--role=implementer", "--mode=direct", "--workers=2")
    assert done["error"]["message"].endswith("3 done, 1 failed, 1 left")
    assert states(tiny) == [("4", "failed"), ("5", "blocked")]
    assert subjects(tiny)[:3] == ["Add c", "Add b", "Add a"]
    assert "as asked" in tiny.ok("task", "show", "4")["task"]["notes"][0]
    # The landed workspaces are read once more in a sandbox, after the drain has returned.
    eventually(lambda: tiny.units() == [])


def test_a_drain_keeps_to_its_number_and_stopping_it_gives_the_tasks_back(tiny):
    configure(tiny, maxWorkers=10)
    for number in range(3):
        create(tiny, f"Task {number}", "--body=hang")
    run = tiny.ok("task", "drain", "--role=implementer", "--detach")["run"]
    eventually(lambda: [w["state"] for w in tiny.ok("list")["workers"]] == ["working"] * 2)
    assert [state for _, state in states(tiny)] == ["claimed", "claimed", "ready"]
    assert tiny.ok("pipeline", "cancel", run["id"])["run"]["state"] == "cancelled"
    assert [state for _, state in states(tiny)] == ["ready"] * 3
    assert {worker["state"] for worker in tiny.ok("list")["workers"]} == {"stopped"}


@pytest.mark.full
def test_pr_submit_keeps_one_branch_for_a_task_and_records_it_there(tiny):
    hub = GitHub(tiny)
    create(tiny, "Submit me", f"--body=shell {commit('$AGENT_FLEET_WORKER')}; echo done")
    for _ in range(2):
        tiny.ok("task", "update", "1", "--reopen")
        [task] = json.loads(tiny.cli("task", "drain", "--role=implementer", "--mode=pr_submit", "--json").stdout)[
            "tasks"
        ]
        [pull] = hub.pulls
        assert (task["pullRequest"], pull["head"]["ref"], pull["title"]) == (
            pull["html_url"],
            "fleet/task-1",
            "Add $AGENT_FLEET_WORKER",
        )
