"""Installed outside the checkout, it runs the main job."""

import shutil

import pytest

from tests.support import install
from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.user import eventually, finish, is_gone, systemctl
from tests.support.work import build, commit, run_in, subjects


@pytest.mark.full
def test_a_worker_s_guards_and_commands_outlive_the_installation_that_started_it(tiny):
    install.install(tiny, install.wheel(tiny))
    before = tiny.ok("spawn", "--id=one")["worker"]["runId"]
    install.install(tiny, install.wheel(tiny, "newer", "99.0.0"))
    assert run_in(tiny, "one", "git log --format=%s && agent_fleet intercom list") == "Start\nmanager\nstatus 0\n"
    assert tiny.status("one")["runId"] == before


@pytest.mark.full
def test_a_landing_waits_for_a_data_file_that_an_upgrade_has_taken_away(tiny):
    install.install(tiny, install.wheel(tiny))
    build(tiny, "api", commit("one"), verb="run")
    # The daemon reads this file once, for its first snapshot, so a new daemon is needed.
    systemctl("restart", f"{tiny.paths.name}.service")
    tiny.ok("list")
    daemon = tiny.daemon().pid
    file = install.package_folder(tiny) / "data/harnesses/shared/git-files.yaml"
    set_aside = file.rename(tiny.home / file.name)
    landing = tiny.start("land", "api", "--mode=direct")
    eventually(lambda: is_gone(daemon) or landing.poll() is not None)
    set_aside.rename(file)
    done = finish(landing)
    assert done.returncode == 0, done.stderr
    assert subjects(tiny) == ["Add one", "Start"]


@pytest.mark.full
def test_a_failed_check_is_reported_although_an_unrelated_file_of_the_package_has_gone(tiny):
    install.install(tiny, install.wheel(tiny))
    build(tiny, "api", commit("one"), verb="run")
    daemon = tiny.daemon().pid
    (install.package_folder(tiny) / "data/profiles/templates/checked-builder.md").unlink()
    assert tiny.fails("land", "api", "--check=false")["error"]["code"] == "check_failed"
    assert tiny.daemon().pid == daemon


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
