"""The guest's user, who has the wheel and the tiny agent."""

import json
import os
import shutil
import subprocess
from pathlib import Path

HOME = Path.home()
CONFIG, PROJECT = HOME / ".config/agent-fleet", HOME / "project"
ENV = {**os.environ, "PATH": f"{HOME}/venv/bin:/mnt/in:/usr/bin:/bin", "AGENT_FLEET_START_TIMEOUT": "240"}


def configure(**config):
    (CONFIG / "harnesses").mkdir(parents=True, exist_ok=True)
    shutil.copy("/mnt/in/tiny.yaml", CONFIG / "harnesses")
    (CONFIG / "config.json").write_text(json.dumps({"defaultHarness": "tiny", **config}))
    subprocess.run(["git", "init", "-q", PROJECT], check=True, capture_output=True)


def cli(command, *arguments):
    return subprocess.run(["agent_fleet", command, "--json", *arguments], cwd=PROJECT, env=ENV, capture_output=True)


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
