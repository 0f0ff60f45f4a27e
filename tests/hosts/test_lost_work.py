"""No command deletes work that only a host has, or reports a success after that work was lost."""

import json

import pytest

from tests.hosts.test_workspace_outages import until_unreachable
from tests.hosts.test_workspaces import files, names
from tests.hosts.workspace_fleet import Fleet
from tests.support.hosts.adding import add_to_fleet
from tests.support.steps import configure
from tests.support.user import eventually, finish
from tests.support.work import commit, run_in

pytestmark = pytest.mark.full


def test_a_landing_fails_if_the_work_that_it_waits_for_is_lost(machines):
    fleet = Fleet(machines)
    home = fleet.home
    fleet.build("one", commit("a"))
    assert names(home, "one") == ["a"]
    run_in(home, "one", "echo y >b; git checkout -q --orphan unreadable")
    eventually(lambda: fleet.record("one").problem)
    fleet.host1.cut()
    until_unreachable(home, "one")
    landing = home.start("land", "one", "--mode=direct", "--json")
    eventually(lambda: "host1 is unreachable" in str(home.ok("inbox")["messages"]))
    home.ok("stop", "one", "--force")
    assert "nothing was landed" in json.loads(finish(landing).stdout)["error"]["message"]
    assert files(home) == ["README.md"]
    assert "were lost with its host" in home.cli("land", "one", "--mode=direct").stderr
    assert files(home) == ["README.md", "a"]


def test_a_drain_a_move_and_a_removal_keep_what_only_a_host_has(home, host1, host2):
    add_to_fleet(home, host1, host2)
    configure(home, hosts={"maxSavedMegabytes": 0.1})
    home.ok("host", "drain", "host2")
    for worker in ("api", "large"):
        home.ok("spawn", "--id", worker, "--host=auto")
    run_in(home, "api", "echo s >README.md; git stash -q")
    large_file = run_in(home, "large", 'cd "$AGENT_FLEET_ARTIFACTS"; head -c 200000 /dev/zero >large; pwd').split()[0]
    large_file = host1.path(f"{large_file}/large")
    home.ok("wait", "api", "large")
    home.ok("stop", "large")
    home.ok("host", "resume", "host2")
    staying = {each["worker"]: each["reason"] for each in home.fails("host", "drain", "host1")["staying"]}
    assert staying["api"] == "a move would lose a stash"
    home.ok("host", "resume", "host1")
    run_in(home, "api", "git stash drop -q")
    home.ok("wait", "api")
    assert home.fails("host", "drain", "host1")["moved"] == ["api"]
    assert "large" in home.fails("host", "remove", "host1")["error"]["message"]

    home.ok("spawn", "--id=large", "--host=host2")
    folder = run_in(home, "large", "pwd").split()[0]
    assert large_file.exists() and "stays in its folder on host1" in str(home.status("large")["warnings"])
    home.ok("wait", "large")
    home.ok("stop", "large")
    host2.write(f"{folder}/by-hand", "text")
    assert home.fails("host", "remove", "host2")["error"]["code"] == "unlanded_work"

    for name in ("host1", "host2"):
        home.ok("host", "remove", name, "--force")
    home.ok("send", "api", "hello")
    eventually(lambda: "no longer has a host" in str(home.ok("inbox", "--all")["messages"]))
