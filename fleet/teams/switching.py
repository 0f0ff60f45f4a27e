"""Carries out `--on-limit switch`: a worker on another harness answers the messages that a usage limit holds.

The message stays open on its own worker, and is closed with the stand-in's outcome, so whoever waits for it needs to
know nothing of this. Each stand-in's ids follow from the message's, so a new daemon finds it and goes on waiting.
"""

from __future__ import annotations

import asyncio
import itertools
import sqlite3
import time
from dataclasses import replace
from typing import NoReturn

import tenacity

from fleet.credentials.environment import saved_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import as_fleet_error, stable_id
from fleet.model.launch import Budget
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import OPEN, Delivery, State
from fleet.model.worker import Worker
from fleet.reconcile.budgets import left_of
from fleet.teams import forks
from fleet.workers import admission, budgets, conversation_saving, cooldowns, grant_notices, recap
from fleet.workers.admission import SpawnRequest
from fleet.workers.changes import JOURNAL
from fleet.workers.core import Core
from fleet.workers.worker_records import switched_copy_id


async def switch_forever(core: Core) -> NoReturn:
    """Hand each message that a usage limit holds to a stand-in, if its worker has `--on-limit switch`.

    This also continues the switches that an earlier daemon began.
    """
    begun: dict[str, asyncio.Task[None]] = {}

    def next_switch() -> _Switch | None:
        for worker in core.records.workers.awake_cache.matching(_may_switch):
            message = _message_to_switch(core, worker)
            if message and message.id not in begun:
                return _Switch(core, worker, message.id)
        return None

    while True:
        switch = await core.records.changes.until([JOURNAL], next_switch)
        for message_id in [each for each, task in begun.items() if task.done()]:
            del begun[message_id]
        begun[switch.message_id] = asyncio.create_task(switch.carry_out())


def _may_switch(worker: Worker) -> bool:
    return worker.launch.on_limit == "switch" and worker.state is not State.STOPPING


def _message_to_switch(core: Core, worker: Worker) -> Message | None:
    message = next(iter(core.records.store.open_messages(worker.spawn_id)), None)
    if message is None or message.state is not Delivery.QUEUED or message.kind != "text" or message.is_checkpoint:
        return None
    is_held = worker.state is State.WAITING and worker.limited_until is not None and not worker.over_budget
    return message if message.switch == "under_way" or (is_held and message.switch is None) else None


class _Switch:
    """Gets one held message answered by a stand-in, which is a temporary worker on another harness.

    Each other harness is tried at most once.
    """

    def __init__(self, core: Core, worker: Worker, message_id: str) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._worker_at_start = worker
        self.message_id = message_id
        self._tried = {worker.launch.harness}
        # Why each harness that was considered has not answered.
        self._problems: list[str] = []

    @property
    def _worker(self) -> Worker:
        return self._records.workers.current(self._worker_at_start)

    def _held_message(self) -> Message | None:
        """Return the message that is being switched, or None if `interrupt` or `stop` has withdrawn it."""
        message = self._store.message(self.message_id)
        return message if message and message.state is Delivery.QUEUED else None

    # The database cannot be written while the disk is full.
    @tenacity.retry(retry=tenacity.retry_if_exception_type(sqlite3.Error), wait=tenacity.wait_fixed(2))
    async def carry_out(self) -> None:
        """Try stand-ins until one answers the message. If none does, the message goes back to its own worker."""
        if message := self._held_message():
            with self._records.workers.changing(self._worker):
                message.switch = "under_way"
                self._store.save_message(message)
        try:
            for number in itertools.count():
                if not await self._try_stand_in(stable_id(self.message_id, "switch", number)):
                    break
        except sqlite3.Error:
            raise
        except Exception as error:
            self._problems.append(as_fleet_error(error).message)
        self._give_up()

    async def _try_stand_in(self, spawn_id: str) -> bool:
        """Give the message to one stand-in, and return whether another should be tried."""
        workers = self._records.workers
        with self._core.callers.present(spawn_id):
            stand_in = self._store.worker_of_spawn(spawn_id) or await self._admit(spawn_id)
            if stand_in is None:
                return False
            self._tried.add(stand_in.launch.harness)
            answer = await self._until_answered(stand_in)
            workers.begin_stop(stand_in, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its task ended"))
            stand_in = await workers.until_ended(stand_in)
        failure = answer.reason if answer else stand_in.reason
        is_unusable = failure is not None and failure.code != ErrorCode.STOPPED and not stand_in.became_ready
        if failure and (is_unusable or failure.code in (ErrorCode.RATE_LIMIT, ErrorCode.AUTH, ErrorCode.BILLING)):
            self._problems.append(f"{stand_in.launch.title}: {failure.message}")
            answer = None
        self._take_result(stand_in, answer)
        return self._held_message() is not None and (failure is None or failure.code != ErrorCode.STOPPED)

    async def _admit(self, spawn_id: str) -> Worker | None:
        """Admit a stand-in on the first harness that routing offers and that can take the worker's settings."""
        if self._held_message() is None:
            return None
        planned = await admission.plan(self._core, self._request(spawn_id, None))
        for candidate in planned.route.candidates:
            if candidate.harness in self._tried:
                continue
            self._tried.add(candidate.harness)
            try:
                if candidate.objection:
                    raise candidate.objection
                return await self._admit_on(spawn_id, candidate.harness)
            except FleetError as error:
                self._problems.append(f"{candidate.harness}: {error.message}")
        return None

    async def _admit_on(self, spawn_id: str, harness: str) -> Worker:
        """Admit a stand-in on a harness.

        The caller sees only the first worker, so the stand-in's warnings and lost grants are recorded on that worker.
        """
        spawn = self._request(spawn_id, harness)
        planned = await admission.plan(self._core, spawn)
        await conversation_saving.save(self._core, self._worker)  # The attachments are copied at home.
        told = recap.of_conversation(self._store, self._worker)
        spawn, about_attachments = await forks.with_attachments(
            self._core, self._worker, spawn, told=told, is_stand_in=True
        )
        notice = recap.with_recap(f"{spawn.notice} {about_attachments}".strip(), told)
        try:
            stand_in = await admission.admit(self._core, spawn._replace(notice=notice))
        except FleetError:
            self._core.runner.quarantine(self._core.paths.conversation_folder(spawn.worker_id or "", spawn_id))
            raise
        worker = self._worker
        with self._records.workers.changing(worker):
            for warning in (*forks.lost_grants(worker.launch, planned.launch), *planned.warnings):
                if warning not in worker.warnings:
                    self._records.history.warn(worker, f"{stand_in.id}: {warning}")
        return stand_in

    def _request(self, spawn_id: str, harness: str | None) -> SpawnRequest:
        """Return the spawn of a stand-in, which works in the worker's own folder with the rest of its budget."""
        worker = self._worker
        left = left_of(worker.launch.budget, worker)
        if any(amount <= 0 for amount in left.values()):
            raise FleetError(ErrorCode.BUDGET, "its budget is used up")
        options = forks.options_like(self._core, worker, harness=worker.launch.harness, model=None)
        options = replace(options, harness=harness, restart=None, on_limit="fail", budget=Budget.model_validate(left))
        worker_id = f"{worker.id[:50]}-{harness}"[:73]
        parent = self._store.worker_of_mailbox(worker.parent) if worker.parent else None
        caller = Principal(worker.manager, parent)
        unread = grant_notices.removed_from(recap.without_recaps(worker.notice))
        notice = (
            f"You stand in for the worker {worker.id}, which has met a usage limit. You are in its folder, where it "
            f"may have done part of what the next message asks. {unread}"
        )
        return SpawnRequest(
            spawn_id=spawn_id,
            worker_id=f"{worker_id}-{spawn_id[:6]}" if self._store.worker(worker_id) else worker_id,
            task=None,
            options=forks.within_rights_of(self._core, caller, options),
            fresh=False,
            tethered=True,
            caller=caller,
            caller_cwd=worker.launch.cwd,
            env=saved_environment(self._core.paths, worker.spawn_id),
            notice=notice.strip(),
        )

    async def _until_answered(self, stand_in: Worker) -> Message | None:
        """Send the stand-in a copy of the message, and wait for its outcome.

        Return the closed copy, or None if the original message was withdrawn first.
        """
        copy_id = switched_copy_id(stand_in.spawn_id)
        if self._store.message(copy_id) is None:
            message = self._held_message()
            if message is None or stand_in.ended_at or stand_in.state is State.STOPPING:
                return None
            self._send_copy(message, stand_in, copy_id)

        def is_over() -> bool | None:
            copy = self._store.message(copy_id)
            return None if copy and copy.state in OPEN and self._held_message() else True

        worker = self._worker
        # The worker keeps its place while it waits, so the stand-in may exceed maxWorkers.
        with self._core.messaging.waiting(Principal(worker.id, worker), copy_id, stand_in):
            await self._records.changes.until([worker.id, stand_in.id], is_over)
        copy = self._store.message(copy_id)
        return copy if copy and copy.state not in OPEN else None

    def _send_copy(self, message: Message, stand_in: Worker, copy_id: str) -> None:
        # The copy has no mailbox, because its sender gets the outcome through the original.
        copy = Message.to(stand_in, copy_id, sender=message.sender, switched_from=message.worker)
        worker = self._worker
        text = f"{worker.id} has met a usage limit, so {stand_in.id} takes its message on {stand_in.launch.title}"
        with self._records.workers.changing(worker):
            self._records.messages.enqueue(
                stand_in, copy, self._store.body(message.id), self._store.attachments(message.id)
            )
            self._records.history.warn(worker, text)
            self._records.inboxes.tell_manager(worker, "notice", text)

    def _take_result(self, stand_in: Worker, answer: Message | None) -> None:
        """Charge a stand-in's usage to the first worker, and give that worker a recap of what the stand-in did.

        If there is an `answer`, the original message is closed with it. A repeat for the same stand-in does nothing.
        """
        worker, message = self._worker, self._store.message(self.message_id)
        if (
            message is None
            or stand_in.spawn_id in message.stand_ins
            or not self._store.worker_of_spawn(worker.spawn_id)
        ):
            return
        with self._records.workers.changing(worker):
            message.stand_ins.append(stand_in.spawn_id)
            message.usage += stand_in.spent
            self._store.save_message(message)
            worker.spent += stand_in.spent
            worker.spent_by_children += stand_in.spent_by_children
            worker.turns_by_children += stand_in.turns_by_children
            # The controllers above both workers have been charged for these turns already.
            worker.turns += stand_in.turns
            worker.turns_charged += stand_in.turns
            self._pass_on_warnings(stand_in, worker)
            if stand_in.turns:
                told = recap.of_conversation(self._store, stand_in)
                self._records.history.append_transcript(worker, recap.RECAP, stand_in.id, told)
                notice = f"While a usage limit held you, the worker {stand_in.id} worked in your folder."
                worker.notice = f"{worker.notice[-recap.MOST_CHARS :]} {recap.with_recap(notice, told)}".strip()
            if answer and message.state is Delivery.QUEUED:
                message.state = Delivery.OFFERED  # A message is answered only from this state.
                self._store.save_message(message)
                message.statement, message.is_cut, message.questions = answer.statement, answer.is_cut, answer.questions
                self._records.messages.close(worker, message, answer.state, answer.reason, self._store.reply(answer.id))
            budgets.check(self._records, worker)

    def _pass_on_warnings(self, stand_in: Worker, worker: Worker) -> None:
        """Copy a stand-in's warnings to the first worker, which is the only worker that the caller sees."""
        for warning in stand_in.warnings:
            if warning.startswith(f"{worker.id} can also write to "):
                continue  # The first worker is held, so the two cannot collide.
            text = f"{stand_in.id}: {warning}"
            if warning not in worker.warnings and self._records.history.warn(worker, text) and not worker.tethered:
                self._records.inboxes.tell_manager(worker, "notice", f"warning: {text}")

    def _give_up(self) -> None:
        """Record that no stand-in answered. The message then waits out the limit, or fails if `run` sent it."""
        worker, message = self._worker, self._held_message()
        if message is None:
            return
        why = "; ".join(self._problems) or "routing.preference names no other"
        text = f"no other harness could take over from {worker.id} ({why})"
        with self._records.workers.changing(worker):
            message.switch = "failed"
            self._store.save_message(message)
            self._records.history.warn(worker, text)
            if worker.tethered:
                reason = cooldowns.describe(worker, worker.limited_until or time.time())
                reason.hint = "run it again with --on-limit wait"
                self._records.messages.close(worker, message, Delivery.FAILED, reason)
            else:
                self._records.inboxes.tell_manager(worker, "notice", f"{text}, so it waits for the limit to pass")
