"""Installed outside the checkout, it runs the main job."""

import shutil

import pytest

from tests.support import install
from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.work import run_in


def test_a_worker_s_guards_and_commands_outlive_the_installation_that_started_it(tiny):
    install.install(tiny, install.wheel(tiny))
    before = tiny.ok("spawn", "--id=one")["worker"]["runId"]
    install.install(tiny, install.wheel(tiny, "newer", "99.0.0"))
    assert run_in(tiny, "one", "git log --format=%s && agent_fleet intercom list") == "Start\nmanager\nstatus 0\n"
    assert tiny.status("one")["runId"] == before


@pytest.mark.parametrize("source", ["wheel", *only_in_full("git")])
def test_an_installed_copy_runs_a_task(user, model, source):
    if source == "wheel":
        requirement = install.wheel(user)
    else:
        requirement = f"git+file://{(copy := install.copy_of_source(user))}"
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            user.git(*arguments, cwd=copy)
    venv = install.install(user, requirement)
    shutil.rmtree(user.home / "source")

    user.program = [venv / "bin" / ("agent_fleet" if source == "wheel" else "agent-fleet")]
    done = user.cli("run", model.script(Shell("touch done"), Say("installed and working")), "--check=test -e done")
    assert (done.returncode, done.stdout) == (0, "installed and working\n")
    assert user.daemon().cmdline()[0].startswith(str(venv))
