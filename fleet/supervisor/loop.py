"""Runs reconcile whenever something changes, and carries out what it says."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from fleet import upgrade_guard
from fleet.credentials import environment
from fleet.credentials.logins import KEEPER_UNITS
from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker
from fleet.paths import delete_tree, tail
from fleet.reconcile import actions as act
from fleet.reconcile import lease, reasons
from fleet.reconcile.rules import reconcile
from fleet.runner import processes, programs, quarantine, record_backup, run_spec
from fleet.runner.run_spec import RunSpec, shim_log
from fleet.sandbox.fallback import namespace_trial
from fleet.settings.cache import max_workers
from fleet.supervisor import recovery
from fleet.supervisor.background import in_the_background
from fleet.supervisor.preparation import Preparer
from fleet.systemd import cgroups, install
from fleet.systemd.manager import Refused, SystemdClient
from fleet.systemd.units import Unit
from fleet.workers import lifecycle
from fleet.workers.core import Core

# While the database can't be written.
_RETRY_SECONDS = 2
# How long a shim may stay away. One that has lost the daemon tries again at least every 30 seconds.
_SHIM_AWAY_SECONDS = 60
_FEW_FILES = 200


def _holds_many_files(folder: Path) -> bool:
    counts = itertools.accumulate(len(folders) + len(files) for _, folders, files in os.walk(folder))
    return any(count > _FEW_FILES for count in counts)


class Supervisor:
    def __init__(self, core: Core) -> None:
        paths = self.paths = core.paths
        self.runtime, self.records, self.systemd = core.runtime, core.records, core.systemd
        self.messaging, self.config_cache, self.logins = core.messaging, core.config_cache, core.logins
        self._shims, self._callers = core.shims, core.callers
        self._preparer = Preparer(paths, core.runtime, core.records, core.config_cache, core.callers)
        self._patterns = (paths.worker_units, paths.proxy_units, KEEPER_UNITS)
        self._slice_properties: dict[str, Any] = {}
        self._units: dict[str, Unit] | None = None
        # All by the id of a run or a spawn, and none of it needs to survive a crash.
        self._preparing: dict[str, asyncio.Task[RunSpec]] = {}
        self._main_pids: dict[str, int] = {}
        # Both on the monotonic clock.
        self._started_at = time.monotonic()
        self._deadline: float | None = None
        self._idle: dict[str, act.WorkerFacts] = {}
        self._idle_under: object = None

    async def start(self) -> None:
        """Catch up with all that happened while no daemon ran."""
        await self.systemd.watch(self._patterns, self._on_units_changed)
        recovery.recover(self.records, self.paths)
        in_the_background(install.update_daemon_unit(self.paths, self.runtime, self.systemd))
        self.records.changes.needs_reconcile.set()
        while self.records.changes.needs_reconcile.is_set():
            self._deadline = await self._step()

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._deadline and self._deadline - time.monotonic()):
                    await self.records.changes.needs_reconcile.wait()
            try:
                self._deadline = await self._step()
            except sqlite3.Error:  # Whoever calls meanwhile is told. The shims keep their events.
                await asyncio.sleep(_RETRY_SECONDS)
                self._deadline = time.monotonic()

    def prepared(self, worker: Worker) -> asyncio.Task[RunSpec]:
        if worker.run_id not in self._preparing:
            task = asyncio.create_task(self._prepare(worker))
            task.add_done_callback(functools.partial(self._on_prepared, worker.run_id))
            self._preparing[worker.run_id] = task
        return self._preparing[worker.run_id]

    async def main_pid(self, worker: Worker) -> int:
        """Return the PID of a worker's shim. The gateway asks for it whenever a process of that worker connects."""
        self._shims.last_seen[worker.run_id] = time.monotonic()
        if not self._main_pids.get(worker.run_id):
            self._main_pids[worker.run_id] = await self.systemd.main_pid(worker.unit)
        return self._main_pids[worker.run_id]

    async def _prepare(self, worker: Worker) -> RunSpec:
        has_namespaces = True
        if worker.launch.may_fall_back and worker.launch.hardened:
            # Asked of the host, and never concluded from a failed start, which a worker might bring about.
            with contextlib.closing(await SystemdClient.connect(self.runtime)) as manager:
                unit = f"{self.paths.name}-trial-{worker.run_id}.service"
                has_namespaces = await manager.succeeds(unit, namespace_trial(self.runtime))
        return await self._preparer.prepare(worker, has_namespaces=has_namespaces)

    def _on_prepared(self, run_id: str, preparation: asyncio.Task[RunSpec]) -> None:
        preparation.exception()  # If the worker is stopped first, nobody asks for it, which asyncio would log.
        if run_id not in self._preparing:  # A stop doesn't wait for the thread, which may have made the folders again.
            self._delete_folders_of(run_id)
        self.records.changes.needs_reconcile.set()

    def _delete_folders_of(self, run_id: str) -> None:
        folder = self.paths.run_folder(run_id)
        files = folder / "files"
        if _holds_many_files(files):
            # The worker can write there, and deleting what it left must not hold up the daemon.
            with contextlib.suppress(FleetError, OSError):  # Then it is deleted here after all.
                quarantine.quarantine(self.paths, files)
                in_the_background(quarantine.empty_quarantine(self.paths))
        run_spec.delete_run_folder(folder)
        delete_tree(self.paths.run_runtime_dir(self.runtime, run_id))

    def _on_units_changed(self) -> None:
        self._units = None
        self.records.changes.needs_reconcile.set()

    async def _step(self) -> float | None:
        self.records.changes.needs_reconcile.clear()
        units = self._units
        if units is None:
            self._units = units = {}  # A change that comes in meanwhile discards this very dict.
            units |= await self.systemd.units(*self._patterns)
        now, keeper, worker = time.time(), KEEPER_UNITS.partition("*")[0], self.paths.worker_units.partition("*")[0]
        self.logins.note_keepers([name for name in units if name.startswith(keeper)], now)
        of_workers = {name: unit for name, unit in units.items() if name.startswith(worker)}
        config, cooldowns = self.config_cache.config, self._cooldowns(now)
        awaited = {asked for asker, asked in self.messaging.blocked.values() if asker}
        facts = act.FleetFacts(config, time.monotonic(), max_workers(config), cooldowns, awaited)
        actions, deadline = reconcile(self._records(units, facts), of_workers, now, facts)
        for action in actions:
            await self._act(action)
        return None if deadline is None else facts.tick + deadline - now

    def _cooldowns(self, now: float) -> dict[str, Cooldown]:
        """Return the cool-downs. One that seems to begin in the future, as the clock was set back, begins now."""
        limits = self.records.store.limits
        cooldowns = limits.cooldowns()
        for account, cooldown in cooldowns.items():
            if cooldown.since > now:
                cooldowns[account] = cooldown._replace(since=now, until=now + cooldown.until - cooldown.since)
                limits.cool_down(cooldowns[account])
        return cooldowns

    def _records(self, units: dict[str, Unit], facts: act.FleetFacts) -> list[act.WorkerFacts]:
        """That of an idle worker is kept while nothing about it changes, so that a large fleet costs a step little."""
        store, messages = self.records.store, defaultdict(list)
        for message in store.open_messages():
            messages[message.spawn_id].append(message)
        workers, with_letters = self.records.workers.awake(), store.mail.workers_with_unread()
        woken = [
            *map(store.worker_of_spawn, messages.keys() - {worker.spawn_id for worker in workers}),
            *map(store.worker_of_mailbox, with_letters and with_letters - {worker.mailbox for worker in workers}),
        ]
        workers += {worker.id: worker for worker in woken if worker and worker.state not in ENDED}.values()
        before = self._idle if facts.config is self._idle_under else {}
        records, self._idle, self._idle_under = [], {}, facts.config
        for worker in workers:
            has_unread = bool(with_letters) and worker.mailbox in with_letters
            is_idle = worker.state is State.IDLE and not (has_unread or worker.tethered or worker.at_terminal)
            if not is_idle or worker.spawn_id in messages or not self._shims.is_connected(worker):
                records.append(self._record(worker, messages.get(worker.spawn_id, []), has_unread, units))
                continue
            if (record := before.get(worker.id)) is None or record.worker is not worker:
                record = act.WorkerFacts(worker, quiet_until=lease.quiet_until(act.WorkerFacts(worker), facts))
            records.append(self._idle.setdefault(worker.id, record))
        return records

    def _record(
        self, worker: Worker, messages: list[Message], has_unread: bool, units: dict[str, Unit]
    ) -> act.WorkerFacts:
        is_alone = (worker.tethered or worker.at_terminal) and not self._callers.is_present(worker.spawn_id)
        is_postponed = worker.run_id in self._preparer.postponed
        seconds_running = time.monotonic() - self._started_at
        return act.WorkerFacts(
            worker,
            messages,
            shim_connected=self._shims.is_connected(worker),
            alone_since=time.time() - seconds_running if is_alone else None,
            cgroup_populated=(
                worker.state is State.STOPPING and worker.cgroup is not None and cgroups.is_populated(worker.cgroup)
            ),
            has_proxy=self.paths.proxy_unit(worker.run_id) in units,
            has_unread=has_unread,
            login=self.logins.view(worker) if messages or worker.has_no_harness else None,
            shim_deadline=self._shim_deadline(worker),
            obstacle=self._obstacle(worker),
            # The time for a handshake does not run while no daemon does, or while the start is postponed.
            start_counts_from=time.monotonic() if is_postponed else self._started_at,
        )

    def _shim_deadline(self, worker: Worker) -> float | None:
        if worker.state not in READY or self._shims.is_connected(worker):
            return None
        if worker.sandbox == "namespaces" and not self.paths.run_runtime_dir(self.runtime, worker.run_id).exists():
            return 0  # Its sandbox shows the deleted folder of the socket, and will never show the new one.
        return self._shims.last_seen.get(worker.run_id, self._started_at) + _SHIM_AWAY_SECONDS

    def _obstacle(self, worker: Worker) -> str | None:
        if worker.state not in (State.QUEUED, State.HIBERNATED) or worker.at_terminal:
            return None
        return None if programs.locate(worker, self.paths, self.config_cache) else programs.why_missing(worker)

    def _admit(self, action: act.Admit) -> None:
        worker = self.records.workers.current(action.worker)
        if worker.held_by:
            self._callers.may_wait.add(worker.spawn_id)
        program = programs.locate(worker, self.paths, self.config_cache)
        if program and program != worker.launch.command:
            with self._failing(worker), self.records.workers.changing(worker):
                programs.add_to_path(worker, self.paths, program)
                self.records.history.warn(
                    worker, f"{worker.launch.title} has moved from {worker.launch.command} to {program}"
                )
                worker.launch.command = program
        lifecycle.apply(self.records, self.paths, action)

    async def _act(self, action: act.Action) -> None:
        # An earlier action may have awaited, so each worker is read again before it is changed.
        records = self.records
        match action:
            case act.StartUnit(worker):
                await self._start_unit(worker)
            case act.Offer(worker, message):
                worker, now = records.workers.current(worker), records.store.message(message.id)
                if worker.state in READY and now and now.state is Delivery.QUEUED:
                    self._shims.send_offer(worker, records.messages.offer(worker, message.id))
            case act.DeliverInbox(worker):
                if (worker := records.workers.current(worker)).state is State.IDLE:
                    self.messaging.deliver_inbox(worker)
            case act.Interrupt(worker, message):
                if (now := records.store.message(message.id)) and now.state in (Delivery.OFFERED, Delivery.SEEN):
                    self._shims.interrupt(records.workers.current(worker), now, "budget")
            case act.InstallToken(worker, token):
                with self._failing(worker), records.workers.changing(worker := records.workers.current(worker)):
                    self.logins.install_token(worker)
                    worker.token = token
            case act.RenewLogin(_, worker, rejected):
                with self._failing(worker):
                    program = programs.locate(worker, self.paths, self.config_cache) or worker.launch.command
                    await self.logins.renew(worker, rejected, program)
                self._on_units_changed()
            case act.Hibernate(worker) if processes.leftovers(worker):
                with records.workers.changing(worker := records.workers.current(worker)):
                    worker.clock.leftovers_seen = time.monotonic()
            case act.Admit(worker) if environment.is_revoked(self.paths, worker.spawn_id):
                records.workers.begin_stop(worker, State.STOPPED, recovery.REVOKED)
            case act.Admit():
                self._admit(action)
            case act.GiveUpOnShim(worker) if self._shims.is_connected(worker):
                pass  # It has come back since this was decided.
            case act.Expire(worker, reason) if reason.code == ErrorCode.EXPIRED and not self.config_cache.knows_config:
                pass  # The user's config may give it a longer lease than the defaults do.
            case act.UnitDied(worker, ending):
                log = tail(shim_log(self.paths, worker.run_id))
                records.workers.begin_stop(worker, State.FAILED, reasons.unit_died(worker, ending, log))
            case act.Finish(worker):
                await self.systemd.forget_failure(worker.unit)
                self._finish(worker)
            case act.StopUnit(unit):
                stopped = records.store.worker(self.paths.worker_of_unit(unit))
                if stopped and stopped.ending is State.HIBERNATED:
                    self._shims.send_if_connected(stopped, {"type": "hibernate"})
                await self.systemd.stop(unit)
                self._on_units_changed()
            case act.ReleaseUnit(unit):
                await self.systemd.forget_failure(unit)
                self._on_units_changed()
            case act.OnWorker():
                lifecycle.apply(records, self.paths, action)

    def _finish(self, worker: Worker) -> None:
        paths = self.paths
        if environment.is_revoked(paths, worker.spawn_id):
            with self.records.workers.changing(worker := self.records.workers.current(worker)):
                worker.ending, worker.reason = (
                    State.STOPPED,
                    worker.reason if worker.ending is State.STOPPED else recovery.REVOKED,
                )
        lifecycle.finish(self.records, worker := self.records.workers.current(worker))
        self._preparing.pop(worker.run_id, None)
        self._main_pids.pop(worker.run_id, None)
        self._shims.last_seen.pop(worker.run_id, None)
        self._callers.may_wait.discard(worker.spawn_id)
        self._delete_folders_of(worker.run_id)
        self._on_units_changed()
        if worker.state not in ENDED:
            record_backup.save_record(paths, worker)
            return
        delete_tree(paths.spawn_folder(worker.spawn_id))
        if self.config_cache.config.prune_runtime_caches_on_stop:
            with contextlib.suppress(FleetError, OSError):
                quarantine.quarantine(
                    paths, paths.conversation_folder(worker.id, worker.conversation.id) / "home/.cache"
                )
            in_the_background(quarantine.empty_quarantine(paths))

    async def _start_unit(self, worker: Worker) -> None:
        if not self.paths.worker_socket(self.runtime).exists() and not self.paths.is_temporary:
            # Someone has deleted it. This ends the daemon too, and the next one starts the worker.
            await self.systemd.restart(f"{self.paths.name}.socket")
            return
        if (
            self.records.workers.current(worker).state is not State.STARTING
            or not (preparation := self.prepared(worker)).done()
        ):
            return
        with self._failing(worker):
            prepared = preparation.result()
            record_backup.save_record(self.paths, worker)
            if prepared.slice_properties != self._slice_properties:
                await self.systemd.set_properties(self.paths.slice, prepared.slice_properties)
                self._slice_properties = prepared.slice_properties
            await self.systemd.start_transient(worker.unit, prepared.properties, prepared.helpers)
            with self.records.workers.changing(worker := self.records.workers.current(worker)):
                worker.unit_requested = True
        self._on_units_changed()

    @contextlib.contextmanager
    def _failing(self, worker: Worker) -> Iterator[None]:
        """One worker's trouble fails that worker, and must not take the daemon from the others."""
        try:
            yield
        except FleetError as error:
            if error.code == ErrorCode.SYSTEMD and not isinstance(error, Refused):
                raise  # No answer: the unit may exist or not. The next daemon finds out.
            self.records.workers.begin_stop(worker, State.FAILED, Reason.of(error))
        except sqlite3.Error:
            raise
        except Exception as error:
            upgrade_guard.exit_if_replaced(thoroughly=True)
            self.records.workers.begin_stop(worker, State.FAILED, Reason(code=ErrorCode.INTERNAL, message=repr(error)))
