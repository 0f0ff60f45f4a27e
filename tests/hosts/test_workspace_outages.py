"""An unreachable host never makes a workspace look empty or deletable, and a job waits for the host."""

import json

import pytest

from tests.hosts.test_workspaces import files, names
from tests.hosts.workspace_fleet import Fleet
from tests.support.steps import configure
from tests.support.user import eventually, finish
from tests.support.work import build, commit, commit_as_user, run_in

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def shared_fleet(module_machines):
    return Fleet(module_machines)


@pytest.fixture
def fleet(shared_fleet):
    with shared_fleet.for_one_test():
        yield shared_fleet


def until_unreachable(home, worker_id):
    eventually(lambda: "unreachable" in str(home.ok("diff", worker_id)["warnings"]))


def until_reachable(home, worker_id):
    eventually(lambda: "unreachable" not in str(home.ok("diff", worker_id)["warnings"]))


def test_while_a_host_is_unreachable_its_work_is_shown_and_kept_and_a_landing_waits(fleet):
    home = fleet.home
    fleet.build("one", commit("a"))
    fleet.build("empty", "true")
    home.ok("stop", "one", "empty")
    assert names(home, "one") == ["a"]
    (fleet.folder(fleet.host1, fleet.record("one")) / "only-there").touch()
    fleet.host1.cut()

    shown = home.ok("diff", "one", "--name-only")
    assert shown["diff"].split() == ["a"] and "last checkpoint, after turn 1" in shown["warnings"][0]
    assert names(home, "one", "--turn=1") == ["a"] and len(home.ok("undo", "one", "--list")["checkpoints"]) == 2
    for command in ("undo", "sync", "checkout", "fork"):
        assert home.fails(command, "one")["error"]["code"] == "host_unreachable"
    assert "unreachable" in home.fails("forget", "empty", "--acknowledge")["error"]["message"]
    configure(home, stoppedWorkerRetentionDays=1e-9)
    home.ok("cleanup", "--execute")
    home.cli("prune", "--acknowledge")
    assert fleet.record("empty").host == "host1" and fleet.record("one").problem is None

    landing = home.start("land", "one", "--mode=direct", "--json")
    fleet.build("other", commit("b"), host="host2")
    home.ok("land", "other", "--mode=direct")
    eventually(lambda: "host1 is unreachable" in str(home.ok("inbox")["messages"]))
    fleet.host1.heal()
    assert finish(landing).returncode == 0 and files(home) == ["README.md", "a", "b", "only-there"]


def test_a_turn_that_ends_during_an_outage_is_saved_when_the_host_is_back(fleet):
    home = fleet.home
    fleet.build("one", commit("a"))
    folder = fleet.folder(fleet.host1, fleet.record("one"))
    home.ok("send", "one", "shell touch begun; until [ -e go ]; do sleep 0.05; done")
    eventually((folder / "begun").exists)
    fleet.host1.cut()
    (folder / "go").touch()
    until_unreachable(home, "one")
    fleet.host1.heal()
    eventually(lambda: fleet.record("one").saved_turns == 2)
    assert names(home, "one", "--turn=2") == ["begun", "go"]


def test_checks_that_lose_their_host_run_again_and_do_not_fail(fleet):
    home = fleet.home
    configure(home, hosts={"checks": "auto"})
    build(home, "one", commit("a"))
    check = 'case $PWD in /home/fleet/*) touch begun; sleep 600;; *) echo "$PWD";; esac'
    landing = home.start("land", "one", "--mode=direct", f"--check={check}", "--json")
    state = fleet.host1.path(str(fleet.layout(fleet.host1).state))
    eventually(lambda: list(state.glob("workspaces/*/*/begun")))
    fleet.host1.cut()
    [ran] = json.loads(finish(landing).stdout)["landing"]["checks"]
    assert ran["output"].startswith("/home/other/") and "a" in files(home)
    fleet.host1.heal()
    eventually(lambda: not list(state.glob("workspaces/*")) and not fleet.host1.units())


def test_a_workspace_that_no_host_has_can_be_used_and_its_stale_copy_is_deleted(fleet):
    home = fleet.home
    fleet.build("one", commit("a"))
    run_in(home, "one", "echo y >b")
    assert names(home, "one") == ["a", "b"]
    stale = fleet.folder(fleet.host1, fleet.record("one"))
    (stale / "stale").touch()
    fleet.host1.cut()
    until_unreachable(home, "one")
    home.ok("stop", "one", "--force")

    shown = home.ok("diff", "one", "--name-only")
    assert shown["diff"].split() == ["a", "b"] and "no host has the workspace" in shown["warnings"][0]
    assert home.fails("forget", "one", "--acknowledge")["error"]["code"] == "unlanded_work"
    home.ok("undo", "one")
    commit_as_user(home, "teammate", "new\n")
    assert home.ok("sync", "one")["outcome"] == "synced"
    home.ok("land", "one", "--mode=direct")
    assert files(home) == ["README.md", "a", "teammate"]

    fleet.host1.heal()
    eventually(lambda: not stale.exists())
    home.ok("spawn", "--id=one", "--host=host1")
    assert run_in(home, "one", "ls; git status -s").split()[:-2] == ["README.md", "a", "teammate"]


def test_a_queued_worker_has_an_empty_diff_and_can_be_forgotten(fleet):
    home = fleet.home
    fleet.build("probe", "true", host="host2")
    fleet.host2.cut()
    until_unreachable(home, "probe")
    assert home.ok("spawn", "--id=one", "--host=host2", "hello")["worker"]["state"] == "queued"
    assert not home.ok("diff", "one")["diff"] and fleet.record("one").host is None
    home.ok("stop", "one")
    home.ok("forget", "one", "--acknowledge")
    fleet.host2.heal()
    until_reachable(home, "probe")


def test_a_waiting_landing_takes_the_saved_work_once_the_host_is_given_up(fleet):
    home = fleet.home
    fleet.build("one", commit("a"))
    assert names(home, "one") == ["a"]
    fleet.host1.cut()
    until_unreachable(home, "one")
    landing = home.start("land", "one", "--mode=direct", "--json")
    eventually(lambda: "host1 is unreachable" in str(home.ok("inbox")["messages"]))
    home.ok("stop", "one", "--force")
    assert finish(landing).returncode == 0 and files(home) == ["README.md", "a"]


def test_a_host_s_files_are_not_taken_for_stale_when_the_database_is_lost(fleet):
    home = fleet.home
    fleet.build("one", f"{commit('a')}; echo s >a; git stash -q")
    assert names(home, "one") == ["a"]
    daemon = home.daemon()
    daemon.suspend()
    for file in home.paths.state.glob("state.db*"):
        file.unlink()
    daemon.kill()
    eventually(lambda: "a stash" in str(home.ok("diff", "one")["warnings"]))
    assert "stash@{0}" in run_in(home, "one", "git stash list")
