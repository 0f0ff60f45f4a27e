"""Landings after `undo`, `sync` and `checkout` have been used together."""

from pathlib import Path

import pytest

from tests.support.github import GitHub
from tests.support.signing import sign_with_ssh, signatures
from tests.support.work import build, commit, commit_as_user, git, run_in, subjects
from tests.workspaces.test_review import commit_in

pytestmark = pytest.mark.full


def land(user, *flags):
    return user.ok("land", "one", *flags)["landing"]


def files(user, revision="HEAD"):
    return git(user, "ls-tree", "--name-only", revision).split()


@pytest.mark.parametrize("strategy", ["squash", "rebase"])
def test_undoing_a_sync_takes_none_of_the_target_s_commits_back(tiny, strategy):
    flags = ["--mode=direct", f"--strategy={strategy}"]
    build(tiny, "one", commit("a"))
    commit_as_user(tiny, "teammate", "new\n")
    commit_as_user(tiny, "README.md", "edited\n")
    tiny.ok("sync", "one")
    run_in(tiny, "one", commit("b"))
    land(tiny, *flags)
    tiny.ok("undo", "one", "--turn=1")
    assert tiny.ok("diff", "one", "--name-only")["diff"].split() == ["b"]
    if strategy == "rebase":
        tiny.ok("sync", "one")
        land(tiny, *flags, "--summary=Remove b")
    else:
        assert "its landed changes to b, so" in str(land(tiny, *flags)["warnings"])
    assert files(tiny) == ["README.md", "a", "teammate"] and git(tiny, "show", "HEAD:README.md") == "edited"


def test_undoing_a_sync_after_a_landing_of_nothing_deletes_nothing(tiny):
    build(tiny, "one", commit("a"))
    land(tiny, "--mode=direct")
    commit_as_user(tiny, "teammate", "new\n")
    for verb in ("sync", "undo"):
        tiny.ok(verb, "one")
        assert land(tiny, "--mode=direct")["outcome"] == "nothing"
    assert files(tiny) == ["README.md", "a", "teammate"]


def test_undoing_the_resolution_of_a_landed_conflict_is_a_conflict_again(tiny):
    build(tiny, "one", commit("a", "worker"))
    commit_as_user(tiny, "a", "teammate\n")
    assert tiny.ok("sync", "one")["outcome"] == "sent_to_worker"
    tiny.ok("wait", "one")
    run_in(tiny, "one", f"git merge {git(tiny, 'rev-parse', 'HEAD')}; {commit('a', 'both')}")
    land(tiny, "--mode=direct")
    tiny.ok("undo", "one")
    assert tiny.fails("land", "one", "--mode=direct", "--dry-run")["error"]["code"] == "conflict"


def test_a_branch_loses_the_commits_that_were_undone(tiny):
    build(tiny, "one", commit("a"))
    run_in(tiny, "one", commit("bad"))
    land(tiny)
    tiny.ok("undo", "one")
    land(tiny)
    assert subjects(tiny, "fleet/one") == ["Add a", "Start"]
    run_in(tiny, "one", commit("c"))
    land(tiny)
    assert subjects(tiny, "fleet/one") == ["Add c", "Add a", "Start"]
    tiny.ok("undo", "one", "--turn=0")
    assert "fleet/one still has the work" in tiny.fails("land", "one", status=2)["error"]["message"]


@pytest.mark.parametrize("later", [[], ["Add b"]])
def test_a_signed_branch_with_a_person_s_commit_lands_each_commit_once(tiny, later):
    sign_with_ssh(tiny)
    build(tiny, "one", commit("a"))
    land(tiny)
    tiny.git("switch", "-q", "fleet/one")
    commit_as_user(tiny, "a", "mine\n")
    mine = git(tiny, "rev-parse", "HEAD")
    tiny.git("switch", "-q", "-")
    if later:
        run_in(tiny, "one", commit("b"))
    tiny.ok("sync", "one")
    assert land(tiny)["commit"] == land(tiny)["commit"]
    assert mine in git(tiny, "rev-list", "fleet/one") and subjects(tiny, "fleet/one").count("Add a") == 1
    land(tiny, "--mode=direct", "--strategy=rebase")
    assert subjects(tiny) == ["Change a by hand", *later, "Add a", "Start"]
    assert signatures(tiny, "HEAD") == "G" * (2 + len(later)) + "N"


@pytest.mark.parametrize("is_updated", [True, False])
def test_undone_work_does_not_land_by_way_of_a_checkout(tiny, is_updated):
    build(tiny, "one", f"{commit('a')}; echo x >u")
    folder = Path(tiny.ok("checkout", "one")["path"])
    commit_in(tiny, folder, "mine", "x")
    run_in(tiny, "one", "echo x >bad")
    tiny.ok("checkout", "one")
    tiny.ok("undo", "one")
    if is_updated:
        tiny.ok("checkout", "one")
    tiny.ok("sync", "one")
    flags = ["--mode=direct", "--strategy=rebase", "--summary=Finish"]
    if is_updated:
        assert "only into the log" in str(land(tiny, *flags)["warnings"])
        assert subjects(tiny) == ["Change mine in a worktree", "Add u", "Add a", "Start"]
    else:
        refusal = tiny.fails("land", "one", *flags, status=2)["error"]["message"]
        assert "changes to bad that have been taken back" in refusal
        land(tiny, "--mode=direct", "--summary=Finish")
    assert files(tiny) == ["README.md", "a", "mine", "u"] and not git(tiny, "log", "--", "bad")


def test_a_summary_that_a_commit_gets_is_not_called_unused(tiny):
    build(tiny, "one", commit("a"))
    run_in(tiny, "one", commit("b"))
    land(tiny, "--mode=direct", "--strategy=rebase")
    tiny.ok("undo", "one")
    landed = land(tiny, "--mode=direct", "--strategy=rebase", "--summary=Remove b again")
    assert subjects(tiny)[0] == "Remove b again" and "only into the log" not in str(landed["warnings"])


def test_a_landing_warns_of_a_person_s_commits_until_they_are_synced(tiny):
    build(tiny, "one", commit("a"))
    commit_in(tiny, Path(tiny.ok("checkout", "one")["path"]), "mine", "x")
    for flags in (["--dry-run"], ["--mode=direct"]):
        [warning] = land(tiny, *flags)["warnings"]
        assert "review/one has 1 commit" in warning and "agent_fleet sync one" in warning
    for _ in range(2):
        tiny.ok("sync", "one")
        assert "review/one" not in str(land(tiny, "--mode=direct")["warnings"])
    assert files(tiny) == ["README.md", "a", "mine"]


@pytest.mark.parametrize("strategy", ["squash", "rebase", "merge"])
def test_landed_work_is_taken_back_by_an_undo_that_goes_past_later_syncs(tiny, strategy):
    flags = ["--mode=direct", f"--strategy={strategy}"]
    build(tiny, "one", commit("a"))
    for name in "bc":
        run_in(tiny, "one", commit(name))
        land(tiny, *flags)
        commit_as_user(tiny, f"teammate-{name}", "new\n")
        tiny.ok("sync", "one")
    run_in(tiny, "one", commit("d"))
    land(tiny, *flags)
    tiny.ok("undo", "one", "--turn=1")
    assert tiny.ok("diff", "one", "--name-only")["diff"].split() == ["b", "c", "d"]
    land(tiny, *flags, "--summary=Take it back")
    assert files(tiny) == ["README.md", "a", "teammate-b", "teammate-c"]


@pytest.mark.parametrize("strategy", ["rebase", "merge"])
def test_a_kept_commit_lands_without_control_characters(tiny, strategy):
    flags = ["--mode=direct", f"--strategy={strategy}"]
    marked = r"""git commit -q --amend -m "$(printf 'Add \033[31mb\007')" --author "$(printf 'M\033[2Je <m@x>')" """
    build(tiny, "one", f"{commit('a')}; {commit('b')}; {marked}; {commit('c')}")
    warnings = land(tiny, *flags)["warnings"]
    assert not {"\x1b", "\x07"} & set(git(tiny, "log")) and "control characters" in str(warnings)
    run_in(tiny, "one", commit("d"))
    land(tiny, *flags)
    kept = git(tiny, "log", "--no-merges", "--topo-order", "--format=%s").splitlines()
    assert kept == ["Add d", "Add c", "Add b", "Add a", "Start"]


def test_a_checkpoint_survives_a_gc_of_the_user_s_repository(tiny):
    tiny.git("hash-object", "-w", tiny.write("dropped", "once staged by the user\n"))
    root = Path(build(tiny, "one", "echo once staged by the user >a")["path"])
    run_in(tiny, "one", "rm a")
    tiny.ok("undo", "one", "--list")
    tiny.git("gc", "-q", "--prune=now")
    tiny.ok("undo", "one")
    assert (root / "a").read_text() == "once staged by the user\n"


def test_a_landing_with_no_work_left_names_the_pull_request_that_still_has_it(tiny):
    hub = GitHub(tiny)
    build(tiny, "one", commit("a"))
    run_in(tiny, "one", commit("bad"))
    url = land(tiny, "--mode=pr_review")["pullRequest"]["url"]
    assert url in str(tiny.ok("undo", "one")["warnings"])
    assert files(tiny, land(tiny, "--mode=pr_review")["commit"]) == files(tiny, hub.tip("fleet/one"))
    assert files(tiny, hub.tip("fleet/one")) == ["README.md", "a"]
    tiny.ok("undo", "one", "--turn=0")
    for _ in range(2):
        assert "origin/fleet/one still has" in str(land(tiny, "--mode=pr_review")["warnings"])
    tiny.git("push", "-q", "origin", ":fleet/one")
    assert land(tiny, "--mode=pr_review")["warnings"] == []


def test_a_landing_proposes_to_take_back_undone_work_that_a_pull_request_has_merged(tiny):
    hub, main = GitHub(tiny), git(tiny, "branch", "--show-current")
    build(tiny, "one", commit("a"))
    run_in(tiny, "one", commit("bad"))
    land(tiny, "--mode=pr_review")
    tiny.git("update-ref", f"refs/heads/{main}", hub.tip("fleet/one"), cwd=hub.remote)
    tiny.ok("undo", "one")
    assert "taken back its landed changes to bad" in str(land(tiny, "--mode=pr_review")["warnings"])
    assert len(hub.pulls) == 2 and files(tiny, hub.tip("fleet/one")) == ["README.md", "a"]


def test_a_checkout_is_screened_like_a_landing(tiny):
    work = "mkdir .claude node_modules; echo $API_TOKEN >leak; touch .claude/settings.json .mcp.json node_modules/x"
    build(tiny, "one", work, "--env=API_TOKEN=a-long-and-secret-value-1234")
    error = tiny.fails("checkout", "one")["error"]
    assert "leak holds one of the worker's secrets" in error["message"]
    assert "agent_fleet checkout one --allow packages,secrets" in error["hint"]
    assert not git(tiny, "log", "--all", "--", "leak")
    warnings = str(tiny.ok("checkout", "one", "--allow=packages,secrets")["warnings"])
    assert "allowed by `secrets`" in warnings and ".claude/settings.json, .mcp.json" in warnings
