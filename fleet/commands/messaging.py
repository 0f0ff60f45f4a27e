"""Defines the commands that message workers: send, ask, broadcast, wait and interrupt."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Attach, OutputSchema, Timeout, WorkerId
from fleet.commands.local.attachments import send_with_attachments
from fleet.commands.local.output_schema import send_with_files
from fleet.commands.registry import Arg, command
from fleet.results.messaging import AskResult, BroadcastResult, InterruptResult, SendResult, WaitResult

Text = Annotated[str, Arg("The text of the message.", from_file=True)]
Steer = Annotated[
    bool,
    Arg(
        "Deliver the message during a busy worker's turn.",
        details="Without this flag, the message waits until the turn ends.",
    ),
]


@command(
    "send",
    scope="controller",
    served="default",
    needs=("manager_process", "declared_workers"),
    around=send_with_attachments,
)
async def send(call: Call, id: WorkerId, text: Text, *, steer: Steer = False, attach: Attach = None) -> SendResult:
    """Send a worker a message. Its reply goes to your inbox.

    The message is stored before the command returns. A busy worker gets the message after its current turn.
    """
    return call.services.messaging.send(call.request, id, text, steer=steer, attach=attach)


@command(
    "ask",
    scope="controller",
    served="default",
    needs=("manager_process", "declared_workers"),
    prints="verbatim",
    around=send_with_files,
)
async def ask(
    call: Call,
    id: WorkerId,
    text: Text,
    *,
    steer: Steer = False,
    attach: Attach = None,
    timeout: Timeout = None,
    output_schema: OutputSchema = None,
) -> AskResult:
    """Send a worker a message, and wait for its reply.

    If the wait times out, run the same command again to go on waiting. The worker does not get the message twice.
    """
    return await call.services.messaging.ask(
        call.request, id, text, steer=steer, attach=attach, timeout=timeout, output_schema=output_schema
    )


@command("broadcast", scope="controller", served="default")
async def broadcast(call: Call, text: Text, *, steer: Steer = False) -> BroadcastResult:
    """Send a message to each of your live workers.

    When the operator runs this command, the message goes to the workers that have no other manager. A worker whose
    harness does not support `--steer` gets the message after its current turn.
    """
    return call.services.messaging.broadcast(call.request, text, steer=steer)


@command("wait", scope="controller", served="default", reads=True, needs=("declared_workers",), prints="verbatim")
async def wait(
    call: Call,
    ids: Annotated[
        list[str] | None,
        Arg("The workers to wait for. By default, these are all of yours that are busy or have news.", "ID"),
    ] = None,
    *,
    any: Annotated[bool, Arg("Return as soon as any one worker is done.")] = False,
    timeout: Timeout = None,
) -> WaitResult:
    """Wait until workers are done or ask a question, and get their latest replies.

    The command fails if one of the workers has failed, or did not answer its latest message.
    """
    reading = await call.services.waiting.wait(call.request, ids, any_one=any, timeout=timeout)
    return call.services.requests.acknowledge(call.request, reading)


@command("interrupt", scope="controller", served="default", destroys=True)
async def interrupt(call: Call, id: WorkerId) -> InterruptResult:
    """End a worker's current turn and the commands that it is running.

    The worker keeps running, and goes on to its next queued message.
    """
    return await call.services.messaging.interrupt(call.request, id)
