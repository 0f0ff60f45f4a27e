import json
import re
import shlex

import pytest

from fleet.display import render_teams, render_work
from tests.support import roles
from tests.support.mcp import Session
from tests.support.work import build, commit, commit_as_user, subjects


def test_land_shows_its_steps_and_the_merge_that_it_suggests_works(tiny):
    build(tiny, "one", commit("a"))
    done = tiny.cli("land", "one")
    assert done.stderr.splitlines() == [
        "one: reading its work",
        "one: running any checks",
        "one: the work is ready, and goes to the branch fleet/one",
    ]
    tiny.git(*shlex.split(done.stdout.rpartition(": git ")[2]))
    assert subjects(tiny) == ["Add a", "Start"]


@pytest.mark.full
def test_land_reports_each_time_that_it_sends_a_conflict_back_and_its_hint_resolves_it(tiny):
    roles.give(tiny, "twice", reintegration={"mode": "direct", "autoRebaseRetryLimit": 2})
    build(tiny, "one", commit("README.md", "theirs"), "--role=twice")
    commit_as_user(tiny, "README.md", "ours")
    done = tiny.cli("land", "one", "--json")
    sent_back = [line for line in done.stderr.splitlines() if "sending the work back" in line]
    assert len(sent_back) == 2 and all("Merge conflict in README.md" in line for line in sent_back)
    hint = json.loads(done.stdout)["error"]["hint"]
    assert "agent_fleet ask one" in hint and "in the workspace" not in hint
    shell, merge, _ = re.findall("`(.*?)`", hint)
    tiny.cli(*shell.split()[1:], "-c", f"{merge}; {commit('README.md', 'both')}")
    assert tiny.ok("land", "one")["landing"]["outcome"] == "merged"
    assert (tiny.repo / "README.md").read_text() == "both\n"


def test_only_a_plain_branch_gets_the_advice_to_merge():
    landing = {"outcome": "fetched", "branch": "fleet/one", "warnings": ["Merge it by `git add --renormalize .`"]}
    assert "git merge" not in render_work.how_to_merge(landing)[0]
    assert render_work.how_to_merge({"outcome": "merged"}) == []


def test_task_list_says_why_a_task_failed_and_what_to_do():
    task = {"id": "1", "priority": 3, "state": "failed", "claimedBy": None, "needs": [], "title": "Fix it"}
    reason = {"code": "blocked", "message": "there is\nno key", "hint": "first this\nor that"}
    text = render_teams.RENDERERS["task list"]({"tasks": [task | {"reason": reason}, task | {"id": "2"}]})
    assert "Task 1 needs you: there is no key\n  first this\n  or that\n" in text
    assert text.endswith("Its notes say why: agent_fleet task show 2")


@pytest.mark.full
def test_a_tool_s_result_has_no_progress_among_its_warnings(tiny):
    build(tiny, "one", commit("a"))
    with Session(tiny, "mcp", "stdio", "--all", manager="operator") as session:
        result = session.call("reintegrate", id="one")
    assert result["landing"]["outcome"] == "fetched" and "warnings" not in result


@pytest.mark.full
def test_land_names_each_file_whose_uncommitted_changes_are_in_the_way(tiny):
    for name in ("staged", "unrelated"):
        commit_as_user(tiny, name, "old")
    build(tiny, "one", f"{commit('README.md')}; {commit('staged')}; {commit('new')}")
    for name in ("README.md", "staged", "unrelated"):
        tiny.write(f"project/{name}", "mine")
    tiny.git("add", "staged")
    error = tiny.fails("land", "one", "--mode=direct")["error"]
    assert error["message"].endswith(":\nthe landing would overwrite your uncommitted changes in: README.md, staged")
    tiny.git("stash")
    assert tiny.ok("land", "one", "--mode=direct")["landing"]["outcome"] == "merged"
