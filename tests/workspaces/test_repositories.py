"""Repositories and git settings that are not the plainest kind."""

import subprocess

import pytest

from tests.support.marks import only_in_full
from tests.support.user import TOOLS
from tests.support.work import build, commit, commit_as_user, git, run_in, subjects


def landed_files(user, worker_id="one"):
    user.ok("land", worker_id, "--mode=direct")
    return git(user, "show", "--format=", "--name-only").split()


@pytest.mark.parametrize("kind", ["--depth=1", *only_in_full("--filter=blob:none", "--filter=tree:0")])
def test_a_clone_that_lacks_objects_gives_a_whole_workspace(tiny, kind):
    tiny.write("project/outside/file", "far")
    tiny.git("add", ".")
    commit_as_user(tiny, "a", "x")
    tiny.git("config", "uploadpack.allowFilter", "true")
    tiny.git("clone", "-q", "--sparse", kind, tiny.repo.as_uri(), tiny.home / "thin")
    tiny.repo = tiny.home / "thin"
    build(tiny, "one", f"git sparse-checkout add outside && grep far outside/file && {commit('b')}")
    assert landed_files(tiny) == ["b"]


@pytest.mark.full
def test_sha256(tiny):
    tiny.env["GIT_DEFAULT_HASH"] = "sha256"
    tiny.repo = tiny.make_repo("long")
    build(tiny, "one", f"{commit('a')}; touch b")
    assert landed_files(tiny) == ["a", "b"] and len(git(tiny, "rev-parse", "HEAD")) == 64


@pytest.mark.parametrize("by", ["config", "attributes"])
@pytest.mark.full
def test_the_user_s_line_endings_change_no_file(tiny, by):
    if by == "config":
        tiny.git("config", "--global", "core.autocrlf", "true")
    else:
        tiny.write(".config/git/attributes", "* text eol=crlf\n")
    build(tiny, "one", "touch README.md; echo x >a")
    assert landed_files(tiny) == ["a"]


@pytest.mark.full
def test_lfs_files_stay_pointers_and_none_lands_without_its_filter(tiny):
    tiny.env["PATH"] += f":{TOOLS}/git-lfs/bin"
    tiny.git("lfs", "install")
    tiny.git("lfs", "track", "*.bin")
    tiny.git("add", ".gitattributes")
    commit_as_user(tiny, "old.bin", "large")
    assert "filter lfs is off" in tiny.cli("spawn", "--worktree", "--id=one").stderr
    assert "oid sha256" in run_in(tiny, "one", "touch old.bin; echo x >a; cat old.bin")
    assert landed_files(tiny) == ["a"] and (tiny.repo / "old.bin").read_text() == "large"

    run_in(tiny, "one", "echo '*.png filter=lfs' >>.gitattributes; echo new | tee new.bin new.png")
    error = tiny.fails("land", "one", "--mode=direct")["error"]
    assert error["code"] == "filtered" and "new.bin (lfs), new.png (lfs)" in error["message"]
    assert "--renormalize" in tiny.ok("land", "one")["landing"]["warnings"][0]
    for words in (["merge", "--squash", "fleet/one"], ["add", "--renormalize", "."], ["commit", "-m", "By hand"]):
        tiny.git(*words)
    assert git(tiny, "lfs", "ls-files", "-n").split() == ["new.bin", "new.png", "old.bin"]
    assert "OK" in git(tiny, "lfs", "fsck")


@pytest.mark.parametrize("where", ["here", *only_in_full("in another worktree")])
@pytest.mark.full
def test_a_branch_that_is_being_rebased_does_not_move(tiny, where):
    commit_as_user(tiny, "mine", "x")
    build(tiny, "one", commit("a"))
    target, folder = git(tiny, "branch", "--show-current"), tiny.repo
    if where != "here":
        tiny.git("switch", "-qc", "other")
        tiny.git("worktree", "add", "-q", folder := tiny.home / "elsewhere", target)
    with pytest.raises(subprocess.CalledProcessError):
        tiny.git("rebase", "--exec=false", "HEAD~", cwd=folder)
    assert "rebasing" in tiny.fails("land", "one", "--mode=direct")["error"]["message"]
    tiny.git("rebase", "--abort", cwd=folder)
    tiny.ok("land", "one", "--mode=direct")
    assert subjects(tiny, target)[0] == "Add a"
