"""A project that commits its settings, in a checkout that does not have them."""

import pytest

from tests.support.projects import add_files, settings
from tests.support.work import build
from tests.workspaces.test_bare import make_bare

NOT_APPLIED = "with their setup and checks, do not apply"


def commit_settings(user):
    settings(user, integration={"checks": "false"})
    add_files(user, {"api/main.py": ""})


def test_a_sparse_checkout_that_leaves_the_file_out_is_told_how_to_get_it(services):
    commit_settings(services)
    services.git("sparse-checkout", "set", "--cone", "api")
    [warning] = services.ok("spawn", "--worktree")["warnings"]
    assert NOT_APPLIED in warning and "git sparse-checkout add .agent-fleet" in warning
    services.git("sparse-checkout", "add", ".agent-fleet")
    assert services.ok("spawn", "--worktree")["warnings"] == []


def test_a_bare_repository_without_a_worktree_is_told(services):
    commit_settings(services)
    make_bare(services, "plain", worktree=False)
    [warning] = services.ok("spawn", "--worktree")["warnings"]
    assert NOT_APPLIED in warning


@pytest.mark.full
def test_a_landing_says_that_it_goes_without_the_checks(tiny):
    commit_settings(tiny)
    build(tiny, "one", "echo x >new")
    tiny.git("switch", "-q", "--detach", "HEAD~")
    assert NOT_APPLIED in tiny.cli("land", "one").stderr
