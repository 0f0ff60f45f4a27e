"""Carries out the actions that the reconcile rules return."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator

from fleet import upgrade_guard
from fleet.credentials import environment
from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.unit import Exit
from fleet.model.unit_errors import is_unanswered
from fleet.model.worker import Worker
from fleet.reconcile import actions, reasons
from fleet.runner.interface import Runner
from fleet.supervisor.preparation import Preparer
from fleet.supervisor.unit_cache import UnitCache
from fleet.workers import conversation_saving, lifecycle, record_backup, run_ending
from fleet.workers.core import Core


class ActionExecutor:
    """Carries out the part of each action that concerns the host or a shim. `lifecycle` changes the records.

    Other tasks run whenever this awaits, so the record in an action may be stale, and is read again before a change.
    """

    def __init__(self, core: Core, runner: Runner, units: UnitCache, preparer: Preparer) -> None:
        self._core = core
        self._paths = core.paths
        self._records = core.records
        self._runner = runner
        self._units = units
        self._preparer = preparer

    async def carry_out(self, action: actions.Action) -> None:
        """Carry out one action, or skip it if it no longer applies."""
        match action:
            case actions.BeginRun():
                await self._begin_run(action)
            case actions.StartUnit(worker):
                await self._start_unit(worker)
            case actions.Offer(worker, message):
                await self._core.accounting.publish()  # The gateway must know the budgets before the first call.
                self._offer(worker, message)
            case actions.DeliverInbox(worker):
                self._deliver_inbox(worker)
            case actions.Interrupt(worker, message):
                self._interrupt(worker, message)
            case actions.InstallToken(worker, token):
                await self._install_token(worker, token)
            case actions.RenewLogin(_, worker, rejected):
                await self._renew_login(worker, rejected)
            case actions.Hibernate():
                await self._hibernate(action)
            case actions.RestartForGrant(worker):
                lifecycle.restart_for_grant(self._records, worker, await self._runner.leftover_processes(worker))
            case actions.GiveUpOnShim(worker) if self._core.shims.is_connected(worker):
                pass  # The shim has come back since this was decided.
            case actions.Expire(_, reason) if self._may_have_longer_lease(reason):
                pass
            case actions.UnitDied(worker, unit_exit):
                await self._report_dead_unit(worker, unit_exit)
            case actions.StopUnit(unit):
                await self._stop_unit(unit)
            case actions.ReleaseUnit(unit):
                await self._runner.forget_failure(unit)
                self._units.invalidate()
            case actions.Finish(worker):
                await self._finish(worker)
            case actions.OnWorker():
                lifecycle.apply(self._records, self._paths, action)

    async def _begin_run(self, action: actions.BeginRun) -> None:
        worker = self._records.workers.current(action.worker)
        if environment.is_revoked(self._paths, worker.spawn_id):
            self._records.workers.begin_stop(worker, State.STOPPED, reasons.REVOKED)
            return
        if worker.held_by:
            self._core.callers.may_wait.add(worker.spawn_id)
        # Another host looks for the program as it prepares each run.
        program = None if worker.launch.placement else await self._core.runner.find_program(worker)
        if program and program != worker.launch.command:
            with self._failing_only(worker):
                await self._core.runner.add_to_path(worker, program)
                lifecycle.note_moved_program(self._records, worker, program)
        lifecycle.apply(self._records, self._paths, action)

    async def _start_unit(self, worker: Worker) -> None:
        if not worker.runs_on and await self._core.runner.repair_worker_socket():
            return  # The repair ends this daemon, and the next one starts the worker.
        if self._records.workers.current(worker).state is not State.STARTING:
            return
        preparation = self._preparer.preparation_of(worker)
        if not preparation.done():
            return  # Its end asks for another pass of the loop.
        with self._failing_only(worker):
            spec = preparation.result()
            record_backup.save_record(self._paths, worker)
            await self._runner.start_run(worker.unit, spec)
            lifecycle.note_unit_requested(self._records, worker)
        self._units.invalidate()

    def _offer(self, worker: Worker, message: Message) -> None:
        worker = self._records.workers.current(worker)
        stored = self._records.store.message(message.id)
        if worker.state in READY and stored and stored.state is Delivery.QUEUED:
            self._core.shims.send_offer(worker, self._records.messages.offer(worker, message.id))

    def _deliver_inbox(self, worker: Worker) -> None:
        worker = self._records.workers.current(worker)
        if worker.state is State.IDLE:
            self._core.messaging.deliver_inbox(worker)

    def _interrupt(self, worker: Worker, message: Message) -> None:
        stored = self._records.store.message(message.id)
        if stored and stored.state in (Delivery.OFFERED, Delivery.SEEN):
            self._core.shims.interrupt(self._records.workers.current(worker), stored, "budget")

    async def _install_token(self, worker: Worker, fingerprint: str) -> None:
        with self._failing_only(worker):
            await self._runner.install_token(self._records.workers.current(worker))
            lifecycle.note_token(self._records, worker, fingerprint)

    async def _renew_login(self, worker: Worker, rejected: str | None) -> None:
        with self._failing_only(worker):
            await self._runner.renew_login(worker, rejected)
        self._units.invalidate()

    async def _hibernate(self, action: actions.Hibernate) -> None:
        if await self._runner.leftover_processes(action.worker):
            lifecycle.note_leftovers(self._records, action.worker)
        else:
            lifecycle.apply(self._records, self._paths, action)

    def _may_have_longer_lease(self, reason: Reason) -> bool:
        """Return whether a lease has run out only by the defaults, because the user's config could not be read."""
        return reason.code == ErrorCode.EXPIRED and not self._core.config_cache.knows_config

    async def _report_dead_unit(self, worker: Worker, unit_exit: Exit) -> None:
        shim_log = await self._runner.shim_log(worker.run_id)
        namespace_fix = await self._runner.namespace_fix()
        reason = reasons.unit_died(worker, unit_exit, shim_log, namespace_fix=namespace_fix)
        self._records.workers.begin_stop(worker, State.FAILED, reason)

    async def _stop_unit(self, unit: str) -> None:
        worker = self._records.store.worker(self._paths.worker_of_unit(unit))
        if worker and worker.unit == unit and worker.ending is State.HIBERNATED:
            self._core.shims.send_if_connected(worker, {"type": "hibernate"})
        await self._runner.stop_unit(unit)
        self._units.invalidate()

    async def _finish(self, worker: Worker) -> None:
        """End a run that has no processes left. Its folders go first, so whoever waits for the end finds them gone."""
        await self._runner.forget_failure(worker.unit)
        self._preparer.forget(worker)
        await self._runner.delete_run(worker.run_id)

        worker = run_ending.record_end(self._core, worker)
        self._units.invalidate()
        conversation_saving.save_soon(
            self._core, worker
        )  # A turn that was cut short, or a person, may have added to it.
        if worker.state in ENDED and self._core.config_cache.config.prune_runtime_caches_on_stop:
            await self._runner.prune_cache(worker)

    @contextlib.contextmanager
    def _failing_only(self, worker: Worker) -> Iterator[None]:
        """Fail this worker if the block raises an error, so that the daemon goes on for the others."""
        try:
            yield
        except FleetError as error:
            if is_unanswered(error) or error.code == ErrorCode.HOST_UNREACHABLE:
                raise  # The unit may exist or not. The next daemon, or the next link, finds out.
            self._records.workers.begin_stop(worker, State.FAILED, Reason.of(error))
        except sqlite3.Error:
            raise
        except Exception as error:
            upgrade_guard.exit_if_replaced(thoroughly=True)
            self._records.workers.begin_stop(worker, State.FAILED, Reason(code=ErrorCode.INTERNAL, message=repr(error)))
