"""A project that commits its settings, in a checkout that does not have them."""

import pytest

from tests.support.projects import add_files, settings
from tests.support.work import build
from tests.workspaces.test_bare import make_bare


def commit_settings(user):
    settings(user, worktree=True, env=["MODE=test"], integration={"checks": "false"})
    add_files(user, {"api/main.py": ""})


def test_a_sparse_checkout_gets_them_from_its_last_commit_and_init_leaves_them(services):
    commit_settings(services)
    services.git("sparse-checkout", "set", "--cone", "api")
    services.ok("trust")
    assert services.ok("spawn", "--id=one")["worker"]["workspace"]
    assert services.status("one")["grants"]["variables"] == ["MODE"]
    assert "exists already" in services.fails("init", "--execute")["error"]["message"]
    assert not (services.repo / ".agent-fleet").exists()


def test_a_bare_repository_without_a_worktree_gets_them_too(services):
    commit_settings(services)
    make_bare(services, "plain", worktree=False)
    services.ok("trust")
    services.ok("spawn", "--id=one", "--worktree")
    assert services.status("one")["grants"]["variables"] == ["MODE"]


@pytest.mark.full
def test_a_landing_has_its_target_s_checks_whatever_branch_the_user_has_switched_to(tiny):
    commit_settings(tiny)
    build(tiny, "one", "echo x >new")
    tiny.git("switch", "-qc", "old", "HEAD~")
    assert tiny.fails("land", "one", "--mode=direct")["error"]["code"] == "check_failed"
    settings(tiny, setup="true")
    assert tiny.fails("land", "one", "--mode=direct")["error"]["code"] == "check_failed"
