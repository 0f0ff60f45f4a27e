"""Upgrading the installed package under running workers and jobs."""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

import fleet
from fleet import installation
from tests.support import install
from tests.support.steps import configure, use_tiny
from tests.support.user import eventually, is_gone, systemctl
from tests.support.work import commit, git

RELEASE_0_1_0 = "8457a00"
AT_THE_GATE = "touch reached; until [ -e go ]; do sleep 0.05; done; rm reached go"
# Run in the old source, this imports each named module from the new package, as an old daemon would.
LOAD_LATE = """
import importlib, os, sys
import fleet.daemon.daemon
for name in sys.argv[2:]:
    if os.fork() == 0:
        importlib.import_module(f"fleet.{name}".rpartition(".")[0])
        for package in [each for key, each in sys.modules.items() if key.split(".")[0] == "fleet"]:
            if hasattr(package, "__path__"):
                package.__path__[:] = [os.path.join(sys.argv[1], *package.__name__.split("."))]
        importlib.import_module(f"fleet.{name}")
        os._exit(0)
    print(f"{name}={os.waitstatus_to_exitcode(os.wait()[1])}", flush=True)
"""


def old_cli(user, *words, **options):
    """As `user.ok`, which would hold the old release to the new one's output schemas."""
    done = user.cli(*words, "--json", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def gate_in_a_workspace(user):
    return eventually(lambda: next(user.paths.workspaces.glob("*/*/reached"), None)).with_name("go")


def test_a_live_worker_a_hibernated_one_and_a_drain_of_0_1_0_carry_on(user):
    old_wheel, new_wheel = install.wheel_of_commit(user, RELEASE_0_1_0), install.wheel(user)
    install.install(user, old_wheel)
    old_support, other = old_wheel.parents[1] / "tests/support", user.make_repo("other")
    user.write(".config/agent-fleet/harnesses/tiny.yaml", (old_support / "tiny.yaml").read_text())
    user.env["PATH"] += f":{old_support}"
    configure(user, maxWorkers=8, projects={str(user.repo): {"integration": {"checks": ["test -e a"]}}})
    assert old_cli(user, "--version")["version"] == "0.1.0"

    old_cli(user, "spawn", "--id=sleeper", "--worktree", f"shell {commit('s')}; echo before the upgrade")
    old_cli(user, "wait", "sleeper")
    old_cli(user, "hibernate", "sleeper")
    calls = "agent_fleet intercom send manager 'an old worker calls' >sent.tmp 2>&1; mv sent.tmp sent; echo called"
    live = old_cli(user, "spawn", "--id=live", f"shell {AT_THE_GATE}; {calls}", cwd=other)["worker"]
    old_cli(user, "task", "create", "First", f"--body=shell {AT_THE_GATE}; {commit('a')}; echo done")
    old_cli(user, "task", "create", "Second", f"--body=shell {AT_THE_GATE}; {commit('b')}; echo done", "--needs=1")
    drain = old_cli(user, "task", "drain", "--role=implementer", "--mode=direct", "--detach")["run"]
    first_gate, old_daemon = gate_in_a_workspace(user), user.daemon()

    install.upgrade_in_place(user, new_wheel)

    # No new client has called yet, so the job and the old worker's own command meet the old daemon.
    first_gate.touch()
    eventually(lambda: "a" in git(user, "ls-files").split())
    (other / "go").touch()
    eventually((other / "sent").exists)

    assert user.ok("--version")["version"] == fleet.__version__ != "0.1.0"
    assert user.ok("wait", "live")["workers"][0]["reply"] == "called\n"
    assert is_gone(old_daemon.pid)
    assert "an old worker calls" in [letter["text"] for letter in user.ok("inbox", "--all")["messages"]]
    assert user.ok("ask", "live", "after the upgrade")["worker"]["runId"] == live["runId"]
    gate_in_a_workspace(user).touch()
    assert user.ok("pipeline", "status", drain["id"], "--wait")["run"]["state"] == "done"
    assert "before the upgrade" in user.ok("ask", "sleeper", "recall")["reply"]
    user.ok("land", "sleeper", "--mode=direct")
    assert git(user, "ls-files").split() == ["README.md", "a", "b", "s"]
    assert {task["state"] for task in user.ok("task", "list", "--all")["tasks"]} == {"closed"}
    assert "launcher.py" in systemctl("show", "--property=ExecStart", f"{user.paths.name}.service")


def test_an_old_worker_may_be_the_first_to_call_after_the_upgrade(user):
    old_wheel = install.wheel_of_commit(user, RELEASE_0_1_0)
    install.install(user, old_wheel)
    old_support = old_wheel.parents[1] / "tests/support"
    user.write(".config/agent-fleet/harnesses/tiny.yaml", (old_support / "tiny.yaml").read_text())
    user.env["PATH"] += f":{old_support}"
    # The old daemon has not loaded the task board yet.
    calls = "agent_fleet task create 'From an old worker' --json >made.tmp 2>&1; mv made.tmp made"
    old_cli(user, "spawn", "--id=live", "--harness=tiny", f"shell {AT_THE_GATE}; {calls}")
    eventually((user.repo / "reached").exists)
    old_daemon = user.daemon()

    install.upgrade_in_place(user, install.wheel(user))
    (user.repo / "go").touch()

    eventually((user.repo / "made").exists)
    assert json.loads((user.repo / "made").read_text())["task"]["title"] == "From an old worker"
    assert is_gone(old_daemon.pid)
    assert [task["title"] for task in user.ok("task", "list")["tasks"]] == ["From an old worker"]


@pytest.mark.full
def test_a_daemon_of_0_1_0_ends_at_each_module_that_it_loads_late(user):
    old_source = install.wheel_of_commit(user, RELEASE_0_1_0).parents[1]
    zipfile.ZipFile(install.wheel(user)).extractall(user.home / "new")
    late = ["upkeep", "teams", "workspaces.making", "workspaces.landing"]
    late += [f"teams.{name}" for name in ("board", "drain", "orders", "pipelines", "proofs", "running")]
    late += [f"drivers.{path.parent.name}.setup" for path in old_source.glob("fleet/drivers/*/setup.py")]
    late += [f"drivers.{path.parent.name}.login" for path in old_source.glob("fleet/drivers/*/login.py")]
    command = [sys.executable, "-c", LOAD_LATE, user.home / "new", *late]
    done = subprocess.run(command, cwd=old_source, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"{name}={os.EX_TEMPFAIL}" for name in late], done.stderr


@pytest.mark.full
def test_starts_wait_while_the_package_is_missing_or_half_written(user):
    use_tiny(user)
    configure(user, maxWorkers=1)
    install.install(user, install.wheel(user))
    package = install.package_folder(user)
    user.ok("spawn", "--id=busy", f"shell {AT_THE_GATE}")
    user.ok("spawn", "--id=queued", "--permission-profile=builder-sealed", "shell touch started; ls")
    eventually((user.repo / "reached").exists)

    # pip moves the old package aside, and then writes the new one file by file.
    aside = package.rename(user.home / "old-package")
    (user.repo / "go").touch()
    time.sleep(3)
    user.daemon().kill()
    time.sleep(2)
    shutil.copytree(aside, package, ignore=shutil.ignore_patterns("shim", "harnesses"), copy_function=shutil.copy)
    time.sleep(2)
    assert "launcher.py" in " ".join(psutil.Process(user.daemon().pid).cmdline())
    shutil.copytree(aside, package, dirs_exist_ok=True, copy_function=shutil.copy)

    eventually((user.repo / "started").exists)
    assert [worker["state"] for worker in user.ok("wait", "queued")["workers"]] == ["idle"]
    assert user.ok("ask", "busy", "still here")["reply"] == "still here"


def test_an_installation_is_complete_only_when_all_its_listed_files_are_written(tmp_path):
    package, metadata = tmp_path / "site-packages/fleet", tmp_path / "site-packages/agent_fleet-1.dist-info"
    listing = "fleet/__init__.py,sha256=x,1\nfleet/last.py,sha256=x,1\nfleet/__pycache__/last.pyc,,\n"
    steps = [
        (package / "__init__.py", "#"),
        (metadata / "METADATA", "Name: agent-fleet"),
        (metadata / "RECORD", ""),
        (metadata / "RECORD", listing),
        (package / "last.py", ""),
        (package / "last.py", "#"),
    ]
    for path, text in steps:
        assert not installation.is_complete(str(package)), path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert installation.is_complete(str(package))
    assert installation.is_complete(str(Path(fleet.__file__).parent))
