"""Checks that slow work in the daemon's threads does not hold up what the supervisor waits for."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fleet.commands.local import route
from fleet.paths import FleetPaths
from fleet.runner.local.runner import LocalRunner


def test_a_run_is_deleted_while_slow_work_holds_every_shared_thread(tmp_path: Path) -> None:
    paths = FleetPaths("test", tmp_path / "state", tmp_path / "config")
    unused: Any = None
    runner = LocalRunner(paths, tmp_path / "runtime", systemd=unused, config_cache=unused)
    paths.run_folder("ended").mkdir(parents=True)

    async def delete_beside_slow_work() -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        may_end = threading.Event()
        loop.run_in_executor(None, may_end.wait)
        try:
            await asyncio.wait_for(runner.delete_run("ended"), 60)
        finally:
            may_end.set()

    asyncio.run(delete_beside_slow_work())
    assert not paths.run_folder("ended").exists()


def test_the_loop_goes_on_while_a_command_reads_the_settings(services, monkeypatch):
    """The command can end only if the loop runs a callback meanwhile."""
    loop = services.run(running_loop())
    preview_spawn = route.preview_spawn

    def preview_once_the_loop_has_run(*arguments):
        has_run = threading.Event()
        loop.call_soon_threadsafe(has_run.set)
        assert has_run.wait(20)
        return preview_spawn(*arguments)

    monkeypatch.setattr(route, "preview_spawn", preview_once_the_loop_has_run)
    services.add_worker("lead", scope="project_controller")
    assert services.ok("route")["harness"] == "tiny"
    assert services.inside("lead", "route")["harness"] == "tiny"


async def running_loop():
    return asyncio.get_running_loop()
