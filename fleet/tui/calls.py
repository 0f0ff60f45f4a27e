"""Calls to the daemon, off the interface's thread."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json


async def call(like: Client, command: str, arguments: Json, on_entry: Callable[[Json], None] | None = None) -> Json:
    """Cancelling it hangs up. A thread of its own, since the loop's would keep a long call from letting us quit."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Json | FleetError] = loop.create_future()

    def hand_over(function: Callable[..., object], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # The dashboard has closed.
            loop.call_soon_threadsafe(lambda: done.done() or function(value))

    client = Client(
        like.env,
        lambda note: hand_over(on_entry, note["entry"]) if on_entry and "entry" in note else None,
        like.manager,
    )

    def work() -> None:
        try:
            hand_over(done.set_result, client.call(command, arguments, is_open_ended=on_entry is not None) or {})
        except (FleetError, OSError) as error:
            hand_over(
                done.set_result, error if isinstance(error, FleetError) else FleetError(ErrorCode.SYSTEM, str(error))
            )

    threading.Thread(target=work, daemon=True).start()
    try:
        result = await done
    finally:
        client.hang_up()
    if isinstance(result, FleetError):
        raise result
    return result
