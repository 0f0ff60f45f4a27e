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

To = Annotated[str, Arg("A worker's id, or `manager`.")]
Body = Annotated[str, Arg("What to say.", from_file=True)]


@command("intercom send", scope="worker")
async def send(call: Call, to: To, message: Body) -> IntercomSendResult:
    """Tell a teammate, a worker of yours, or your manager something, without waiting."""
    return call.services.intercom.send(call.request, to, message)


@command("intercom ask", scope="worker", prints="verbatim")
async def ask(call: Call, to: To, message: Body, *, timeout: Timeout = None) -> IntercomAskResult:
    """Ask a teammate, a worker of yours, or your manager, and wait for the answer."""
    return await call.services.intercom.ask(call.request, to, message, timeout=timeout)


@command("intercom reply", scope="worker", served="default")
async def reply(
    call: Call, message: Body, *, to: Annotated[str | None, Arg("Who asked, if several did.")] = None
) -> ReplyResult:
    """Answer a question that was put to you."""
    return call.services.intercom.reply(call.request, message, to=to)


@command("intercom team", scope="worker", reads=True)
async def team(call: Call) -> TeamResult:
    """Show who you are, who your manager is, and what each of your team is doing."""
    return call.services.intercom.team(call.request)


@command("intercom list", scope="worker", reads=True)
async def targets(call: Call) -> TargetsResult:
    """List the names that you can send to."""
    return call.services.intercom.targets(call.request)


@command("intercom status", scope="worker", served="workers")
async def status(call: Call, text: Annotated[str, Arg("One short line.")]) -> StatusLineResult:
    """Say what you are doing, for your manager's list."""
    return call.services.intercom.set_status_line(call.request, text)


@command("choices present", scope="worker", served="workers")
async def present(
    call: Call,
    question: Annotated[str, Arg("What a person must decide.")],
    choices: Annotated[list[str], Arg("2 to 10 answers to choose from.", "CHOICE")],
    *,
    timeout: Timeout = None,
) -> ChoiceResult:
    """Put a question with choices to a person, and wait for the answer."""
    return await call.services.questions.present(call.request, question, choices, timeout=timeout)


@command("choices list", reads=True)
async def list_choices(call: Call) -> OpenChoicesResult:
    """List the questions that wait for a person."""
    return call.services.questions.open_choices(call.request)


@command("choices answer", served="people")
async def answer(
    call: Call,
    id: Annotated[str, Arg("The question's id, or its worker's.")],
    choice: Annotated[str, Arg("One of its choices, or that one's number.")],
) -> ChoiceAnswerResult:
    """Answer a worker's question."""
    return call.services.questions.answer(call.request, id, choice)
