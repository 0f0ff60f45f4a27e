"""Accepting a spawn. Nothing here awaits, so of two spawns of one id exactly one wins."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import FleetError
from fleet.paths import Home
from fleet.routing.route import Wishes
from fleet.store.records import Conversation, Launch, Message, Worker
from fleet.store.states import State
from fleet.workers.launch import plan_launch
from fleet.workers.ledger import Ledger
from fleet.workers.prepare import save_environment


class Spawn(NamedTuple):
    # Chosen by the caller, so that a request repeated after a crash finds its own run. Also the task's id.
    run_id: str
    worker_id: str | None
    task: str | None
    wishes: Wishes
    fresh: bool
    tethered: bool
    manager: str
    caller_cwd: str | None
    env: Mapping[str, str]


def admit(ledger: Ledger, home: Home, spawn: Spawn) -> Worker:
    """Record the intent to run a worker, with its task."""
    if already := ledger.store.worker_of_run(spawn.run_id):
        return already
    earlier = ledger.store.worker(spawn.worker_id) if spawn.worker_id else None
    launch, chosen, granted_env, resumes, warnings = plan_launch(
        spawn.wishes, spawn.worker_id, earlier, spawn.fresh, spawn.caller_cwd, spawn.env, home
    )
    if launch.one_shot and spawn.task is None and not spawn.wishes.is_trial:
        raise FleetError("usage", f"{launch.profile} does one task and stops, so it needs a task", "give it one")
    warnings += _other_writers(ledger, launch)

    worker_id = spawn.worker_id or _new_id(ledger, launch.harness)
    worker = Worker(
        id=worker_id,
        run_id=spawn.run_id,
        state=State.STARTING,
        manager=spawn.manager,
        unit=home.worker_unit(worker_id, spawn.run_id),
        launch=launch,
        conversation=earlier.conversation if earlier and resumes else Conversation(id=spawn.run_id),
        started_at=time.time(),
        tethered=spawn.tethered,
        resumed=resumes,
        warnings=warnings,
    )
    save_environment(home, worker.run_id, {**spawn.env, **chosen.profile.env}, granted_env)
    with ledger.changing(worker):
        if spawn.task is not None:
            task = Message(
                id=worker.run_id, worker=worker.id, run_id=worker.run_id, sender=spawn.manager, created_at=time.time()
            )
            ledger.store.add_message(task, spawn.task)
    return worker


def _new_id(ledger: Ledger, harness: str) -> str:
    while ledger.store.worker(worker_id := f"{harness}-{os.urandom(3).hex()}"):
        pass
    return worker_id


def _other_writers(ledger: Ledger, launch: Launch) -> list[str]:
    def overlaps(other: Launch) -> bool:
        return Path(launch.cwd).is_relative_to(other.cwd) or Path(other.cwd).is_relative_to(launch.cwd)

    others = [w.id for w in ledger.store.live_workers() if launch.writes and w.launch.writes and overlaps(w.launch)]
    return [f"{', '.join(others)} can also write to {launch.cwd}, so their edits may collide"] if others else []
