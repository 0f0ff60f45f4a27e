"""Defines the `intercom` and `choices` commands, with which workers talk to each other, their manager and a person."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.results.intercom import (
    ChoiceAnswerResult,
    ChoiceResult,
    OpenChoicesResult,
    ReplyResult,
    StatusLineResult,
    TargetsResult,
    TeamResult,
)
from fleet.results.messaging import IntercomAskResult, IntercomSendResult

To = Annotated[str, Arg("The recipient, which is a worker's id or the word `manager`.")]
Body = Annotated[str, Arg("The text of the message.", from_file=True)]


@command("intercom send", scope="worker")
async def send(call: Call, to: To, message: Body) -> IntercomSendResult:
    """Send a message to a teammate, one of your workers or your manager, without waiting."""
    return call.services.intercom.send(call.request, to, message)


@command("intercom ask", scope="worker", prints="verbatim")
async def ask(call: Call, to: To, message: Body, *, timeout: Timeout = None) -> IntercomAskResult:
    """Ask a teammate, one of your workers or your manager a question, and wait for the answer."""
    return await call.services.intercom.ask(call.request, to, message, timeout=timeout)


@command("intercom reply", scope="worker", served="default")
async def reply(
    call: Call,
    message: Body,
    *,
    to: Annotated[str | None, Arg("Answer this worker, if several have asked a question.")] = None,
) -> ReplyResult:
    """Answer a question that was put to you."""
    return call.services.intercom.reply(call.request, message, to=to)


@command("intercom team", scope="worker", reads=True)
async def team(call: Call) -> TeamResult:
    """Show who you are, who your manager is, and what each teammate is doing."""
    return call.services.intercom.team(call.request)


@command("intercom list", scope="worker", reads=True)
async def targets(call: Call) -> TargetsResult:
    """List the names that you can send a message to."""
    return call.services.intercom.targets(call.request)


@command("intercom status", scope="worker", served="workers")
async def status(
    call: Call, text: Annotated[str, Arg("One short line that says what you are doing.")]
) -> StatusLineResult:
    """Set the line that tells your manager what you are doing."""
    return call.services.intercom.set_status_line(call.request, text)


@command("choices present", scope="worker", served="workers")
async def present(
    call: Call,
    question: Annotated[str, Arg("The question that a person must decide.")],
    choices: Annotated[list[str], Arg("The answers to choose from. Give between 2 and 10.", "CHOICE")],
    *,
    timeout: Timeout = None,
) -> ChoiceResult:
    """Ask a person to choose between several answers, and wait for the choice."""
    return await call.services.questions.present(call.request, question, choices, timeout=timeout)


@command("choices list", reads=True)
async def list_choices(call: Call) -> OpenChoicesResult:
    """List the questions that are waiting for a person's answer."""
    return call.services.questions.open_choices(call.request)


@command("choices answer", served="people", needs=("saved_settings",))
async def answer(
    call: Call,
    id: Annotated[str, Arg("The id of the question, or of the worker that asked it.")],
    choice: Annotated[str, Arg("The answer, as the text or the number of one of the question's choices.")],
) -> ChoiceAnswerResult:
    """Answer a worker's question by picking one of its choices."""
    return await call.services.questions.answer(call.request, id, choice)
