"""A worker that was spawned in a subfolder of a monorepo, and where the commands around it run."""

from pathlib import Path

import pytest

from tests.support import roles
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user


@pytest.fixture
def web(tiny):
    """The user, with a committed folder `apps/web`."""
    (tiny.repo / "apps/web").mkdir(parents=True)
    commit_as_user(tiny, "apps/web/app.js", "x")
    return tiny


@pytest.mark.parametrize("entry", ["apps/web", pytest.param(".", marks=pytest.mark.full)])
@pytest.mark.full
def test_stored_commands_run_at_the_top_and_the_flag_s_check_in_the_worker_s_folder(web, entry):
    log = web.write("shared/log", "")

    def note(name):
        return f'echo "{name} ./$(git rev-parse --show-prefix)" >>{log}'

    keys = {"setup": note("setup"), "teardown": note("teardown"), "integration": {"checks": note("project")}}
    configure(web, projects={str(web.repo / entry): {**keys, "write": [str(log.parent)]}})
    roles.give(web, "checked", reintegration_checks={"test_command": note("role")})
    build(web, "one", commit("a"), "--cwd=apps/web", "--role=checked", verb="run")
    web.ok("land", "one", f"--check={note('flag')}")
    web.ok("forget", "one", "--acknowledge")
    of_checks = ["setup ./", "role ./", "project ./", "flag ./apps/web/", "teardown ./"]
    assert log.read_text().splitlines() == ["setup ./", *of_checks, "teardown ./"]


@pytest.mark.full
def test_a_check_does_not_run_elsewhere_when_the_worker_s_folder_has_gone(web):
    build(web, "one", "git mv app.js ../..", "--cwd=apps/web")
    error = web.fails("land", "one", "--dry-run", "--check=true")["error"]
    assert "apps/web, which the work no longer has" in error["message"]


@pytest.mark.full
def test_a_workspace_that_is_made_again_has_the_copies_of_its_folder_s_entry(web):
    web.write("project/apps/web/.env", "A=1\n")
    configure(web, projects={str(web.repo / "apps/web"): {"copy": ["apps/web/.env"]}})
    workspace = build(web, "one", commit("a"), "--cwd=apps/web", verb="run")
    web.ok("land", "one")
    web.ok("cleanup", "--execute")
    eventually(lambda: not Path(workspace["path"]).exists())
    assert web.ok("run", "--id=one", "shell cat .env")["reply"] == "A=1\n"
