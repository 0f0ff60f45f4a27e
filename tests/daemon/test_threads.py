"""Checks that slow work in the daemon's threads does not hold up what the supervisor waits for."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fleet.commands.local import route
from fleet.credentials.environment import revoke
from fleet.credentials.spawn_secrets import known_secrets, remember_secrets
from fleet.model.states import State
from fleet.paths import FleetPaths
from fleet.runner.local.runner import LocalRunner
from fleet.workers import spawn_files
from tests.support.records import a_worker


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


def test_no_file_is_synced_on_the_loop(services, monkeypatch):
    """The services' loop runs in this thread."""
    threads, fsync = [], os.fsync
    services.write(".config/agent-fleet/profiles/own.md", "---\nname: own\n---\nBe brief.\n")
    services.add_worker("lead", scope="project_controller")
    monkeypatch.setattr(os, "fsync", lambda file: threads.append(threading.current_thread()) or fsync(file))
    services.ok("spawn", "--id=with-role", "--role=own")
    services.ok("spawn", "--env=SCRIPTED_KEY", "--id=with-variable")
    services.ok("pipeline", "run", "--stages=own", "--detach", "A task")
    services.ok("task", "drain", "--detach")
    assert len(threads) >= 5 and threading.current_thread() not in threads


def test_a_spawn_that_loses_its_id_while_its_files_are_synced_leaves_none_of_them(services, monkeypatch):
    drafted = spawn_files.drafted

    @contextlib.asynccontextmanager
    async def drafted_and_overtaken(*arguments, **options):
        async with drafted(*arguments, **options) as files:
            services.store.save_worker(a_worker(State.IDLE, "first", id="api"))
            yield files

    monkeypatch.setattr(spawn_files, "drafted", drafted_and_overtaken)
    assert services.fails("spawn", "--id=api")["error"]["code"] == "id_taken"
    assert [*services.paths.state.glob("drafts/*"), *services.paths.spawn_folder("").glob("*")] == []


def test_secrets_that_arrive_together_are_all_kept_and_none_outlives_a_stop(services):
    paths, spawn_id = services.paths, services.add_worker("api").worker.spawn_id

    async def remember_together(*secrets):
        await asyncio.gather(*(remember_secrets(paths, spawn_id, [secret]) for secret in secrets))

    async def stop_while_remembering():
        remembering = asyncio.create_task(remember_secrets(paths, spawn_id, ["the third secret"]))
        await asyncio.sleep(0)
        revoke(paths, spawn_id)
        await remembering

    services.run(remember_together("the first secret", "the second secret"))
    assert {"the first secret", "the second secret"} <= known_secrets(paths, spawn_id)
    services.run(stop_while_remembering())
    assert [*paths.state.glob("drafts/*"), *paths.spawn_folder(spawn_id).iterdir()] == []
