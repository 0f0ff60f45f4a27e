"""Runs reconcile whenever something changes, and carries out what it says."""

from __future__ import annotations

import asyncio
import contextlib
import fnmatch
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from fleet.errors import FleetError
from fleet.paths import Home, delete_tree, tail
from fleet.sandbox.fallback import namespace_trial
from fleet.store.records import Message, Reason, Worker
from fleet.store.states import Delivery, State
from fleet.systemd import cgroups
from fleet.systemd.manager import Manager, Refused
from fleet.systemd.units import Unit
from fleet.wire import Json
from fleet.workers import reasons
from fleet.workers import reconcile as rules
from fleet.workers.ledger import Ledger
from fleet.workers.logins import KEEPER_UNITS, Logins
from fleet.workers.post import Post
from fleet.workers.prepare import Prepared, delete_run_folder, prepare, shim_log

Send = Callable[[Json], None]


class Supervisor:
    def __init__(self, home: Home, runtime: Path, ledger: Ledger, systemd: Manager) -> None:
        self.home, self.runtime, self.ledger, self.systemd = home, runtime, ledger, systemd
        self.post = Post(ledger)
        self._logins = Logins(home, runtime, systemd)
        self._patterns = (home.worker_units, home.proxy_units, KEEPER_UNITS)
        self._slice_properties: dict[str, Any] = {}
        self._units: dict[str, Unit] | None = None
        # All by run id, and none of it needs to survive a crash.
        self._shims: dict[str, Send] = {}
        self._preparing: dict[str, asyncio.Task[Prepared]] = {}
        self._main_pids: dict[str, int] = {}
        self._callers: Counter[str] = Counter()
        self._started_at = time.time()
        self._deadline: float | None = None

    async def start(self) -> None:
        """Catch up with all that happened while no daemon ran."""
        await self.systemd.watch(self._patterns, self._on_units_changed)
        live = {worker.run_id for worker in self.ledger.store.live_workers()}
        for folder in self.home.run_folder("").glob("*"):
            if folder.name not in live:
                delete_run_folder(folder)
        self.ledger.unsettled.set()
        while self.ledger.unsettled.is_set():
            self._deadline = await self._step()

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._deadline and self._deadline - time.time()):
                    await self.ledger.unsettled.wait()
            self._deadline = await self._step()

    def prepared(self, worker: Worker) -> asyncio.Task[Prepared]:
        if worker.run_id not in self._preparing:
            task = asyncio.create_task(self._prepare(worker))
            task.add_done_callback(lambda _: self.ledger.unsettled.set())
            self._preparing[worker.run_id] = task
        return self._preparing[worker.run_id]

    async def main_pid(self, worker: Worker) -> int:
        if not self._main_pids.get(worker.run_id):
            self._main_pids[worker.run_id] = await self.systemd.main_pid(worker.unit)
        return self._main_pids[worker.run_id]

    @contextlib.contextmanager
    def shim_connected(self, worker: Worker, send: Send) -> Iterator[None]:
        self._shims[worker.run_id] = send
        try:
            # The last daemon may have died between recording these and sending them. The shim drops repeats.
            for message in self.ledger.store.open_messages(worker.run_id):
                if message.state is Delivery.OFFERED:
                    self._send_offer(message)
                if message.interrupted_by:
                    send({"type": "interrupt", "id": message.id})
            self.ledger.unsettled.set()
            yield
        finally:
            if self._shims.get(worker.run_id) is send:
                del self._shims[worker.run_id]

    @contextlib.contextmanager
    def caller_present(self, run_id: str) -> Iterator[None]:
        self._callers[run_id] += 1
        try:
            yield
        finally:
            self._callers -= Counter([run_id])

    def interrupt(self, worker: Worker, message: Message, request_id: str) -> None:
        with self.ledger.changing(worker):
            message.interrupted_by = request_id
            self.ledger.store.save_message(message)
        if send := self._shims.get(worker.run_id):
            send({"type": "interrupt", "id": message.id})

    async def _prepare(self, worker: Worker) -> Prepared:
        has_namespaces = True
        if worker.launch.may_fall_back and worker.launch.hardened:
            # Asked of the host, and never concluded from a failed start, which a worker might bring about.
            with contextlib.closing(await Manager.connect(self.runtime)) as manager:
                unit = f"{self.home.name}-trial-{worker.run_id}.service"
                has_namespaces = await manager.succeeds(unit, namespace_trial(self.runtime))
        return await asyncio.to_thread(prepare, worker, self.home, self.runtime, has_namespaces=has_namespaces)

    def _on_units_changed(self) -> None:
        self._units = None
        self.ledger.unsettled.set()

    async def _step(self) -> float | None:
        self.ledger.unsettled.clear()
        units = self._units
        if units is None:
            self._units = units = {}  # A change that comes in meanwhile discards this very dict.
            units |= await self.systemd.units(*self._patterns)
        now, keepers = time.time(), fnmatch.filter(units, KEEPER_UNITS)
        self._logins.note_keepers(keepers, now)
        of_workers = {name: units[name] for name in fnmatch.filter(units, self.home.worker_units)}
        actions, deadline = rules.reconcile(self._records(units), of_workers, now)
        for action in actions:
            await self._act(action)
        return deadline

    def _records(self, units: dict[str, Unit]) -> list[rules.Record]:
        messages, with_letters = defaultdict(list), self.ledger.store.mail.with_unread("mailbox")
        for message in self.ledger.store.open_messages():
            messages[message.run_id].append(message)
        return [
            rules.Record(
                worker,
                messages[worker.run_id],
                shim_connected=worker.run_id in self._shims,
                alone_since=self._started_at if worker.tethered and worker.run_id not in self._callers else None,
                cgroup_populated=(
                    worker.state is State.STOPPING and worker.cgroup is not None and cgroups.is_populated(worker.cgroup)
                ),
                has_proxy=self.home.proxy_unit(worker.run_id) in units,
                has_letters=worker.mailbox in with_letters,
                login=self._logins.view(worker) if messages[worker.run_id] else None,
            )
            for worker in self.ledger.store.live_workers()
        ]

    async def _act(self, action: rules.Action) -> None:
        # An earlier action may have awaited, so each worker is read again before it is changed.
        match action:
            case rules.StartUnit(worker):
                await self._start_unit(worker)
            case rules.Offer(worker, message):
                worker = self.ledger.current(worker)
                if worker.state is not State.STOPPING:
                    self._send_offer(self.ledger.offer(worker, message.id))
            case rules.HandOver(worker):
                if (worker := self.ledger.current(worker)).state is State.IDLE:
                    self.post.hand_over(worker)
            case rules.HandOut(worker, token):
                with self._failing(worker), self.ledger.changing(worker := self.ledger.current(worker)):
                    self._logins.hand_out(worker)
                    worker.token = token
            case rules.Renew(_, worker, rejected):
                with self._failing(worker):
                    await self._logins.renew(worker, rejected)
                self._on_units_changed()
            case rules.BeginStop(worker, ending, reason):
                self.ledger.begin_stop(worker, ending, reason)
            case rules.UnitDied(worker, ending):
                log = tail(shim_log(self.home, worker.run_id))
                self.ledger.begin_stop(worker, State.FAILED, reasons.unit_died(worker, ending, log))
            case rules.StopUnit(unit):
                await self.systemd.stop(unit)
                self._on_units_changed()
            case rules.Finish(worker):
                await self.systemd.forget_failure(worker.unit)
                self._preparing.pop(worker.run_id, None)
                self._main_pids.pop(worker.run_id, None)
                self.ledger.finish(self.ledger.current(worker))
                delete_run_folder(self.home.run_folder(worker.run_id))
                delete_tree(self.home.run_plumbing(self.runtime, worker.run_id))
                self._on_units_changed()
            case rules.ReleaseUnit(unit):
                await self.systemd.forget_failure(unit)
                self._on_units_changed()

    async def _start_unit(self, worker: Worker) -> None:
        preparation = self.prepared(worker)
        if not preparation.done() or self.ledger.current(worker).state is not State.STARTING:
            return
        with self._failing(worker):
            prepared = preparation.result()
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
        except Exception as error:
            self.ledger.begin_stop(worker, State.FAILED, Reason(code="internal", message=repr(error)))

    def _send_offer(self, message: Message) -> None:
        text = self.ledger.store.body(message.id)
        if message.kind == "text":
            # The header also keeps a body that starts with "/" from being run as a command of the harness.
            again = ", repeated after a login failure" if message.rejected_at else ""
            asks = ", who waits for your reply" if message.asked else ", who gets no reply unless you send one"
            sender = f"your teammate {message.sender}{asks}" if message.from_team else message.sender
            text = f"[{message.notice}]\n" * bool(message.notice) + f"[Message from {sender}{again}]\n\n{text}"
        if send := self._shims.get(message.run_id):
            send(
                {
                    "type": "offer",
                    "id": message.id,
                    "repeat": bool(message.rejected_at),
                    "kind": message.kind,
                    "text": text,
                }
            )
