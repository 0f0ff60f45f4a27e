"""Loaded into a daemon: at its Nth step, SIGKILL one part. A step is a commit, a call to systemd, a new ref, or a
change to a workspace's list of checkpoints.
"""

import contextlib
import json
import os
import signal
from pathlib import Path

import psutil

from fleet.runner.local import quarantine
from fleet.store.database import Store
from fleet.systemd.manager import SystemdClient
from fleet.workspaces import branch_names, branches
from fleet.workspaces.checkpoints import Checkpoints
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub

PLAN = Path(os.environ["KILL_PLAN"])
VICTIMS = {"daemon": "fleet.daemon", "cli": "bin/agent_fleet", "shim": "shim/__main__.py", "harness": "tiny_agent.py"}


def step():
    if not PLAN.exists():
        return
    plan = json.loads(PLAN.read_text())
    if plan["steps"]:
        PLAN.write_text(json.dumps({**plan, "steps": plan["steps"] - 1}))
        return
    PLAN.unlink()
    # Other tests have such processes too. Ours are this one, the caller that the plan names, and those in our units.
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_ours = plan["fleet"] in Path(f"/proc/{process.pid}/cgroup").read_text() or process.pid == plan.get("cli")
            if is_ours and VICTIMS[plan["victim"]] in " ".join(process.cmdline()):
                os.kill(process.pid, signal.SIGKILL)


def after(owner, name):
    original = getattr(owner, name)

    async def asynchronous(*arguments):
        result = await original(*arguments)
        step()
        return result

    def plain(*arguments, **options):
        result = original(*arguments, **options)
        step()
        return result

    setattr(owner, name, asynchronous if owner is SystemdClient else plain)


@contextlib.contextmanager
def transaction(self, original=Store.transaction):
    is_outermost = not self._db.in_transaction
    with original(self):
        yield
    if is_outermost:
        step()


Store.transaction = transaction
for owner, name in (
    (SystemdClient, "start_transient"),
    (SystemdClient, "stop"),
    (Store, "claim"),
    (quarantine, "quarantine"),
):
    after(owner, name)
after(branches, "move")
after(branch_names, "note_push")
after(GitHub, "push")
after(GitHub, "pull_request")
after(Git, "keep")
after(Checkpoints, "save")
