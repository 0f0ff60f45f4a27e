import subprocess
import sys

import pytest

from tests.support.apis import Say, Shell
from tests.support.isolate import CHECKOUT
from tools.demo import FIX, IMPOSSIBLE, REVIEW


def demo(*arguments, env=None):
    command = [sys.executable, "-m", "tools.demo", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)


def test_the_scripted_demo():
    done = demo()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SCRIPTED" in done.stdout and "the tests pass. My own try at editing the file was refused" in done.stdout
    assert "goes back to its worker: the work conflicts" in done.stderr and "tasks: 3 done, 1 failed" in done.stdout
    assert "Task 4 needs you: its worker changed nothing, and said: I could not do this" in done.stdout
    assert "Ran 4 tests" in done.stderr


@pytest.mark.full
def test_the_real_demo_uses_the_caller_s_own_harness_and_fails_if_the_test_does(user, model):
    assert demo("--real", "--harness=claude", env=user.env).returncode == 1

    def step(request):
        if "tool_result" in str(request.conversation) or IMPOSSIBLE in request.text or REVIEW in request.text:
            return Say("Looks right.")
        return Shell("sed -i 's/ + 1//' stats.py" if FIX in request.text else 'touch "$AGENT_FLEET_WORKER"')

    model.unscripted = step
    done = demo("--real", "--harness=claude", env=user.env)
    assert done.returncode == 0 and "Looks right." in done.stdout, done.stdout + done.stderr
