"""Calls the daemon from the dashboard, without blocking its event loop."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json


async def call(caller: Client, command: str, arguments: Json, on_entry: Callable[[Json], None] | None = None) -> Json:
    """Run a command as `caller`, and pass each entry that it streams to `on_entry`. Cancelling this hangs up.

    The call has a daemon thread of its own, because a long call in the loop's thread pool would delay quitting.
    """
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Json | FleetError] = loop.create_future()

    def call_in_loop(function: Callable[..., object], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # The dashboard has closed.
            loop.call_soon_threadsafe(lambda: done.done() or function(value))

    def on_note(note: Json) -> None:
        if on_entry and "entry" in note:
            call_in_loop(on_entry, note["entry"])

    client = Client(caller.env, on_note, caller.manager)

    def work() -> None:
        try:
            outcome: Json | FleetError = client.call(command, arguments, is_open_ended=on_entry is not None) or {}
        except FleetError as error:
            outcome = error
        except OSError as error:
            outcome = FleetError(ErrorCode.SYSTEM, str(error))
        call_in_loop(done.set_result, outcome)

    threading.Thread(target=work, daemon=True).start()
    try:
        result = await done
    finally:
        client.hang_up()
    if isinstance(result, FleetError):
        raise result
    return result
