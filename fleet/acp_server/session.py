"""Runs the prompts of one of the editor's sessions as the turns of one worker."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable

import acp
from acp import schema

from fleet.acp_server.daemon_calls import DaemonCalls, folder_of, is_in_a_turn, sandbox_of
from fleet.acp_server.loading import FLAGS_FOR_RESUMING
from fleet.acp_server.prompts import Prompt
from fleet.acp_server.transcript import TranscriptStream
from fleet.acp_server.updates import note
from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED
from fleet.wire import Json
from fleet.workers.grant_requests import APPROVE, CHOICES, DENY

_STOP_REASONS: dict[str, schema.StopReason] = {
    ErrorCode.INTERRUPTED: "cancelled",
    ErrorCode.CUT: "max_tokens",
    ErrorCode.REFUSAL: "refusal",
}
_OPTIONS = [
    schema.PermissionOption(option_id=APPROVE, name="Allow until this session is closed", kind="allow_once"),
    schema.PermissionOption(option_id=DENY, name="Deny", kind="reject_once"),
]


class Session:
    """Connects a session to the worker that has the session's id. `flags` are the server's flags of `spawn`."""

    def __init__(self, editor: acp.Client, daemon: DaemonCalls, worker_id: str, *, folder: str, flags: Json) -> None:
        self.id = worker_id
        self.folder = folder
        self.transcript = TranscriptStream(editor, daemon, worker_id)
        # Whether this server has started the worker, and so stops it at the end.
        self.has_spawned = False
        # An editor drops the updates of a session that it is still opening, so these are shown with the next prompt.
        self.notes: list[str] = []
        self._editor = editor
        self._daemon = daemon
        self._flags = flags
        self._is_cancelled = asyncio.Event()

    async def prompt(self, prompt: Prompt) -> schema.StopReason:
        """Give the worker a message, stream its turn, and return why the turn ended. A failure raises `FleetError`."""
        if self.transcript.is_answering_prompt:
            raise FleetError(ErrorCode.BUSY, f"{self.id} is still answering a prompt", "wait for it, or cancel it")
        self.transcript.is_answering_prompt = True
        self._is_cancelled.clear()
        try:
            await self._deliver(prompt)
            return await self._follow_turn()
        finally:
            self.transcript.is_answering_prompt = False

    def cancel(self) -> None:
        """Have the prompt that is being answered interrupt the worker's turn."""
        self._is_cancelled.set()

    async def close(self) -> None:
        """Stop the worker if this server has started it. Its conversation and its workspace are kept."""
        self.cancel()
        self.transcript.close()
        if self.has_spawned:
            await self._daemon.call("stop", {"ids": [self.id]})

    async def _deliver(self, prompt: Prompt) -> None:
        """Send a prompt as the answer to the worker's open question, or else as a new message."""
        worker = await self._daemon.worker(self.id)
        if worker["state"] in ENDED:
            flags = {key: value for key, value in self._flags.items() if key in FLAGS_FOR_RESUMING}
            self.has_spawned = True
            try:
                worker, warnings = await self._daemon.spawn({"id": self.id, **flags}, folder_of(worker))
            except FleetError:
                self.has_spawned = False  # The user may just have resumed the worker from the command line.
                raise
            self.notes.append(f"{self.id} has resumed under {sandbox_of(worker)}")
            self.notes += warnings
            await self.transcript.skip_to_end()
        notes, self.notes = self.notes, []
        await self._show(notes)
        self.transcript.follow()

        question = worker["question"] if is_in_a_turn(worker) and not prompt.attachments else None
        choices = question["choices"] if question else []
        if question and not choices:
            await self._daemon.call("intercom reply", {"message": prompt.text, "to": self.id})
        elif question and prompt.text.strip() in (*choices, *map(str, range(1, len(choices) + 1))):
            await self._daemon.call("choices answer", {"id": question["id"], "choice": prompt.text.strip()})
        else:
            attached = {"attach": prompt.attachments} if prompt.attachments else {}
            await self._daemon.call("send", {**attached, "id": self.id, "text": prompt.text})

    async def _follow_turn(self) -> schema.StopReason:
        """Wait until the turn is over or is cancelled, and until the editor has been sent all of it."""
        waiting = asyncio.create_task(self._wait_for_worker())
        cancelled = asyncio.create_task(self._is_cancelled.wait())
        is_over = True
        try:
            await asyncio.wait([waiting, cancelled], return_when=asyncio.FIRST_COMPLETED)
            if self._is_cancelled.is_set():
                waiting.cancel()
                with contextlib.suppress(FleetError):  # The protocol wants "cancelled", however the turn has ended.
                    await self._daemon.call("interrupt", {"id": self.id})
                return "cancelled"
            is_over = waiting.result()
            return "end_turn"
        except FleetError as error:
            if error.code not in _STOP_REASONS:
                raise
            return _STOP_REASONS[error.code]
        finally:
            waiting.cancel()
            cancelled.cancel()
            await self.transcript.catch_up()
            if is_over:
                await self.transcript.end_turn()

    async def _wait_for_worker(self) -> bool:
        """Put the worker's requests for grants to the user. Return True when its turn is over.

        Return False if the worker asks any other question, which the user answers with the next prompt.
        """
        while True:
            [worker] = (await self._daemon.call("wait", {"ids": [self.id]}))["workers"]
            question = worker["question"]
            if question and question["choices"] == CHOICES:
                await self.transcript.catch_up()
                if await self._ask_permission(question):
                    continue
            return not is_in_a_turn(worker)

    async def _ask_permission(self, question: Json) -> bool:
        """Show a request for a grant as a permission prompt, and return whether the request has been answered."""
        call_id = f"grant-{question['id']}"
        await self.transcript.send([acp.start_tool_call(call_id, question["text"], kind="other", status="pending")])
        is_granted = False
        try:
            shown = schema.ToolCallUpdate(tool_call_id=call_id, title=question["text"], kind="other")
            try:
                answer = await self._editor.request_permission(session_id=self.id, tool_call=shown, options=_OPTIONS)
            except acp.RequestError:
                await self._show([f"the editor cannot ask you; answer with `agent_fleet grant {self.id} --approve`"])
                return False
            if isinstance(answer.outcome, schema.AllowedOutcome) and answer.outcome.option_id == APPROVE:
                is_granted = await self._answer(question, APPROVE)
            return is_granted or await self._answer(question, DENY)
        finally:
            await self.transcript.send([acp.update_tool_call(call_id, status="completed" if is_granted else "failed")])

    async def _answer(self, question: Json, choice: str) -> bool:
        """Answer a request by its id, so that no later request gets the answer. Return whether it is settled."""
        try:
            await self._daemon.call("choices answer", {"id": question["id"], "choice": choice})
        except FleetError as error:
            if error.code != ErrorCode.UNKNOWN_QUESTION:  # Otherwise somebody has answered it elsewhere.
                await self._show([f"cannot {choice} the request: {error.message}"])
                return False
        return True

    async def _show(self, notes: Iterable[str]) -> None:
        await self.transcript.send(map(note, notes))
