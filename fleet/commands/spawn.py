"""Defines the command `spawn`. Its flags are in fleet/launch/flags.py, since `run` and `route` share them."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.registry import command
from fleet.launch.flags import TASK, SpawnFlags
from fleet.results.spawning import SpawnResult


@command(
    "spawn",
    scope="controller",
    served="default",
    needs=("saved_settings", "environment", "manager_process", "declared_workers"),
)
async def spawn(call: Call, task: Annotated[str | None, TASK] = None, **options: Unpack[SpawnFlags]) -> SpawnResult:
    """Start a worker and give it its task. Don't send the task again.

    It returns once the harness is ready. Without a task, the worker idles. Spawning the id of an ended worker resumes
    its conversation with its earlier settings, except that the trusted permission profile never carries over. A worker
    that ended before it was ready also keeps its task.
    """
    return await call.services.spawning.spawn(call.request, task, options)
