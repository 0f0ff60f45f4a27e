"""Workspaces of a bare repository, with its worktrees beside it or without any."""

from pathlib import Path

import pytest

from tests.support.work import build, commit, git, project, run_in, subjects, use_git


def make_bare(user, layout, *, worktree=True):
    """Make the user's repository bare, stand at its top, and return the folder that has `main` checked out."""
    user.git("branch", "-M", "main")
    top = user.home / ("shop.git" if layout == "plain" else "shop")
    user.git("clone", "-q", "--bare", user.repo, top if layout == "plain" else top / layout)
    if layout == ".bare":
        (top / ".git").write_text("gitdir: ./.bare\n")
    user.repo = top
    if worktree:
        user.git("worktree", "add", "-q", "main", "main")
    return top / "main"


@pytest.mark.full
@pytest.mark.parametrize("version", ["old", "new"])
@pytest.mark.parametrize("worktree", [True, False])
@pytest.mark.parametrize("layout", [".bare", ".git", "plain"])
def test_work_from_the_top_lands_and_leaves_nothing_behind(tiny, layout, worktree, version):
    use_git(tiny, version)
    main = make_bare(tiny, layout, worktree=worktree)
    if worktree:
        (main / ".env").write_text("A=1\n")
        project(tiny, copy=[".env"])
    build(tiny, "one", f"{'test -s .env' if worktree else 'true'} && {commit('a')}", verb="run")
    assert "+x" in tiny.ok("diff", "one")["diff"]
    tiny.ok("land", "one", "--mode=direct", "--check=test -s a")
    assert subjects(tiny, "main") == ["Add a", "Start"] and not (tiny.repo / "a").exists()
    if worktree:
        assert git(tiny, "status", "-s", cwd=main) == "?? .env" and (main / "a").exists()
    assert tiny.ok("run", "--id=one", "shell cat a")["reply"] == "x\n"
    assert not tiny.ok("forget", "one", "--acknowledge").get("warnings")
    assert not list(tiny.paths.workspaces.iterdir()) and not git(tiny, "for-each-ref", "refs/agent-fleet")


@pytest.mark.parametrize("layout", [".bare", ".git", "plain"])
def test_the_workspace_comes_from_the_worktree_that_has_its_branch(services, layout):
    main = make_bare(services, layout)
    services.git("worktree", "add", "-q", "-b", "topic", "topic")
    for folder in (main, services.repo / "topic"):
        (folder / ".env").write_text(folder.name)
    (main / "README.md").write_text("Changed.\n")
    project(services, copy=[".env"])
    on_main, on_topic = services.ok("spawn", "--worktree"), services.ok("spawn", "--base=topic")
    assert on_main["warnings"] == [
        f"the workspace starts from your last commit, without the uncommitted changes in {main}"
    ]
    assert [Path(each["worker"]["cwd"], ".env").read_text() for each in (on_main, on_topic)] == ["main", "topic"]


def test_a_head_without_a_branch_is_refused_with_the_fix(services):
    make_bare(services, "plain", worktree=False)
    services.git("symbolic-ref", "HEAD", "refs/heads/master")
    assert "--base main" in services.fails("spawn", "--worktree")["error"]["hint"]
    services.git("config", "--global", "safe.bareRepository", "explicit")
    made = services.ok("spawn", "--base=main", cwd=services.repo / "refs")["worker"]
    assert made["workspace"]["target"] == "main" and Path(made["cwd"]).name == "shop"


def test_a_top_that_git_does_not_know_as_a_repository_is_refused_with_the_fix(services):
    make_bare(services, ".bare")
    (services.repo / ".git").unlink()
    assert "gitdir: ./.bare" in services.fails("spawn", "--worktree")["error"]["hint"]


@pytest.mark.full
@pytest.mark.parametrize("layout", [".bare", "plain"])
def test_a_worker_at_the_top_cannot_redirect_the_user_s_git(tiny, layout):
    make_bare(tiny, layout)
    tiny.ok("spawn", "--id=one")
    assert run_in(tiny, "one", "touch main/a; git -C main status -s") == "?? a\nstatus 0\n"
    metadata = ".bare" if layout == ".bare" else "."
    for path in ("main/.git", f"{metadata}/config", f"{metadata}/hooks/post-merge"):
        assert "Read-only" in run_in(tiny, "one", f"echo >>{path}")
