import json

import pytest

from fleet.config.keys import Integration
from fleet.errors import FleetError
from fleet.roles.model import Role
from fleet.workspaces import modes
from tests.support import roles
from tests.support.apis import Ours, Say, Shell
from tests.support.github import GitHub
from tests.support.steps import REPORT, inside
from tests.support.user import eventually, finish
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects


def land(user, *words):
    return user.ok("land", *words)["landing"]


def test_by_default_the_work_only_becomes_a_branch(tiny):
    build(tiny, "one", f"{commit('a')}; echo x >b")
    assert land(tiny, "one", "--dry-run")["outcome"] == "ready" and git(tiny, "branch", "--list", "fleet/*") == ""
    assert land(tiny, "one", "--mode=none")["outcome"] == "kept" and tiny.status("one")["workspace"]["unlanded"]
    assert land(tiny, "one")["outcome"] == "fetched" and not tiny.status("one")["workspace"]["unlanded"]
    assert subjects(tiny, "fleet/one") == ["Add b", "Add a", "Start"] and subjects(tiny) == ["Start"]
    run_in(tiny, "one", commit("b"))
    land(tiny, "one")
    assert subjects(tiny, "fleet/one") == ["Add b", "Add a", "Start"]
    tiny.git("branch", "-f", "fleet/one", git(tiny, "commit-tree", "fleet/one^{tree}", "-p", "fleet/one", "-m", "Mine"))
    run_in(tiny, "one", commit("c"))
    assert "commits that the workspace lacks" in tiny.fails("land", "one")["error"]["message"]


def test_direct_rebases_checks_the_result_and_lands_only_what_is_new(tiny):
    project(
        tiny, integration={"defaultIntent": "direct", "checks": "test -e a -a -e later -a -e made"}, setup="touch made"
    )
    tiny.write("project/.git/info/exclude", "made\n")
    build(tiny, "one", commit("a", "first"))
    commit_as_user(tiny, "later", "x")
    landed = land(tiny, "one")
    assert (landed["outcome"], landed["commit"]) == ("merged", git(tiny, "rev-parse", "HEAD"))
    assert landed["checks"][0]["exitCode"] == 0 and "checks passed, merged" in tiny.cli("list").stdout
    assert land(tiny, "one")["outcome"] == "nothing"
    run_in(tiny, "one", commit("a", "second", "Change a"))
    land(tiny, "one")
    assert subjects(tiny) == ["Change a", "Add a", "Change later by hand", "Start"]
    assert (tiny.repo / "a").read_text() == "second\n" and not git(tiny, "status", "-s")
    assert len(list(tiny.paths.workspaces.iterdir())) == 1


def test_local_changes_are_never_clobbered(tiny):
    build(tiny, "one", f"{commit('README.md')}; {commit('new')}; {commit('ignored')}")
    tiny.write("project/.git/info/exclude", "ignored\n")
    for name in ("README.md", "new", "ignored"):
        mine = tiny.write(f"project/{name}", "mine")
        assert tiny.fails("land", "one", "--mode=direct")["error"]["code"] == "local_changes"
        assert mine.read_text() == "mine" and subjects(tiny) == ["Start"]
        mine.unlink()
        tiny.git("checkout", "--", "README.md")
    target = git(tiny, "branch", "--show-current")
    tiny.git("switch", "-qc", "other")
    tiny.git("worktree", "add", "-q", elsewhere := tiny.home / "elsewhere", target)
    (elsewhere / "unrelated").write_text("mine")
    land(tiny, "one", "--mode=direct")
    assert (elsewhere / "new").exists() and git(tiny, "status", "-s", cwd=elsewhere) == "?? unrelated"
    tiny.git("branch", "plain")
    assert land(tiny, "one", "--mode=direct", "--target=plain")["commit"] == git(tiny, "rev-parse", "plain")


def test_a_conflict_goes_back_to_its_worker_even_if_that_has_ended(user, model):
    target = git(user, "branch", "--show-current")
    resolve = Shell(f"git merge origin/{target}; {commit('README.md', 'both')}")
    task = model.script(Shell(commit("README.md", "theirs")), Say("done"), resolve, Say("resolved"))
    user.ok("run", "--worktree", "--harness=claude", "--id=one", task)
    commit_as_user(user, "README.md", "ours")
    assert user.fails("land", "one", "--mode=direct", "--dry-run")["error"]["code"] == "conflict"
    assert land(user, "one", "--mode=direct")["outcome"] == "merged"
    assert "Merge conflict in README.md" in model.requests[-1].text and user.status("one")["state"] == "stopped"
    assert (user.repo / "README.md").read_text() == "both\n" and len(subjects(user)) == 3


@pytest.mark.full
def test_a_failed_check_goes_back_a_bounded_number_of_times(tiny):
    checks = {"test_command": f"echo it broke; touch {tiny.repo}/escaped; exit 4"}
    roles.give(
        tiny, "checked", reintegration={"mode": "direct", "autoRebaseRetryLimit": 1}, reintegration_checks=checks
    )
    build(tiny, "one", commit("a"), "--role=checked")
    failed = tiny.fails("land", "one")
    assert failed["error"]["code"] == "check_failed" and failed["landing"]["checks"][0]["exitCode"] == 4
    prompts = json.loads(tiny.ok("ask", "one", "recall")["reply"])["prompts"]
    assert len(prompts) == 2 and "exit status 4\nit broke" in prompts[1]
    assert subjects(tiny) == ["Start"] and not (tiny.repo / "escaped").exists()
    assert "checks failed, unlanded" in tiny.cli("list").stdout
    roles.give(tiny, "lenient", reintegration_checks={**checks, "abort_on_failure": False})
    build(tiny, "two", commit("b"), "--role=lenient")
    assert "`false` failed" in tiny.fails("land", "two", "--check=false", "--dry-run")["error"]["message"]
    assert "it broke" in land(tiny, "two", "--mode=direct")["warnings"][0]


def test_a_target_that_moves_during_the_checks_is_checked_again(tiny):
    gate = tiny.write("gate/log", "").parent
    project(
        tiny,
        write=[str(gate)],
        integration={"checks": f"ls >>{gate}/log; until [ -e {gate}/open ]; do sleep 0.05; done"},
    )
    build(tiny, "one", commit("a"))
    landing = tiny.start("land", "one", "--mode=direct")
    eventually((gate / "log").read_text)
    commit_as_user(tiny, "meanwhile", "x")
    assert tiny.fails("land", "one", "--mode=direct", "--timeout=0", status=124)
    (gate / "open").touch()
    assert finish(landing).returncode == 0 and subjects(tiny) == ["Add a", "Change meanwhile by hand", "Start"]
    assert (gate / "log").read_text().split().count("meanwhile") == 1


@pytest.mark.full
def test_complete_meets_the_role_s_completion_and_runs_its_hooks_in_order(tiny):
    log = tiny.write("shared/log", "")
    phases = ("before_complete", "before_reintegration", "on_merge_commit")
    hooks = {phase: [roles.hook(f"echo $AGENT_FLEET_HOOK >>{log}; test ! -e block")] for phase in phases}
    landing = {"mode": "direct,recorded", "push_tags": True, "auto_rebase_retry_limit": 2}
    roles.give(
        tiny, "finisher", hooks=hooks, reintegration=landing, completion={"files": ["a"], "command": "grep ok a"}
    )
    build(tiny, "one", "touch block", "--role=finisher", f"--write={log.parent}")

    def complete():
        return inside(tiny, "one", "complete", "--summary=It is done")

    assert "needs a written summary" in inside(tiny, "one", "complete")["error"]["message"]
    assert "a does not exist" in complete()["error"]["message"]
    run_in(tiny, "one", commit("a", "wrong"))
    assert "`grep ok a` exited with 1" in complete()["error"]["message"]
    run_in(tiny, "one", f"{commit('a', 'ok')}; git tag v2")
    blocked = complete()["error"]
    assert "before_complete hook failed" in blocked["message"] and blocked["hint"].startswith("try no more")
    run_in(tiny, "one", "rm block")
    assert complete()["landing"]["outcome"] == "merged" and subjects(tiny, "v2") == ["It is done", "Start"]
    assert log.read_text().split() == ["before_complete", *phases]
    assert "the work of one is on" in tiny.cli("inbox", "--all").stdout


@pytest.mark.full
def test_complete_is_a_tool_too(user, model):
    task = model.script(Shell(commit("a")), Ours("complete"), REPORT)
    assert "fetched" in user.ok("run", "--worktree", "--harness=claude", "--id=one", task)["reply"]
    assert subjects(user, "fleet/one")[0] == "Add a"
    assert "completed" in user.ok("run", "--harness=claude", model.script(Ours("complete"), REPORT))["reply"]


@pytest.mark.full
def test_a_dry_run_gate_and_what_no_work_may_change(tiny):
    roles.give(tiny, "gated", reintegration={"dry_run_gate": {"on_missing": "block"}, "auto_rebase_retry_limit": 0})
    build(tiny, "one", commit("a"), "--role=gated")
    assert tiny.fails("land", "one")["error"]["code"] == "needs_dry_run"
    tiny.fails("land", "one", "--dry-run", "--check=false")
    assert "has failed its dry run" in tiny.fails("land", "one")["error"]["message"]
    land(tiny, "one", "--dry-run")
    assert land(tiny, "one")["outcome"] == "fetched"
    run_in(tiny, "one", "mkdir .agent-fleet; touch .agent-fleet/x")
    assert tiny.fails("land", "one", "--mode=direct", "--dry-run")["error"]["code"] == "not_landable"
    roles.give(tiny, "misspelt", reintegration_checks={"test_comand": "make test"})
    assert "test_comand" in tiny.fails("spawn", "--worktree", "--role=misspelt")["error"]["message"]
    tiny.fails("role", "validate", "misspelt", "--strict")


@pytest.mark.parametrize(
    ("asked", "fields", "intent", "is_sandboxed", "chosen"),
    [
        (None, {}, None, False, "artifact_only"),
        (None, {}, "pr_review", True, "pr_review"),
        (None, {"reintegration": {"mode": "none"}}, "direct", False, "none"),
        ("direct", {}, None, False, "direct"),
        ("direct", {}, None, True, "forbidden"),
        ("direct", {"reintegration": {"allowedModes": ["direct"]}}, None, True, "direct"),
        ("direct", {"reintegration": {"allowed_modes": ["pr_review"]}}, None, False, "forbidden"),
        (None, {"reintegration": {"allowed_modes": ["pr_review"]}}, "direct", False, "forbidden"),
        ("direct", {"reintegration": {"allowed_modes": ["direct,recorded"]}}, None, False, "usage"),
        ("direct", {}, "direct,recorded", False, "usage"),
        (None, {"banned_modes": ["direct"]}, "direct", False, "forbidden"),
        ("driect", {}, None, False, "unknown_mode"),
    ],
)
def test_the_choice_of_mode(asked, fields, intent, is_sandboxed, chosen):
    try:
        found = modes.choose(asked, None, Role(**fields), Integration(defaultIntent=intent), is_sandboxed=is_sandboxed)
    except FleetError as error:
        found = error.code
    assert found == chosen


@pytest.mark.full
def test_pull_requests_go_through_gh_and_a_repeat_opens_no_second(tiny):
    hub, target = GitHub(tiny), git(tiny, "branch", "--show-current")
    build(tiny, "one", commit("a"))
    opened = land(tiny, "one", "--mode=pr_review")
    run_in(tiny, "one", commit("b"))
    again = land(tiny, "one", "--mode=pr_submit")
    [pull] = hub.pulls
    assert opened["pullRequest"]["url"] == again["pullRequest"]["url"] == pull["html_url"]
    assert (pull["title"], pull["base"]["ref"], pull["draft"], pull["auto_merge"]) == ("Add a", target, False, None)
    assert hub.tip("fleet/one") == again["commit"] != opened["commit"] and subjects(tiny) == ["Start"]

    project(tiny, integration={"backend": "pull_request"})
    hub.auto_merge_error = "Auto merge is not allowed for this repository"
    assert "allow auto-merge" in tiny.fails("land", "one", "--mode=direct")["error"]["hint"]
    hub.auto_merge_error = None
    land(tiny, "one", "--mode=direct")
    assert hub.pulls == [pull] and pull["auto_merge"] and subjects(tiny) == ["Start"]
    hub.merge_state = "clean"
    build(tiny, "two", commit("c"))
    assert [land(tiny, "two", "--mode=pr_auto_merge")["commit"]] == hub.merged

    theirs = git(tiny, "commit-tree", f"{target}^{{tree}}", "-p", target, "-m", "Theirs", cwd=hub.remote)
    tiny.git("update-ref", "refs/heads/fleet/one", theirs, cwd=hub.remote)
    assert "commits that agent-fleet did not push" in tiny.fails("land", "one", "--mode=pr_review")["error"]["message"]
    run_in(tiny, "two", commit("d"))
    tiny.env["GH_TOKEN"] = "wrong"
    assert "Bad credentials" in tiny.fails("land", "two", "--mode=pr_review")["error"]["message"]
