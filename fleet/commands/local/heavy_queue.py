"""Defines the command `queue`, which runs a heavy command in the caller's own process once a slot is free.

The process becomes the command, so its streams, signals and exit status are the command's own. A helper process holds
the slot, and exits when the command does.
"""

from __future__ import annotations

import json
import os
import select
import shlex
import shutil
import signal
import threading
from typing import Annotated, NoReturn

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json, encode

# A queued command that queues another would otherwise wait for its own slot.
_HAS_SLOT_VARIABLE = "AGENT_FLEET_HAS_SLOT"


@command("queue", where="here", served="people", scope="worker")
def queue(
    client: Client,
    command: Annotated[
        list[str] | None,
        Arg("The program to run and its arguments, after `--`. Without one, list the queue.", "CMD", after_dashes=True),
    ] = None,
) -> Json | None:
    """Run a heavy command, such as a test suite, when one of the fleet's slots is free.

    The config's `queueSlots` says how many such commands run at once. The command runs where you are, so a worker's
    command stays in its sandbox. The output and the exit status are the command's own.
    """
    if not command:
        if client.worker_socket:
            raise FleetError(
                ErrorCode.USAGE, "name the command to queue", "for example: agent_fleet queue -- make test"
            )
        return client.call("queue-list", {})
    return _become(client, command)


def _become(client: Client, command: list[str]) -> NoReturn:
    """Wait for a slot, and then replace this process with the command."""
    program = shutil.which(command[0])
    if program is None:
        hint = "give a program and its arguments; for a shell's syntax: agent_fleet queue -- sh -c 'make && make test'"
        raise FleetError(ErrorCode.USAGE, f"cannot run {command[0]!r}: no executable file has that name", hint)
    if not os.environ.get(_HAS_SLOT_VARIABLE):
        _wait_for_slot(client, shlex.join(command))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, command, {**os.environ, _HAS_SLOT_VARIABLE: "1"})


def _wait_for_slot(client: Client, command_line: str) -> None:
    """Start the helper process that holds a slot for this process, and return once it has the slot."""
    own_process = os.pidfd_open(os.getpid())
    reading_end, writing_end = os.pipe()
    if child := os.fork():
        os.waitpid(child, 0)
    elif os.fork():  # After a second fork the helper is no child of the command, which might wait for all its children.
        os._exit(0)
    else:
        _hold_slot(client, command_line, watched_process=own_process, notes_pipe=writing_end)
    os.close(writing_end)
    with open(reading_end, "rb") as notes:
        for note in map(json.loads, notes):
            if "hasSlot" in note:
                return
            if "error" in note:
                raise FleetError.from_json(note)
            client.on_note(note)
    raise FleetError(ErrorCode.INTERRUPTED, "the wait for a slot was ended, so the command was not run", "try again")


def _hold_slot(client: Client, command_line: str, *, watched_process: int, notes_pipe: int) -> NoReturn:
    """Ask the daemon for a slot, pass its notes to the pipe, and exit when the watched process has ended."""

    def exit_with_command() -> None:
        select.select([watched_process], [], [])
        os._exit(0)

    def pass_on(note: Json) -> None:
        try:
            os.write(notes_pipe, encode(note))
        except BrokenPipeError:  # The command has started, and reads no more notes.
            return

    try:
        # A command may outlive a Ctrl-C, and then still needs its slot.
        os.setsid()
        # Whoever reads the command's output must not have to wait for this process too.
        with open(os.devnull, "r+b") as nothing:
            for stream in range(3):
                os.dup2(nothing.fileno(), stream)
        threading.Thread(target=exit_with_command, daemon=True).start()
        client.on_note = pass_on
        client.call("queue-hold", {"command": command_line}, is_open_ended=True)
    except FleetError as error:
        pass_on(error.to_json())
    finally:
        os._exit(1)
