"""Work lands by a squash, a rebase or a merge."""

import pytest

from tests.support import roles
from tests.support.github import GitHub
from tests.support.steps import inside
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects, use_git

SECRET = "sk-only-for-the-worker-91c4"
keeping_commits = pytest.mark.parametrize("strategy", ["rebase", "merge"])


def land(user, strategy, *flags):
    return user.ok("land", "one", "--mode=direct", f"--strategy={strategy}", *flags)["landing"]


def changes(user, revisions):
    """Each commit but the merges, oldest first, as its subject and the files that it changes."""
    log = git(user, "log", "--reverse", "--topo-order", "--no-merges", "--name-status", "--format=%x00%s:", revisions)
    return [" ".join(entry.split()) for entry in log.split("\0")[1:]]


def never_sent_back(user):
    roles.give(user, "once", reintegration={"auto_rebase_retry_limit": 0})
    return "--role=once"


@pytest.mark.full
@keeping_commits
@pytest.mark.parametrize("version", ["old", "new"])
def test_commits_land_once_each_with_what_was_left_uncommitted(tiny, strategy, version):
    use_git(tiny, version)
    by_ada = "echo x >b; git add b; git commit -qsm 'Add b' --author='Ada <ada@example.com>' --date='@86400 +0530'"
    build(tiny, "one", f"{commit('a')}; {by_ada}; echo x >loose")
    commit_as_user(tiny, "mine", "x")
    start = git(tiny, "rev-parse", "HEAD")
    land(tiny, strategy, "--check=test -e mine -a -e loose")
    first = ["Add a: A a", "Add b: A b", "Add loose: A loose"]
    assert changes(tiny, f"{start}..") == first
    assert git(tiny, "log", "--grep=^Add b", "--format=%an %ad %(trailers:keyonly)", "--date=raw").split() == [
        *("Ada", "86400", "+0530", "Signed-off-by")
    ]
    assert land(tiny, strategy)["outcome"] == "nothing"

    # What has landed is still uncommitted in the workspace, and the worker amends a commit that has landed.
    run_in(tiny, "one", f"echo y >b; git commit -qa --amend --no-edit; {commit('c')}; {commit('d')}")
    land(tiny, strategy)
    assert changes(tiny, f"{start}..") == [*first, "Add c: M b A c", "Add d: A d"]
    merges = git(tiny, "log", "--merges", "--format=%s").splitlines()
    assert [each.split('"')[1] for each in merges] == (["Add c", "Add a"] if strategy == "merge" else [])
    assert not git(tiny, "status", "-s") and not tiny.status("one")["workspace"]["unlanded"]


@pytest.mark.full
@keeping_commits
def test_commits_that_fit_keep_their_ids_and_land_again_after_a_revert(tiny, strategy):
    build(tiny, "one", f"{commit('a')}; {commit('b')}")
    head = run_in(tiny, "one", "git rev-parse HEAD").split()[0]
    land(tiny, strategy)
    assert git(tiny, "rev-parse", "HEAD^2" if strategy == "merge" else "HEAD") == head
    tiny.git("rm", "-q", "a", "b")
    tiny.git("commit", "-qm", "Revert")
    reverted = git(tiny, "rev-parse", "HEAD")
    assert "lands again" in land(tiny, strategy)["warnings"][0]
    run_in(tiny, "one", commit("c"))
    assert "b/a" not in tiny.ok("diff", "one")["diff"]
    land(tiny, strategy)
    assert changes(tiny, f"{reverted}..") == ["Add a: A a", "Add b: A b", "Add c: A c"]


@pytest.mark.full
@keeping_commits
def test_a_conflict_that_the_worker_resolves_by_a_merge(tiny, strategy):
    main = git(tiny, "branch", "--show-current")
    build(tiny, "one", f"{commit('a')}; {commit('README.md', 'theirs', 'Reword')}; {commit('b')}")
    commit_as_user(tiny, "README.md", "ours")
    start = git(tiny, "rev-parse", "HEAD")
    error = tiny.fails("land", "one", "--mode=direct", f"--strategy={strategy}", "--dry-run")["error"]
    assert f"git {strategy} origin/{main}" in error["hint"]
    run_in(tiny, "one", f"git merge origin/{main}; {commit('README.md', 'both', 'Merge')}; {commit('c')}")
    warnings = land(tiny, strategy)["warnings"]
    assert (tiny.repo / "README.md").read_text() == "both\n"
    if strategy == "merge":
        assert len(changes(tiny, f"{start}..")) == 4 and not warnings
    else:
        assert changes(tiny, f"{start}..") == ["Add a: A a", "Reword: M README.md A b", "Add c: A c"]
        assert "2 commits land as one" in warnings[0] and not git(tiny, "log", "--merges")


@pytest.mark.full
@keeping_commits
def test_commits_that_the_target_lacks_do_not_land_with_the_work(tiny, strategy):
    commit_as_user(tiny, "mistake", "x")
    build(tiny, "one", f"{commit('a')}; git commit -qm Empty --allow-empty; {commit('b')}")
    tiny.git("reset", "-q", "--hard", "HEAD~")
    land(tiny, strategy)
    assert changes(tiny, "HEAD")[1:] == ["Add a: A a", "Empty:", "Add b: A b"]


@pytest.mark.full
@keeping_commits
def test_what_an_earlier_commit_holds_stops_a_landing_that_keeps_it(tiny, strategy):
    def refusal():
        return tiny.fails("land", "one", "--mode=direct", f"--strategy={strategy}")["error"]

    def undone(name, making):
        adding = f"{making}; git add .; git commit -qm Do; git rm -rq {name}; git commit -qm Undo"
        assert run_in(tiny, "one", f"git reset -q --hard kept; {adding}") == "status 0\n"

    tiny.git("config", "filter.crypt.clean", "cat")
    commit_as_user(tiny, ".gitattributes", "private filter=crypt\n")
    build(tiny, "one", f"{commit('a')}; git tag kept", f"--env=DEPLOY={SECRET}", never_sent_back(tiny))
    undone(".agent-fleet", "mkdir .agent-fleet; touch .agent-fleet/x")
    assert "one of the worker's commits changes .agent-fleet/x" in refusal()["message"]
    undone("private", "echo plain >private")
    assert refusal()["code"] == "filtered"
    undone("key huge", "echo $DEPLOY >key; truncate -s 60M huge")
    error = refusal()
    assert "key (in an earlier commit) holds" in error["message"] and "huge (in an earlier commit)" in error["message"]
    assert error["hint"].endswith(f"--strategy={strategy} --allow large,secrets")

    # A squash leaves all of that behind, and a later landing does not bring it in after all.
    land(tiny, "squash")
    run_in(tiny, "one", commit("b"))
    land(tiny, strategy)
    assert changes(tiny, "HEAD")[2:] == ["Add a: A a", "Add b: A b"]


@pytest.mark.full
@keeping_commits
def test_a_pull_request_has_the_commits_and_is_merged_in_that_way(tiny, strategy):
    hub = GitHub(tiny)
    build(tiny, "one", f"{commit('a')}; {commit('b')}")
    project(tiny, integration={"strategy": strategy, "defaultIntent": "pr_auto_merge", "checks": "test -e mine"})
    commit_as_user(tiny, "mine", "x")
    tiny.git("push", "-q", "origin", "HEAD")
    landed = inside(tiny, "one", "complete")["landing"]
    assert landed["commit"] == hub.tip("fleet/one") and subjects(tiny, landed["commit"])[:2] == ["Add b", "Add a"]
    [pull] = hub.pulls
    assert (pull["title"], pull["body"], pull["auto_merge"]) == ("Add a", "- Add b", {"merge_method": strategy})
