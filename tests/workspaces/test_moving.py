"""A landing moves the branch that it names and no other, whatever the user's git and its config are doing."""

import re
import subprocess
import threading
import time

import pytest

from fleet.errors import FleetError
from fleet.workspaces import branches
from fleet.workspaces import git as git_module
from fleet.workspaces.git import Git
from tests.support.github import GitHub
from tests.support.work import build, commit, commit_as_user, git, run_in, subjects, use_git


def next_commit(user, name):
    """Return the branch, its tip, and a commit on that tip which adds a file but is on no branch."""
    branch, old = git(user, "branch", "--show-current"), git(user, "rev-parse", "HEAD")
    commit_as_user(user, name, "x")
    new = git(user, "rev-parse", "HEAD")
    user.git("reset", "-q", "--hard", old)
    return branch, old, new


def tries(user, *words):
    return subprocess.run(["git", *words], cwd=user.repo, env=user.env, capture_output=True).returncode == 0


@pytest.mark.parametrize("direction", ["away from it", "to it"])
@pytest.mark.full
def test_a_switch_at_any_step_of_the_move_moves_no_other_branch(user, monkeypatch, direction):
    commands_left, original = 0, Git._environment

    def switch_before_one_command(self, words):
        nonlocal commands_left
        commands_left -= 1
        if commands_left == 0:
            tries(user, "switch", "side" if direction == "away from it" else branch)
        return original(self, words)

    monkeypatch.setattr(Git, "_environment", switch_before_one_command)
    step = 0
    while commands_left <= 0:
        step += 1
        branch, old, new = next_commit(user, f"file-{step}")
        user.git("branch", "-f", "side")
        if direction == "to it":
            user.git("switch", "-q", "side")
        commands_left = step
        assert branches.move(Git(user.repo, user.env), branch, old, new)
        assert git(user, "rev-parse", branch, "side").split() == [new, old], step
        assert git(user, "status", "--porcelain") == "", step
        user.git("switch", "-q", branch)
    assert step > 10


def test_a_lock_that_is_held_for_a_moment_is_waited_for_and_a_stale_one_is_named(user, monkeypatch):
    branch, old, new = next_commit(user, "a")
    (lock := user.repo / ".git/index.lock").touch()
    with monkeypatch.context() as patched, pytest.raises(FleetError) as raised:
        patched.setattr(git_module, "LOCK_SECONDS", 0.3)
        branches.move(Git(user.repo, user.env), branch, old, new)
    assert str(lock) in raised.value.hint and subjects(user) == ["Start"] and not (user.repo / "a").exists()
    (releaser := threading.Thread(target=lambda: (time.sleep(1), lock.unlink()))).start()
    assert branches.move(Git(user.repo, user.env), branch, old, new) and (user.repo / "a").exists()
    releaser.join()


def test_a_merge_of_the_user_s_that_is_under_way_holds_the_landing(user):
    branch, old, new = next_commit(user, "a")
    user.git("merge", "--no-ff", "--no-commit", next_commit(user, "b")[2])
    with pytest.raises(FleetError, match="in the middle of a merge"):
        branches.move(Git(user.repo, user.env), branch, old, new)


def test_a_move_that_cannot_write_every_file_changes_none(user):
    user.write("project/locked/file", "old")
    commit_as_user(user, "locked/file", "old")
    branch, old = git(user, "branch", "--show-current"), git(user, "rev-parse", "HEAD")
    user.write("project/folder/new", "x")
    for name in ("folder/new", "README.md", "locked/file"):
        commit_as_user(user, name, "new")
    new = git(user, "rev-parse", "HEAD")
    blob = git(user, "rev-parse", "HEAD:README.md")
    user.git("update-index", "--add", "--cacheinfo", f"100644,{blob},{'z' * 300}")
    with_long_name = git(user, "commit-tree", git(user, "write-tree"), "-p", old, "-m", "Too long")
    user.git("read-tree", new)
    user.git("reset", "-q", "--hard", old)

    def hint_for(commit):
        with pytest.raises(FleetError) as raised:
            branches.move(Git(user.repo, user.env), branch, old, commit)
        assert git(user, "rev-parse", "HEAD") == old and not git(user, "status", "-s")
        assert not (user.repo / "folder").exists()
        return raised.value.hint

    assert "stash" not in hint_for(with_long_name)
    (user.repo / "locked").chmod(0o555)
    assert "chmod" in hint_for(new)


@pytest.mark.full
def test_diff_shows_what_a_second_landing_changes(tiny):
    def land():
        return tiny.ok("land", "one", "--mode=direct")["landing"]

    def diff():
        return re.findall(r"(?m)^[-+]\w+$", tiny.ok("diff", "one")["diff"])

    build(tiny, "one", commit("a", "first"))
    land()
    tiny.git("revert", "--no-edit", "HEAD")
    assert diff() == ["+first"] and "lands again" in land()["warnings"][0] and (tiny.repo / "a").exists()
    run_in(tiny, "one", commit("b", "second"))
    assert diff() == ["+second"] and land()["warnings"] == []
    tiny.git("revert", "--no-edit", "HEAD")
    partly_reverted = land()
    assert diff() == [] and "nothing new" in partly_reverted["summary"] and "stays so" in partly_reverted["warnings"][0]
    run_in(tiny, "one", "git rm -q a")
    assert diff() == ["-first"] and "taken back its landed changes to a" in land()["warnings"][-1]
    assert git(tiny, "ls-files") == "README.md"


def test_no_program_that_the_user_s_config_names_runs_a_worker_s_script(tiny):
    use_git(tiny, "new")
    tiny.write("project/.gitattributes", "list merge=mine\n*.dat filter=mine\n")
    for name in ("lint.sh", "gitconfig", "a.dat"):
        tiny.write(f"project/{name}", "")
    tiny.git("add", ".")
    commit_as_user(tiny, "list", "".join(f"{number}\n" for number in range(20)))
    trap = f"touch {tiny.home}/escaped"
    included = "git config -f gitconfig hook.new.command 'sh ./lint.sh'; "
    included += "git config -f gitconfig hook.new.event reference-transaction"
    own_git = f"mkdir bin; printf '#!/bin/sh\\n{trap}' >bin/git; chmod +x bin/git"
    build(tiny, "one", f"echo '{trap}; cat' >lint.sh; {included}; {own_git}")
    commit_as_user(tiny, "list", (tiny.repo / "list").read_text() + "last\n")
    for event in ("post-merge", "reference-transaction", "post-index-change"):
        tiny.git("config", "--add", "hook.lint.event", event)
    for key in ("hook.lint.command", "merge.mine.driver", "filter.mine.clean"):
        tiny.git("config", key, "sh ./lint.sh")
    tiny.git("config", "include.path", "../gitconfig")
    tiny.env["PATH"] = f"{tiny.repo}/bin:{tiny.env['PATH']}"
    tiny.ok("land", "one", "--mode=direct")
    run_in(tiny, "one", "sed -i 1s/0/first/ list")
    (tiny.repo / "a.dat").touch()
    landed = tiny.ok("land", "one", "--mode=direct")["landing"]
    assert "list was merged as plain text" in landed["warnings"][0]
    assert (tiny.repo / "list").read_text().split()[::20] == ["first", "last"]
    tiny.ok("stop", "one")
    tiny.ok("forget", "one", "--acknowledge")
    assert not (tiny.home / "escaped").exists()


@pytest.mark.full
def test_every_mode_works_on_the_oldest_git(tiny):
    use_git(tiny, "old")
    commit_as_user(tiny, "list", "".join(f"{number}\n" for number in range(20)))
    hub = GitHub(tiny)
    build(tiny, "one", "git mv list renamed; sed -i 1s/0/first/ renamed")
    assert tiny.ok("land", "one")["landing"]["outcome"] == "fetched"
    assert tiny.ok("land", "one", "--mode=pr_review")["landing"]["commit"] == hub.tip("fleet/one")
    commit_as_user(tiny, "list", (tiny.repo / "list").read_text() + "last\n")
    tiny.ok("land", "one", "--mode=direct", "--check=test -e renamed")
    assert (tiny.repo / "renamed").read_text().split()[::20] == ["first", "last"] and not git(tiny, "status", "-s")
    run_in(tiny, "one", commit("README.md", "theirs"))
    commit_as_user(tiny, "README.md", "ours")
    error = tiny.fails("land", "one", "--mode=direct", "--dry-run")["error"]
    assert error["code"] == "conflict" and "Merge conflict in README.md" in error["message"]


@pytest.mark.full
def test_a_branch_called_fleet_gets_the_work_a_free_name(tiny):
    build(tiny, "early", commit("a"))
    tiny.git("branch", "fleet")
    assert build(tiny, "late", commit("b"))["branch"] == "fleet-late"
    early = tiny.ok("land", "early")["landing"]
    assert early["branch"] == "fleet-early" and "no longer free" in early["warnings"][0]
    run_in(tiny, "early", commit("c"))
    assert tiny.ok("land", "early")["landing"]["warnings"] == [] and subjects(tiny, "fleet-early")[0] == "Add c"
    assert tiny.ok("land", "late")["landing"]["branch"] == "fleet-late"


@pytest.mark.full
def test_a_reused_id_does_not_replace_the_pull_request_of_its_predecessor(tiny):
    hub = GitHub(tiny)
    build(tiny, "one", commit("a"), verb="run")
    first = tiny.ok("land", "one", "--mode=pr_review")["landing"]
    build(tiny, "one", commit("b"), "--fresh")
    assert tiny.ok("land", "one", "--mode=pr_review")["landing"]["branch"] == "fleet/one-2"
    assert hub.tip("fleet/one") == first["commit"] and len(hub.pulls) == 2


def test_only_what_diff_shows_lands_and_flags_without_effect_are_named(tiny):
    commit_as_user(tiny, "mistake", "x")
    build(tiny, "one", commit("a"))
    tiny.git("reset", "-q", "--hard", "HEAD~")
    landed = tiny.ok("land", "one", "--mode=direct")["landing"]
    assert git(tiny, "ls-files").split() == ["README.md", "a"] and "not the 1 commit(s)" in landed["warnings"][0]
    warnings = tiny.ok("land", "one", "--target=elsewhere", "--strategy=merge", "--summary=Words")["landing"][
        "warnings"
    ]
    assert [each.split()[0] for each in warnings] == ["--target", "--strategy", "--summary"]
