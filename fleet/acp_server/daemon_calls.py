"""Calls the daemon from the server's event loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.manifest.arguments import check_values
from fleet.model.states import Delivery
from fleet.wire import Json


class DaemonCalls:
    """Makes each call in a thread, with a connection of its own, as the user who started the server."""

    def __init__(self, client: Client) -> None:
        self._env = client.env
        self._manager = client.manager

    async def call(
        self,
        command: str,
        arguments: Json,
        on_note: Callable[[Json], None] = lambda _: None,
        *,
        folder: str | None = None,
    ) -> Json:
        """Run a command from a folder, and return its result. `on_note` is called in the call's own thread."""
        check_values(COMMANDS[command], {key: value for key, value in arguments.items() if key != "attach"})
        client = Client(self._env, on_note, self._manager)
        client.folder = folder
        try:
            is_open_ended = COMMANDS[command].is_open_ended
            return await asyncio.to_thread(client.call, command, arguments, is_open_ended=is_open_ended) or {}
        finally:
            client.hang_up()  # This ends the thread of a call that was cancelled.

    async def spawn(self, flags: Json, folder: str) -> tuple[Json, list[str]]:
        """Spawn a worker as `agent_fleet spawn` would in a folder, and return the worker and the warnings."""
        if not os.path.isabs(folder) or not os.path.isdir(folder):
            raise FleetError(ErrorCode.USAGE, f"cannot work in {folder!r}", "give the absolute path of a folder")
        spawned = await self.call("spawn", flags, folder=os.path.realpath(folder))
        return spawned["worker"], spawned["warnings"]

    async def worker(self, worker_id: str) -> Json:
        """Return the details of a worker, as `status` gives them."""
        details: Json = (await self.call("status", {"id": worker_id}))["worker"]
        return details


def folder_of(worker: Json) -> str:
    """Return the user's folder that a worker works in, or that its private workspace was cloned from."""
    return str(worker["workspace"]["source"] if worker["workspace"] else worker["cwd"])


def is_in_a_turn(worker: Json) -> bool:
    """Return whether a worker's harness is working on its latest message, which includes waiting for an answer."""
    return bool(worker["lastMessage"]) and worker["lastMessage"]["state"] in (Delivery.OFFERED, Delivery.SEEN)


def sandbox_of(worker: Json) -> str:
    """Return the words that name a worker's permission profile and network."""
    return f"{worker['permissionProfile']}, with the network `{worker['network']}`"
