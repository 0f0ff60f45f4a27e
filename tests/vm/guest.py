"""The guest's user, who has the wheel and the tiny agent."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

HOME = Path.home()
CONFIG, PROJECT = HOME / ".config/agent-fleet", HOME / "project"
ENV = {**os.environ, "PATH": f"{HOME}/venv/bin:/mnt/in:/usr/bin:/bin", "AGENT_FLEET_START_TIMEOUT": "240"}


def eventually(found):
    deadline = time.monotonic() + 300
    while not found():
        assert time.monotonic() < deadline
        time.sleep(1)


def configure(**config):
    (CONFIG / "harnesses").mkdir(parents=True, exist_ok=True)
    shutil.copy("/mnt/in/tiny.yaml", CONFIG / "harnesses")
    (CONFIG / "config.json").write_text(json.dumps({"defaultHarness": "tiny", **config}))
    subprocess.run(["git", "init", "-q", PROJECT], check=True, capture_output=True)


def cli(command, *arguments):
    """Run a command. An emulated processor can take longer to start the daemon than a command waits, so try again."""
    for _ in range(5):
        done = subprocess.run(["agent_fleet", command, *arguments, "--json"], cwd=PROJECT, env=ENV, capture_output=True)
        if not (b"the daemon did not answer" in done.stdout and b'"mayBeCarriedOut": false' in done.stdout):
            break
    return done


def fleet(command, *arguments, status=0):
    done = cli(command, *arguments)
    assert done.returncode == status, done.stdout[:500] + done.stderr
    return json.loads(done.stdout)


def shell(worker, command):
    return fleet("ask", worker, f"shell {command}")["reply"].split()


def status(worker):
    return fleet("status", worker)["worker"]


def statuses(report):
    return {each["promise"]: each["status"] for each in report["promises"]}
