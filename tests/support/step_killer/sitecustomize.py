"""Loaded into a daemon: SIGKILL it the first time that it reaches each point of a landing or of following.

The points are the start and the end of each step of a job, and the moment after each push or change on GitHub.
"""

import os
import signal
from pathlib import Path

from fleet.jobs.engine import JobContext
from fleet.workspaces.git import Git
from fleet.workspaces.hosting.api import Api
from fleet.workspaces.pull_requests.watching import Watcher

REACHED = Path(os.environ["KILL_POINTS"])


def point(name):
    if REACHED.exists() and name not in REACHED.read_text().splitlines():
        with REACHED.open("a") as file:
            file.write(f"{name}\n")
        os.kill(os.getpid(), signal.SIGKILL)


async def step(self, key, do, original=JobContext.step):
    name = f"{self.job.id} {key}"

    async def between_points(attempt_id):
        point(f"{name}: begun")
        result = await do(attempt_id)
        point(f"{name}: done, and not stored")
        return result

    result = await original(self, key, between_points)
    point(f"{name}: stored")
    return result


def after(owner, method, name_of):
    original = getattr(owner, method)

    def then_point(self, *arguments, **options):
        result = original(self, *arguments, **options)
        if name := name_of(*arguments):
            point(name)
        return result

    setattr(owner, method, then_point)


JobContext.step = step
after(Git, "raw", lambda *words: f"push {words[-1]}" if words[0] == "push" else None)
after(Api, "send", lambda method, path, _body: f"{method} {path}")
after(Watcher, "publish", lambda state, *_: f"status {state}")
