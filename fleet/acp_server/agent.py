"""Answers an editor's requests with the protocol's official package.

The editor's own file and terminal methods are never called, because they would act outside the sandbox.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, cast

import acp
from acp import schema

from fleet import __version__
from fleet.acp_server.daemon_calls import DaemonCalls, folder_of, is_in_a_turn, sandbox_of
from fleet.acp_server.loading import check_may_load
from fleet.acp_server.prompts import read_prompt
from fleet.acp_server.session import Session
from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED
from fleet.wire import Json

# Each session keeps a thread for its transcript, and another while it waits for a turn.
_THREADS = 256
_INTERNAL_ERROR = -32603
_RPC_CODES: dict[str, int] = {ErrorCode.UNKNOWN_WORKER: -32002, ErrorCode.USAGE: -32602}


def serve_until_closed(client: Client, flags: Json) -> NoReturn:
    """Serve one editor on standard input and output. When the editor leaves, stop its workers, and exit."""

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        agent = FleetAgent(DaemonCalls(client), flags)
        # The package still counts `session/close` as unstable.
        serving = asyncio.create_task(acp.run_agent(cast(acp.Agent, agent), use_unstable_protocol=True))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, serving.cancel)
        await asyncio.wait([serving])
        await agent.close_all()

    asyncio.new_event_loop().run_until_complete(serve())
    os._exit(0)  # An orderly exit would wait for the threads of the calls that are still under way.


class FleetAgent:
    """Implements the agent's side of the protocol. A session's id is the id of its worker."""

    def __init__(self, daemon: DaemonCalls, flags: Json) -> None:
        self._daemon = daemon
        self._flags = flags
        self._sessions: dict[str, Session] = {}
        self._opening: set[asyncio.Task[Session]] = set()

    def on_connect(self, editor: acp.Client) -> None:
        """Take the connection through which the editor is called."""
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        """Tell the editor what this agent can do. Each harness uses the user's own login, so there is no sign-in."""
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
            ),
        )
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            auth_methods=[],
            agent_info=schema.Implementation(name="agent-fleet", version=__version__),
        )

    async def new_session(self, cwd: str, **given: Any) -> schema.NewSessionResponse:
        """Spawn a worker in the editor's folder."""
        # The spawn goes on if the editor leaves meanwhile, so that its worker is known and can be stopped.
        opening = asyncio.create_task(self._spawn(cwd))
        self._opening.add(opening)
        opening.add_done_callback(self._opening.discard)
        with _as_rpc_error():
            session = await asyncio.shield(opening)
        session.notes += _unused_settings(given)
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(self, cwd: str, session_id: str, **given: Any) -> schema.LoadSessionResponse:
        """Replay a worker's transcript. A worker that has ended is resumed by the next prompt."""
        with _as_rpc_error():
            worker = await self._daemon.worker(session_id)
            earlier = self._sessions.get(session_id)
            if not (earlier and earlier.has_spawned):
                await check_may_load(self._daemon, worker, flags=self._flags, folder=cwd)
            session = Session(self._editor, self._daemon, session_id, folder=cwd, flags=self._flags)
            if earlier:
                if earlier.transcript.is_answering_prompt:
                    raise FleetError(ErrorCode.BUSY, f"{session_id} is answering a prompt", "cancel that first")
                earlier.transcript.close()
                session.has_spawned = earlier.has_spawned
            if worker["state"] not in ENDED and not session.has_spawned:
                session.notes.append(
                    f"{session_id} was already live, so it keeps its own sandbox: {sandbox_of(worker)}"
                )
            session.notes += _unused_settings(given)
            self._sessions[session_id] = session
            await session.transcript.catch_up()
            if not is_in_a_turn(worker):
                await session.transcript.end_turn()
        return schema.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        """List the user's workers that have had a message, and with `cwd`, only those of that folder."""
        with _as_rpc_error():
            workers = (await self._daemon.call("history", {}))["workers"]
        sessions = []
        for worker in workers:
            folder = folder_of(worker)
            if worker["task"] and (cwd is None or os.path.realpath(cwd) == folder):
                updated_at = worker["lastMessage"]["sentAt"] if worker["lastMessage"] else worker["startedAt"]
                title = " ".join(worker["task"].split())
                sessions.append(
                    schema.SessionInfo(session_id=worker["id"], cwd=cwd or folder, title=title, updated_at=updated_at)
                )
        return schema.ListSessionsResponse(sessions=sessions)

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        """Run one turn of a session's worker."""
        with _as_rpc_error():
            session = self._session(session_id)
            return schema.PromptResponse(stop_reason=await session.prompt(read_prompt(prompt, session.folder)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        """Interrupt a session's turn."""
        if session := self._sessions.get(session_id):
            session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        """Stop a session's worker. The session can be loaded again."""
        with _as_rpc_error():
            session = self._session(session_id)
            del self._sessions[session_id]
            await session.close()
        return schema.CloseSessionResponse()

    async def close_all(self) -> None:
        """Stop every worker that this server has started."""
        await asyncio.gather(*self._opening, return_exceptions=True)
        closing = (session.close() for session in self._sessions.values())
        for failure in filter(None, await asyncio.gather(*closing, return_exceptions=True)):
            print(f"warning: cannot stop a worker: {failure}", file=sys.stderr, flush=True)

    async def _spawn(self, cwd: str) -> Session:
        worker, warnings = await self._daemon.spawn(self._flags, cwd)
        session = Session(self._editor, self._daemon, worker["id"], folder=cwd, flags=self._flags)
        session.has_spawned = True
        session.notes += warnings
        if worker["workspace"]:
            commands = f"`agent_fleet diff {session.id}` shows them, and `agent_fleet land {session.id}` brings them"
            session.notes.append(f"the worker's changes go to a private workspace. {commands} here")
        self._sessions[session.id] = session
        await session.transcript.skip_to_end()
        return session

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise FleetError(ErrorCode.UNKNOWN_WORKER, f"the session {session_id!r} is not open", "load it first")
        return self._sessions[session_id]


def _unused_settings(given: Json) -> Iterator[str]:
    """Yield a note for each of the editor's settings that would widen the sandbox, and is therefore not used."""
    if servers := given.get("mcp_servers"):
        names = ", ".join(server.name for server in servers)
        yield f"the editor's MCP servers are not used ({names}). To give the worker one of your own, add --mcp NAME"
    if folders := given.get("additional_directories"):
        yield f"the worker does not get the editor's other folders ({', '.join(folders)}). Add --read or --write"


@contextlib.contextmanager
def _as_rpc_error() -> Iterator[None]:
    """Turn one of our errors into the protocol's, with its hint in the text that the editor shows."""
    try:
        yield
    except FleetError as error:
        is_resumable = "resume it: agent_fleet spawn" in error.hint
        hint = "your next prompt resumes the conversation" if is_resumable else error.hint
        text = f"{error.message}\nhint: {hint}" if hint else error.message
        raise acp.RequestError(_RPC_CODES.get(error.code, _INTERNAL_ERROR), text, {"code": error.code}) from None
