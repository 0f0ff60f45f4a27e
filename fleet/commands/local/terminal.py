"""Defines the commands `shell` and `open`, which put a person's terminal in a worker's sandbox."""

from __future__ import annotations

import os
import select
import socket
import threading
from typing import Annotated

from fleet.client import Client
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.terminal import check_terminal, relay_terminal
from fleet.wire import Json

_HANG_UP_SECONDS = 20
_CAUSE_SECONDS = 1


@command("shell", where="here", served="people")
def shell(
    client: Client,
    id: WorkerId,
    *,
    command: Annotated[
        str | None, Arg("Run this command and exit, instead of opening an interactive shell.", "CMD", short="-c")
    ] = None,
) -> None:
    """Open a shell in a worker's sandbox, with the worker's environment and files.

    If the worker is awake, it keeps working while you use the shell. Otherwise the sandbox is started without the
    harness.
    """
    status = _attach(client, {"id": id, "command": command})
    if status and command:
        raise FleetError(ErrorCode.CHECK_FAILED, f"the command exited with status {status}", "", exitCode=status)


@command("open", where="here", served="people")
def open_worker(client: Client, id: WorkerId) -> None:
    """Take over a worker's conversation in its harness's own interface.

    The harness runs in the worker's sandbox. Messages to the worker wait until you exit. The worker then goes on, and
    knows everything that was said.
    """
    check_terminal("open", f"to send it a message: agent_fleet ask {id} TEXT")
    _attach(client, {"id": id, "harness": True})


def _attach(client: Client, arguments: Json) -> int:
    """Listen on a new socket, have the worker's shim connect to it, and return the exit status of its program."""
    client.call("unread", {})  # Any request makes the fleet's runtime folder, where the socket goes.
    path = client.user_manager.runtime / client.paths.name / f"{os.urandom(6).hex()}.sock"
    failures: list[FleetError] = []
    # This pipe becomes readable when the request has ended.
    request_ended, end_request = os.pipe()

    def hold_worker() -> None:
        try:
            client.call("terminal", {**arguments, "socket": path.name}, is_open_ended=True)
        except FleetError as error:
            failures.append(error)
        finally:
            os.close(end_request)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        holder = threading.Thread(target=hold_worker, daemon=True)
        holder.start()
        try:
            readable, _, _ = select.select([listener.fileno(), request_ended], [], [])
            if listener.fileno() not in readable:
                raise failures[0]
            path.unlink()
            connection, _ = listener.accept()
            with connection:
                listener.close()
                return relay_terminal(connection)
        except FleetError as error:
            if error.code != ErrorCode.SANDBOX:
                raise
            # For a remote worker, the daemon connects first, and may then find out why no terminal can follow.
            holder.join(_CAUSE_SECONDS)
            raise (failures[0] if failures else error) from None
        finally:
            path.unlink(missing_ok=True)
            client.hang_up(waiting=True)
            holder.join(_HANG_UP_SECONDS)
