"""The project's file, for a command at the top of a bare repository and for a worker that resumes without a sandbox."""

import pytest

from tests.support.projects import SETTINGS, add_files, settings
from tests.support.work import build
from tests.workspaces.test_bare import make_bare


def test_at_the_top_of_a_bare_repository_the_default_branch_s_worktree_has_the_file(services):
    settings(services, setup="true")
    add_files(services, {"uv.lock": ""})
    file = str(make_bare(services, ".bare") / SETTINGS)
    assert services.ok("spawn", "--worktree")["warnings"] == []
    assert services.ok("init")["path"] == services.ok("trust")["path"] == file


@pytest.mark.full
def test_doctor_runs_the_checks_from_the_top_of_a_bare_repository(tiny):
    settings(tiny, integration={"checks": "false"})
    add_files(tiny, {})
    make_bare(tiny, ".bare")
    assert "check `false`" in tiny.fails("doctor", "--project")["error"]["message"]


@pytest.mark.full
def test_an_untrusted_setup_does_not_run_when_its_worker_resumes_without_a_sandbox(tiny):
    outside = tiny.write("outside/file", "").with_name("ran")
    settings(tiny, setup=f"touch {outside} || true")
    build(tiny, "one", "rm .git/agent-fleet-setup-done", verb="run")
    tiny.ok("spawn", "--id=one", "--permission-profile=trusted")
    assert not outside.exists()
