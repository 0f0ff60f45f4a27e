import subprocess
import sys

import pytest

from tests.support.isolate import CHECKOUT


@pytest.mark.full  # It takes minutes.
def test_a_short_run():
    size = ["--workers=5", "--messages=100", "--tasks=4", "--pause=1.5"]
    command = [sys.executable, "-m", "tools.chaos", *size]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
