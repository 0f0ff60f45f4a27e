"""send, ask, wait and interrupt."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import Timeout, WorkerId, check_text, check_timeout, within
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.records import Message, Worker

_INTERRUPT_SECONDS = 30

Text = Annotated[str, Arg("The message.", from_file=True)]
Steer = Annotated[bool, Arg("Reach a busy worker during its turn, instead of after it.")]


@command("send")
async def send(call: Call, id: WorkerId, text: Text, *, steer: Steer = False) -> Json:
    """Send a worker a message, without waiting for its reply.

    The message is stored before this returns. A busy worker gets it after its turn.
    """
    worker, message = _post(call, id, text, steer)
    return {"worker": views.worker(call.fleet.ledger.store, worker), "message": views.message(message)}


@command("ask")
async def ask(call: Call, id: WorkerId, text: Text, *, steer: Steer = False, timeout: Timeout = None) -> Json:
    """Send a worker a message, and print its reply to that message."""
    check_timeout(timeout)
    ledger = call.fleet.ledger
    worker, message = _post(call, id, text, steer)

    def late() -> FleetError:
        hint = f"the message still stands; get the reply with `agent_fleet wait {worker.id}`"
        view = views.worker(ledger.store, ledger.current(worker))
        return FleetError("timeout", f"{worker.id} did not answer in {timeout:g} s", hint, worker=view)

    closed = await within(call, timeout, ledger.until_closed(worker, message.id), late)
    return views.outcome(ledger.store, ledger.current(worker), closed)


@command("wait")
async def wait(
    call: Call,
    ids: Annotated[list[str], Arg("The workers' ids.", "ID")],
    *,
    any: Annotated[bool, Arg("Return as soon as one is done.")] = False,
    timeout: Timeout = None,
) -> Json:
    """Wait until workers are idle or have ended, and print their latest replies.

    It fails if one of them failed, or did not answer its latest message.
    """
    from fleet.store.states import ENDED, State

    check_timeout(timeout)
    ledger, store = call.fleet.ledger, call.fleet.ledger.store
    workers = list({worker.id: worker for worker in map(ledger.find, ids)}.values())

    def is_done(worker: Worker) -> bool:
        return worker.state in ENDED or (worker.state is State.IDLE and not store.open_messages(worker.run_id))

    def enough_done() -> list[Worker] | None:
        done = list(filter(is_done, map(ledger.current, workers)))
        return done if len(done) == len(workers) or (any and done) else None

    def late() -> FleetError:
        now = list(map(ledger.current, workers))
        busy = ", ".join(worker.id for worker in now if not is_done(worker))
        shown = [views.worker_with_reply(store, worker) for worker in now]
        return FleetError("timeout", f"still busy after {timeout:g} s: {busy}", "wait again", workers=shown)

    done = await within(call, timeout, ledger.until(workers, enough_done), late)
    result = {"workers": [views.worker_with_reply(store, worker) for worker in done]}
    for worker in done:
        last = store.last_message(worker.run_id)
        if last and last.reason:
            raise views.failure(f"{worker.id} did not answer", last.reason, result)
        if worker.state in (State.FAILED, State.LOST) and worker.reason:
            raise views.failure(f"{worker.id} has ended", worker.reason, result)
    return result


@command("interrupt")
async def interrupt(call: Call, id: WorkerId) -> Json:
    """End a worker's current turn and the commands that it is running.

    The worker stays, and goes on to its next queued message.
    """
    ledger = call.fleet.ledger
    worker = ledger.find(id)
    # A request that is repeated after a crash must not hit the next turn.
    target = ledger.store.message_interrupted_by(worker.run_id, call.id)
    if target is None:
        target = next((m for m in ledger.store.open_messages(worker.run_id) if m.kind == "text"), None)
        if target:
            call.fleet.interrupt(worker, target, call.id)

    def late() -> FleetError:
        message = f"{worker.id} did not end its turn in {_INTERRUPT_SECONDS} s"
        return FleetError("timeout", message, f"stop it: agent_fleet stop {worker.id}")

    closed = target and await within(call, _INTERRUPT_SECONDS, ledger.until_closed(worker, target.id), late)
    view = views.worker(ledger.store, ledger.current(worker))
    return {"worker": view, "interrupted": closed is not None and closed.state == "interrupted"}


def _post(call: Call, worker_id: str, text: str, steer: bool) -> tuple[Worker, Message]:
    from fleet.store.records import Message

    check_text("message", text)
    worker = call.fleet.ledger.find(worker_id)
    message = Message(
        id=call.id, worker=worker.id, run_id=worker.run_id, sender=call.caller, steer=steer, created_at=time.time()
    )
    return worker, call.fleet.ledger.post(worker, message, text)
