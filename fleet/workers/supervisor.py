"""Runs reconcile whenever something changes, and carries out what it says."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import os
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from fleet.accepted import settings_loader
from fleet.errors import FleetError
from fleet.paths import Home, delete_tree, tail
from fleet.sandbox.fallback import namespace_trial
from fleet.store.limits import Cooldown
from fleet.store.records import Message, Reason, Worker
from fleet.store.states import ENDED, READY, Delivery, State
from fleet.systemd import cgroups, install
from fleet.systemd.manager import Manager, Refused
from fleet.systemd.units import Unit
from fleet.wire import Json
from fleet.workers import actions as act
from fleet.workers import code, disposal, keepsakes, lease, lifecycle, processes, programs, reasons, recovery
from fleet.workers.jobs import Jobs
from fleet.workers.ledger import Ledger
from fleet.workers.logins import KEEPER_UNITS, Logins
from fleet.workers.policy import Policy, max_workers
from fleet.workers.post import Post
from fleet.workers.prepare import Prepared, shim_log
from fleet.workers.preparer import Preparer
from fleet.workers.reconcile import reconcile

# While the database can't be written.
_RETRY_SECONDS = 2
# How long a shim may stay away. One that has lost the daemon tries again at least every 30 seconds.
_SHIM_AWAY_SECONDS = 60
_FEW_FILES = 200

Send = Callable[[Json], None]


def _holds_many_files(folder: Path) -> bool:
    counts = itertools.accumulate(len(folders) + len(files) for _, folders, files in os.walk(folder))
    return any(count > _FEW_FILES for count in counts)


class Supervisor:
    def __init__(self, home: Home, runtime: Path, ledger: Ledger, systemd: Manager) -> None:
        self.home, self.runtime, self.ledger, self.systemd = home, runtime, ledger, systemd
        self.post, self.policy = Post(ledger), Policy(home, ledger.store)
        self.jobs, self._scheduling = Jobs(self), asyncio.Lock()
        self.has_warned_of_logout = False
        self._timer_minutes: float | None = 0
        self._chores: set[asyncio.Future[None]] = set()
        self._preparer = Preparer(home, runtime, ledger, self.policy)
        self.logins = Logins(home, runtime, systemd)
        self._patterns = (home.worker_units, home.proxy_units, KEEPER_UNITS)
        self._slice_properties: dict[str, Any] = {}
        self._units: dict[str, Unit] | None = None
        # All by the id of a run or a spawn, and none of it needs to survive a crash.
        self._shims: dict[str, Send] = {}
        self._preparing: dict[str, asyncio.Task[Prepared]] = {}
        self._main_pids: dict[str, int] = {}
        self._callers: Counter[str] = Counter()
        self._shim_last_seen: dict[str, float] = {}
        # Both on the monotonic clock.
        self._started_at = ledger.tick()
        self._deadline: float | None = None
        self._idle: dict[str, act.Record] = {}
        self._idle_under: object = None

    async def start(self) -> None:
        """Catch up with all that happened while no daemon ran."""
        await self.systemd.watch(self._patterns, self._on_units_changed)
        recovery.recover(self.ledger, self.home)
        self._in_the_background(install.update_daemon_unit(self.home, self.runtime, self.systemd))
        self.ledger.unsettled.set()
        while self.ledger.unsettled.is_set():
            self._deadline = await self._step()
        self.jobs.pick_up()

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._deadline and self._deadline - self.ledger.tick()):
                    await self.ledger.unsettled.wait()
            try:
                self._deadline = await self._step()
            except sqlite3.Error:  # Whoever calls meanwhile is told. The shims keep their events.
                await asyncio.sleep(_RETRY_SECONDS)
                self._deadline = self.ledger.tick()

    def prepared(self, worker: Worker) -> asyncio.Task[Prepared]:
        if worker.run_id not in self._preparing:
            task = asyncio.create_task(self._prepare(worker))
            task.add_done_callback(functools.partial(self._on_prepared, worker.run_id))
            self._preparing[worker.run_id] = task
        return self._preparing[worker.run_id]

    async def main_pid(self, worker: Worker) -> int:
        """Return the PID of a worker's shim. The gateway asks for it whenever a process of that worker connects."""
        self._shim_last_seen[worker.run_id] = self.ledger.tick()
        if not self._main_pids.get(worker.run_id):
            self._main_pids[worker.run_id] = await self.systemd.main_pid(worker.unit)
        return self._main_pids[worker.run_id]

    @contextlib.contextmanager
    def shim_connected(self, worker: Worker, send: Send) -> Iterator[None]:
        self._shims[worker.run_id] = send
        try:
            # The last daemon may have died between recording these and sending them. The shim drops repeats.
            for message in self.ledger.store.open_messages(worker.spawn_id):
                if message.state is Delivery.OFFERED:
                    self._send_offer(worker, message)
                if message.interrupted_by:
                    send({"type": "interrupt", "id": message.id})
            self.ledger.unsettled.set()
            self.ledger.wake(worker.id)
            yield
        finally:
            if self._shims.get(worker.run_id) is send:
                del self._shims[worker.run_id]
                if worker.run_id in self._shim_last_seen:
                    self._shim_last_seen[worker.run_id] = self.ledger.tick()
                self.ledger.unsettled.set()

    @contextlib.contextmanager
    def caller_present(self, spawn_id: str) -> Iterator[None]:
        self._callers[spawn_id] += 1
        if settings_loader.get():  # The caller is a job.
            self._preparer.may_wait.add(spawn_id)
        try:
            yield
        finally:
            self._callers -= Counter([spawn_id])

    async def order(self, worker: Worker, order: Json) -> None:
        """One that is not kept. A shim that has lost its daemon comes back within a moment."""
        (await self.ledger.until([worker.id], lambda: self._shims.get(worker.run_id)))(order)

    def interrupt(self, worker: Worker, message: Message, request_id: str) -> None:
        with self.ledger.changing(worker):
            message.interrupted_by = request_id
            self.ledger.store.save_message(message)
            if message.state is Delivery.QUEUED:  # As while a usage limit holds it.
                self.ledger.close(
                    worker, message, Delivery.INTERRUPTED, Reason(code="interrupted", message="it was taken back")
                )
        if message.state is not Delivery.INTERRUPTED and (send := self._shims.get(worker.run_id)):
            send({"type": "interrupt", "id": message.id})

    def keep_timer(self) -> None:
        """Install, change or remove the cleanup timer, beside whatever else is going on."""
        config = self.policy.config
        minutes = config.cleanup_timer_minutes if config.cleanup_timer_enabled else None
        if minutes != self._timer_minutes and not self.home.is_temporary:
            self._timer_minutes = minutes
            self._in_the_background(install.set_timer(self.home, self.systemd, minutes))
            if self.ledger.store.schedules.all():  # A shutdown has stopped their timers.
                self._in_the_background(self.keep_schedules())

    async def keep_schedules(self) -> None:
        async with self._scheduling:
            calendars = {each.id: each.calendar for each in self.ledger.store.schedules.all()}
            await install.set_schedules(self.home, self.systemd, calendars)

    def _in_the_background(self, chore: Awaitable[None]) -> None:
        def done(task: asyncio.Future[None]) -> None:
            self._chores.discard(task)
            if not task.cancelled() and task.exception():
                print(f"a chore failed: {task.exception()}", file=sys.stderr, flush=True)

        self._chores.add(task := asyncio.ensure_future(chore))
        task.add_done_callback(done)

    async def _prepare(self, worker: Worker) -> Prepared:
        has_namespaces = True
        if worker.launch.may_fall_back and worker.launch.hardened:
            # Asked of the host, and never concluded from a failed start, which a worker might bring about.
            with contextlib.closing(await Manager.connect(self.runtime)) as manager:
                unit = f"{self.home.name}-trial-{worker.run_id}.service"
                has_namespaces = await manager.succeeds(unit, namespace_trial(self.runtime))
        return await self._preparer.prepare(worker, has_namespaces=has_namespaces)

    def _on_prepared(self, run_id: str, preparation: asyncio.Task[Prepared]) -> None:
        preparation.exception()  # If the worker is stopped first, nobody asks for it, which asyncio would log.
        if run_id not in self._preparing:  # A stop doesn't wait for the thread, which may have made the folders again.
            self._delete_folders_of(run_id)
        self.ledger.unsettled.set()

    def _delete_folders_of(self, run_id: str) -> None:
        folder = self.home.run_folder(run_id)
        files = folder / "files"
        if _holds_many_files(files):
            # The worker can write there, and deleting what it left must not hold up the daemon.
            with contextlib.suppress(FleetError, OSError):  # Then it is deleted here after all.
                disposal.quarantine(self.home, files)
                self._in_the_background(disposal.empty_quarantine(self.home))
        keepsakes.delete_run_folder(folder)
        delete_tree(self.home.run_plumbing(self.runtime, run_id))

    def _on_units_changed(self) -> None:
        self._units = None
        self.ledger.unsettled.set()

    async def _step(self) -> float | None:
        self.ledger.unsettled.clear()
        units = self._units
        if units is None:
            self._units = units = {}  # A change that comes in meanwhile discards this very dict.
            units |= await self.systemd.units(*self._patterns)
        now, keeper, worker = time.time(), KEEPER_UNITS.partition("*")[0], self.home.worker_units.partition("*")[0]
        self.logins.note_keepers([name for name in units if name.startswith(keeper)], now)
        of_workers = {name: unit for name, unit in units.items() if name.startswith(worker)}
        config, cooldowns = self.policy.config, self._cooldowns(now)
        awaited = {asked for asker, asked in self.post.blocked.values() if asker}
        conditions = act.Conditions(config, self.ledger.tick(), max_workers(config), cooldowns, awaited)
        actions, deadline = reconcile(self._records(units, conditions), of_workers, now, conditions)
        for action in actions:
            await self._act(action)
        return None if deadline is None else conditions.tick + deadline - now

    def _cooldowns(self, now: float) -> dict[str, Cooldown]:
        """Return the cool-downs. One that seems to begin in the future, as the clock was set back, begins now."""
        limits = self.ledger.store.limits
        cooldowns = limits.cooldowns()
        for account, cooldown in cooldowns.items():
            if cooldown.since > now:
                cooldowns[account] = cooldown._replace(since=now, until=now + cooldown.until - cooldown.since)
                limits.cool_down(cooldowns[account])
        return cooldowns

    def _records(self, units: dict[str, Unit], conditions: act.Conditions) -> list[act.Record]:
        """That of an idle worker is kept while nothing about it changes, so that a large fleet costs a step little."""
        store, messages = self.ledger.store, defaultdict(list)
        for message in store.open_messages():
            messages[message.spawn_id].append(message)
        workers, with_letters = self.ledger.awake(), store.mail.workers_with_unread()
        woken = [
            *map(store.worker_of_spawn, messages.keys() - {worker.spawn_id for worker in workers}),
            *map(store.worker_of_mailbox, with_letters and with_letters - {worker.mailbox for worker in workers}),
        ]
        workers += {worker.id: worker for worker in woken if worker and worker.state not in ENDED}.values()
        before = self._idle if conditions.config is self._idle_under else {}
        records, self._idle, self._idle_under = [], {}, conditions.config
        for worker in workers:
            has_letters = bool(with_letters) and worker.mailbox in with_letters
            is_idle = worker.state is State.IDLE and not (has_letters or worker.tethered or worker.at_terminal)
            if not is_idle or worker.spawn_id in messages or worker.run_id not in self._shims:
                records.append(self._record(worker, messages.get(worker.spawn_id, []), has_letters, units))
                continue
            if (record := before.get(worker.id)) is None or record.worker is not worker:
                record = act.Record(worker, quiet_until=lease.quiet_until(act.Record(worker), conditions))
            records.append(self._idle.setdefault(worker.id, record))
        return records

    def _record(self, worker: Worker, messages: list[Message], has_letters: bool, units: dict[str, Unit]) -> act.Record:
        is_alone = (worker.tethered or worker.at_terminal) and worker.spawn_id not in self._callers
        is_postponed = worker.run_id in self._preparer.postponed
        seconds_running = self.ledger.tick() - self._started_at
        return act.Record(
            worker,
            messages,
            shim_connected=worker.run_id in self._shims,
            alone_since=time.time() - seconds_running if is_alone else None,
            cgroup_populated=(
                worker.state is State.STOPPING and worker.cgroup is not None and cgroups.is_populated(worker.cgroup)
            ),
            has_proxy=self.home.proxy_unit(worker.run_id) in units,
            has_letters=has_letters,
            login=self.logins.view(worker) if messages or worker.is_bare else None,
            shim_deadline=self._shim_deadline(worker),
            obstacle=self._obstacle(worker),
            # The time for a handshake does not run while no daemon does, or while the start is postponed.
            start_counts_from=self.ledger.tick() if is_postponed else self._started_at,
        )

    def _shim_deadline(self, worker: Worker) -> float | None:
        if worker.state not in READY or worker.run_id in self._shims:
            return None
        if worker.sandbox == "namespaces" and not self.home.run_plumbing(self.runtime, worker.run_id).exists():
            return 0  # Its sandbox shows the deleted folder of the socket, and will never show the new one.
        return self._shim_last_seen.get(worker.run_id, self._started_at) + _SHIM_AWAY_SECONDS

    def _obstacle(self, worker: Worker) -> str | None:
        if worker.state not in (State.QUEUED, State.HIBERNATED) or worker.at_terminal:
            return None
        return None if programs.locate(worker, self.home, self.policy) else programs.why_missing(worker)

    def _admit(self, action: act.Admit) -> None:
        worker = self.ledger.current(action.worker)
        if worker.held_by:
            self._preparer.may_wait.add(worker.spawn_id)
        program = programs.locate(worker, self.home, self.policy)
        if program and program != worker.launch.command:
            with self._failing(worker), self.ledger.changing(worker):
                programs.add_to_path(worker, self.home, program)
                self.ledger.warn(worker, f"{worker.launch.title} has moved from {worker.launch.command} to {program}")
                worker.launch.command = program
        lifecycle.apply(self.ledger, self.home, action)

    async def _act(self, action: act.Action) -> None:
        # An earlier action may have awaited, so each worker is read again before it is changed.
        ledger = self.ledger
        match action:
            case act.StartUnit(worker):
                await self._start_unit(worker)
            case act.Offer(worker, message):
                worker, now = ledger.current(worker), ledger.store.message(message.id)
                if worker.state in READY and now and now.state is Delivery.QUEUED:
                    self._send_offer(worker, ledger.offer(worker, message.id))
            case act.HandOver(worker):
                if (worker := ledger.current(worker)).state is State.IDLE:
                    self.post.hand_over(worker)
            case act.Interrupt(worker, message):
                if (now := ledger.store.message(message.id)) and now.state in (Delivery.OFFERED, Delivery.SEEN):
                    self.interrupt(ledger.current(worker), now, "budget")
            case act.HandOut(worker, token):
                with self._failing(worker), ledger.changing(worker := ledger.current(worker)):
                    self.logins.hand_out(worker)
                    worker.token = token
            case act.Renew(_, worker, rejected):
                with self._failing(worker):
                    program = programs.locate(worker, self.home, self.policy) or worker.launch.command
                    await self.logins.renew(worker, rejected, program)
                self._on_units_changed()
            case act.Hibernate(worker) if processes.leftovers(worker):
                with ledger.changing(worker := ledger.current(worker)):
                    worker.clock.leftovers_seen = ledger.tick()
            case act.Admit(worker) if keepsakes.is_revoked(self.home, worker.spawn_id):
                ledger.begin_stop(worker, State.STOPPED, recovery.REVOKED)
            case act.Admit():
                self._admit(action)
            case act.GiveUpOnShim(worker) if worker.run_id in self._shims:
                pass  # It has come back since this was decided.
            case act.Expire(worker, reason) if reason.code == "expired" and not self.policy.knows_config:
                pass  # The user's config may give it a longer lease than the defaults do.
            case act.UnitDied(worker, ending):
                log = tail(shim_log(self.home, worker.run_id))
                ledger.begin_stop(worker, State.FAILED, reasons.unit_died(worker, ending, log))
            case act.Finish(worker):
                await self.systemd.forget_failure(worker.unit)
                self._finish(worker)
            case act.StopUnit(unit):
                stopped = ledger.store.worker(self.home.worker_of_unit(unit))
                if stopped and stopped.ending is State.HIBERNATED and (send := self._shims.get(stopped.run_id)):
                    send({"type": "hibernate"})
                await self.systemd.stop(unit)
                self._on_units_changed()
            case act.ReleaseUnit(unit):
                await self.systemd.forget_failure(unit)
                self._on_units_changed()
            case act.OnWorker():
                lifecycle.apply(ledger, self.home, action)

    def _finish(self, worker: Worker) -> None:
        home = self.home
        if keepsakes.is_revoked(home, worker.spawn_id):
            with self.ledger.changing(worker := self.ledger.current(worker)):
                worker.ending, worker.reason = (
                    State.STOPPED,
                    worker.reason if worker.ending is State.STOPPED else recovery.REVOKED,
                )
        lifecycle.finish(self.ledger, worker := self.ledger.current(worker))
        self._preparing.pop(worker.run_id, None)
        self._main_pids.pop(worker.run_id, None)
        self._shim_last_seen.pop(worker.run_id, None)
        self._preparer.may_wait.discard(worker.spawn_id)
        self._delete_folders_of(worker.run_id)
        self._on_units_changed()
        if worker.state not in ENDED:
            keepsakes.save_record(home, worker)
            return
        delete_tree(home.spawn_folder(worker.spawn_id))
        if self.policy.config.prune_runtime_caches_on_stop:
            with contextlib.suppress(FleetError, OSError):
                disposal.quarantine(home, home.conversation_folder(worker.id, worker.conversation.id) / "home/.cache")
            self._in_the_background(disposal.empty_quarantine(home))

    async def _start_unit(self, worker: Worker) -> None:
        if not self.home.worker_socket(self.runtime).exists() and not self.home.is_temporary:
            # Someone has deleted it. This ends the daemon too, and the next one starts the worker.
            await self.systemd.restart(f"{self.home.name}.socket")
            return
        if self.ledger.current(worker).state is not State.STARTING or not (preparation := self.prepared(worker)).done():
            return
        with self._failing(worker):
            prepared = preparation.result()
            keepsakes.save_record(self.home, worker)
            if prepared.slice_properties != self._slice_properties:
                await self.systemd.set_properties(self.home.slice, prepared.slice_properties)
                self._slice_properties = prepared.slice_properties
            await self.systemd.start_transient(worker.unit, prepared.properties, prepared.helpers)
            with self.ledger.changing(worker := self.ledger.current(worker)):
                worker.unit_requested = True
        self._on_units_changed()

    @contextlib.contextmanager
    def _failing(self, worker: Worker) -> Iterator[None]:
        """One worker's trouble fails that worker, and must not take the daemon from the others."""
        try:
            yield
        except FleetError as error:
            if error.code == "systemd" and not isinstance(error, Refused):
                raise  # No answer: the unit may exist or not. The next daemon finds out.
            self.ledger.begin_stop(worker, State.FAILED, Reason.of(error))
        except sqlite3.Error:
            raise
        except Exception as error:
            code.exit_if_replaced(thoroughly=True)
            self.ledger.begin_stop(worker, State.FAILED, Reason(code="internal", message=repr(error)))

    def _send_offer(self, worker: Worker, message: Message) -> None:
        text = self.ledger.store.body(message.id)
        if message.kind == "text":
            # The header also keeps a body that starts with "/" from being run as a command of the harness.
            again = f", repeated after {message.repeated_after}" if message.repeats else ""
            asks = ", who waits for your reply" if message.asked else ", who gets no reply unless you send one"
            sender = f"your teammate {message.sender}{asks}" if message.from_team else message.sender
            text = f"[{message.notice}]\n" * bool(message.notice) + f"[Message from {sender}{again}]\n\n{text}"
        if send := self._shims.get(worker.run_id):
            send(
                {
                    "type": "offer",
                    "id": message.id,
                    "repeat": message.repeats,
                    "kind": message.kind,
                    "text": text,
                }
            )
