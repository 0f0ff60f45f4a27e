import subprocess
import sys

from tests.support.isolate import CHECKOUT


def test_a_short_run():
    command = [sys.executable, "-m", "tests.support.chaos", "--workers=5", "--messages=100", "--pause=1.5"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
