"""Landing again on an open pull request, forks, and merging."""

import pytest

from tests.support.github import GitHub
from tests.support.pull_requests import pushes
from tests.support.work import build, commit, git, project, run_in

BRANCH = "fleet/one"


def land(user, *flags):
    return user.ok("land", "one", "--mode=pr_review", *flags)["landing"]


def log(hub, branch=BRANCH):
    return hub.git("log", "--reverse", "--first-parent", "--format=%s", f"{hub.default_branch}..{branch}").splitlines()


def files(hub):
    return hub.git("ls-tree", "--name-only", BRANCH).split()[1:]


@pytest.mark.full
@pytest.mark.parametrize(
    ("strategy", "first", "later"),
    [
        ("squash", ["Add a"], ["Add c"]),
        ("rebase", ["Add a", "Add b"], ["Add c", "Add d"]),
        ("merge", ["Add a", "Add b"], ["Add c", "Add d"]),
    ],
)
def test_an_update_goes_on_top_of_a_reviewers_commit(tiny, strategy, first, later):
    hub = GitHub(tiny)
    project(tiny, integration={"strategy": strategy})
    build(tiny, "one", f"{commit('a')}; {commit('b')}")
    land(tiny)
    hub.push(BRANCH, "a", "better\n")
    run_in(tiny, "one", f"{commit('c')}; {commit('d')}")
    assert land(tiny)["commit"] == hub.tip(BRANCH)
    assert log(hub) == [*first, "Change a as a colleague", *later]
    assert hub.git("show", f"{BRANCH}:a") == "better" and files(hub) == ["a", "b", "c", "d"]


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["squash", "rebase"])
def test_uncommitted_amended_and_unchanged_work_never_rewrites_the_branch(tiny, strategy):
    hub = GitHub(tiny)
    project(tiny, integration={"strategy": strategy})
    build(tiny, "one", f"{commit('a')}; touch loose")
    land(tiny, "--summary=First")
    for change, expected in (
        ("true", ["a", "loose"]),
        (commit("b"), ["a", "b", "loose"]),
        ("git rm -q a; git commit -q --amend -m Amended", ["b", "loose"]),
        ("rm loose", ["b"]),
    ):
        run_in(tiny, "one", change)
        land(tiny)
        assert files(hub) == expected
    assert len(pushes(hub, BRANCH)) == 4 and set(pushes(hub, BRANCH)) <= set(hub.git("rev-list", BRANCH).split())


@pytest.mark.full
@pytest.mark.parametrize("first", ["git add a b; git commit -qm First", "true"])
def test_resolving_a_conflict_with_a_reviewer_does_not_bring_back_what_they_removed(tiny, first):
    hub, clone = GitHub(tiny), tiny.home / "reviewer"
    build(tiny, "one", f"echo 1 >a; echo 1 >b; {first}")
    land(tiny, "--summary=First")
    hub.push(BRANCH, "a", "theirs\n")
    tiny.git("clone", "-q", "--branch", BRANCH, hub.remote, clone)
    for words in (["rm", "-q", "b"], ["commit", "-qm", "Remove b"], ["push", "-q"]):
        tiny.git(*words, cwd=clone)
    run_in(tiny, "one", "echo ours >a; git add -A; git commit -qm Second")
    error = tiny.fails("land", "one", "--mode=pr_review", "--dry-run")["error"]
    commands = error["hint"].partition("commit, run `")[2].partition("`")[0]
    assert "CONFLICT" in run_in(tiny, "one", f"{commands}; echo both >a; git commit -qam Resolve")
    land(tiny)
    assert files(hub) == ["a"] and hub.git("show", f"{BRANCH}:a") == "both" and "Remove b" in log(hub)


@pytest.mark.full
def test_a_push_during_the_checks_is_kept(tiny):
    hub = GitHub(tiny)
    build(tiny, "one", commit("a"))
    land(tiny)
    run_in(tiny, "one", commit("b"))
    hub.requests.clear()
    # The second listing of the pull requests comes just before the push.
    is_due = lambda: [each.path.endswith("/pulls") for each in hub.requests].count(True) == 2  # noqa: E731
    hub.afterwards = lambda _: hub.push(BRANCH, "late", "x") and None if is_due() and "late" not in files(hub) else None
    land(tiny)
    assert log(hub) == ["Add a", "Change late as a colleague", "Add b"]


@pytest.mark.full
def test_after_a_merge_only_the_new_changes_are_proposed(tiny):
    hub = GitHub(tiny)
    build(tiny, "one", commit("a", "1"))
    land(tiny)
    hub.push(BRANCH, "suggestion", "x")
    hub.merge(1)
    assert land(tiny)["outcome"] == "nothing"
    run_in(tiny, "one", commit("a", "2", "Change a"))
    assert land(tiny)["pullRequest"]["number"] == 2 and log(hub) == ["Change a"] and files(hub) == ["a", "suggestion"]


@pytest.mark.full
def test_a_branch_that_release_0_1_0_pushed_is_added_to(tiny):
    hub = GitHub(tiny)
    build(tiny, "one", commit("a"))
    land(tiny)
    for ref in git(tiny, "for-each-ref", "--format=%(refname)", "refs/agent-fleet/pins").split():
        if "/proposed/" in ref or "/pushed/" in ref:
            tiny.git("update-ref", "-d", ref)
    run_in(tiny, "one", commit("b"))
    land(tiny)
    assert log(hub) == ["Add a", "Add b"]


@pytest.mark.full
@pytest.mark.parametrize("layout", ["upstream remote", "push URL"])
def test_a_forks_pull_request_goes_upstream_and_builds_on_its_target(tiny, layout):
    hub = GitHub(tiny)
    hub.fork()
    if layout == "push URL":
        tiny.git("config", "remote.origin.pushurl", git(tiny, "config", "remote.origin.url"))
        tiny.git("config", "remote.origin.url", git(tiny, "config", "remote.upstream.url"))
        tiny.git("remote", "remove", "upstream")
    target = hub.push(hub.default_branch, "newer", "x")
    build(tiny, "one", commit("a"))
    land(tiny)
    run_in(tiny, "one", commit("b"))
    assert land(tiny)["commit"] == hub.tip(BRANCH, "me/project") and not hub.tip(BRANCH)
    assert [pull["head"]["label"] for pull in hub.pulls] == [f"me:{BRANCH}"]
    assert hub.git("rev-parse", f"{BRANCH}~2", repository="me/project") == target
    tiny.ok("sync", "one")
    assert tiny.ok("sync", "one")["summary"].endswith(f"up to date with {hub.default_branch} and origin/{BRANCH}")


@pytest.mark.full
@pytest.mark.parametrize("state", ["clean", "has_hooks", "unstable"])
@pytest.mark.parametrize("error", [None, "Auto merge is not allowed for this repository"])
def test_a_pull_request_with_nothing_to_wait_for_is_merged_by_an_allowed_method(tiny, state, error):
    hub = GitHub(tiny)
    hub.merge_state, hub.auto_merge_error, hub.settings["allow_squash_merge"] = state, error, False
    if error:
        hub.rules = [{"type": "pull_request", "parameters": {"allowed_merge_methods": ["squash", "merge"]}}]
    build(tiny, "one", commit("a"))
    landed = tiny.ok("land", "one", "--mode=pr_auto_merge")["landing"]
    assert hub.merged == [landed["commit"]] and hub.pulls[0]["method"] == ("merge" if error else "rebase")
    assert landed["pullRequest"]["merged"] and "does not allow squash" in landed["warnings"][0]
