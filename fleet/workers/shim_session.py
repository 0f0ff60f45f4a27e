"""Applies what a shim says on one connection to its worker's records, and works out the replies."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Callable

from fleet.credentials.spawn_secrets import remember_secrets
from fleet.errors import ErrorCode, FleetError, shorten
from fleet.model.metering import Metering
from fleet.model.reason import Reason
from fleet.model.states import AWAKE, State
from fleet.model.worker import Worker
from fleet.runner.interface import RunSpec
from fleet.shim.long_strings import was_cut
from fleet.wire import Json
from fleet.wire_types import Event
from fleet.workers import conversation_saving, ledger_checks, record_backup, shim_events
from fleet.workers.charges import model_of, needs_listed_price, use_of
from fleet.workers.core import Core
from fleet.workers.shim_events import EventContext

# A warning or an error is shortened to this length, because the worker's record keeps it.
_MAX_REMARK_CHARS = 20_000


class RunIsOver(Exception):
    """Signals that the shim's run has ended, so that nothing more that it says may be stored."""


class ShimSession:
    """Handles the hello and the events of one connection of a shim. It knows nothing of sockets."""

    def __init__(self, core: Core, worker: Worker, prepare: Callable[[Worker], Awaitable[RunSpec]]) -> None:
        self._core = core
        self._records = core.records
        self._worker = worker
        self._prepare = prepare

    async def on_hello(self, hello: Json, *, cgroup: str, pid: int) -> Json:
        """Record where the shim runs, and return its welcome. That holds the plan, if the shim is still to start."""
        worker = self._current_worker()
        # A run that is stopping gets no plan, and preparing it could make its folders again after their deletion.
        spec = await self._prepare(worker) if hello["needsPlan"] and worker.state is not State.STOPPING else None
        if spec:  # The daemon must redact all that the shim does, such as the output of a key command.
            await remember_secrets(self._core.paths, worker.spawn_id, {*spec.plan["secrets"], *spec.secrets})
        worker = self._current_worker()
        with self._records.workers.changing(worker):
            worker.cgroup = cgroup
            worker.shim_pid = pid
            worker.unit_requested = True
            if spec:
                worker.subscription = spec.subscription
                worker.other_billing = spec.other_billing
                worker.sandbox = spec.sandbox
                rates = worker.metering.reported_rates
                worker.metering = Metering(served_providers=dict(spec.served_providers), reported_rates=rates)
                for warning in filter(None, [*spec.warnings, self._core.observer.tracing.prepare_run(worker)]):
                    self._records.history.warn(worker, warning)
        await self._core.accounting.publish()  # A hook, or a person at a terminal, may call a model before any message.
        plan = spec.plan if spec and worker.state is State.STARTING else None
        welcome = {"type": "welcome", "acked": worker.acked, "plan": plan}
        return {**welcome, "watchdogSeconds": worker.watchdog_seconds} if worker.watchdog_seconds else welcome

    async def on_event(self, message: Json) -> Json:
        """Store one numbered event, and return its acknowledgement. A request for a renewal is answered instead."""
        if message["type"] == "watchdog":
            return self._core.shims.renew(self._current_worker(), message)
        event = message["event"]
        _limit_text(event)
        if event["type"] == "used" and self._worker.launch.placement:
            ledger_checks.bound_report(event)
        context = await self._context_of(event)
        worker = self._current_worker()
        if message["seq"] > worker.acked:
            with self._core.observer.applying(worker, event):
                shim_events.apply(self._records, worker, message["seq"], event, context)
        if event["type"] == "proved":
            await self._core.runner_of(worker).save_sandbox_report(worker, event["findings"])
        elif event["type"] == "ready":
            record_backup.save_record(self._core.paths, worker)
            await self._core.runner_of(worker).note_handshake(worker)
        elif event["type"] == "used":
            await self._core.accounting.publish()
        elif event["type"] == "turnEnded":
            conversation_saving.save_soon(self._core, worker)
        return {"type": "ack", "seq": message["seq"]}

    def on_error(self, error: Exception) -> None:
        """Fail the worker after an error in handling a message, since its shim would send that again for ever."""
        if isinstance(error, FleetError) and error.code == ErrorCode.HOST_UNREACHABLE:
            return  # The message was not at fault, and the shim repeats it over the next link.
        if isinstance(error, FleetError):
            reason = Reason.of(error)
        else:
            traceback.print_exception(error)
            reason = Reason(code=ErrorCode.INTERNAL, message=f"cannot store an event: {error!r}")
        self._records.workers.begin_stop(self._worker, State.FAILED, reason)

    async def _context_of(self, event: Event) -> EventContext:
        """Gather what an event needs. The gateway's records come first, so that a turn's result has all its usage."""
        core = self._core
        context = EventContext(core.config_cache.config)
        if event["type"] == "turnEnded" and event["outcome"] != "answered":
            await core.accounting.until_calls_end(self._worker.spawn_id)
        elif event["type"] in ("used", "turnEnded", "ended"):
            await core.accounting.catch_up_with(self._current_worker())
        if event["type"] == "used" and event["costUsd"] is None:
            use = use_of(event.get("model") or model_of(self._current_worker()))
            return context._replace(listed_rates=await core.runner.listed_rates(use))
        if event["type"] == "ready" and needs_listed_price(self._current_worker()):
            use = use_of(model_of(self._current_worker()))
            return context._replace(listed_rates=await core.runner.listed_rates(use))
        if event["type"] == "turnEnded":
            return context._replace(daily_refusal=core.accounting.daily_refusal())
        if event["type"] == "ended" and event["why"] == "sandbox":
            return context._replace(namespace_fix=await core.runner_of(self._current_worker()).namespace_fix())
        return context

    def _current_worker(self) -> Worker:
        worker = self._records.workers.current(self._worker)
        if worker.state not in AWAKE or worker.run_id != self._worker.run_id:
            raise RunIsOver
        return worker


def _limit_text(event: Json) -> None:
    """Flag a reply that was cut on its way here, and shorten a warning or an error. The event is changed in place."""
    if event.get("outcome") == "answered":
        if was_cut(event["text"]):
            event["isCut"] = True
    elif event["type"] in ("warning", "hindered", "turnEnded", "ended") and not event.get("isCut"):
        event["text"] = shorten(event["text"], _MAX_REMARK_CHARS)
