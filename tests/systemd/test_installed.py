"""Installed outside the checkout, it runs the main job."""

import shutil
import subprocess
import sys

import pytest

from tests.support.apis import Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.user import TOOLS


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_task(user, model, source):
    def uv(*arguments):
        command = [TOOLS / "venv/bin/uv", *arguments, "--offline", "--no-index", f"--find-links={TOOLS}/wheels"]
        subprocess.run(command, env=user.env, cwd=user.home, check=True)

    copy = user.home / "source"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    venv = user.home / "installed/agent-fleet"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    if source == "wheel":
        uv("build", copy, f"--python={venv}")
        [requirement] = copy.glob("dist/*.whl")
    else:
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            user.git(*arguments, cwd=copy)
        requirement = f"git+file://{copy}"
    uv("pip", "install", f"--python={venv}", requirement)
    shutil.rmtree(copy)

    user.program = [venv / "bin" / ("agent_fleet" if source == "wheel" else "agent-fleet")]
    done = user.cli("run", model.script(Shell("touch done"), Say("installed and working")), "--check=test -e done")
    assert (done.returncode, done.stdout) == (0, "installed and working\n")
    assert user.daemon().cmdline()[0].startswith(str(venv))
