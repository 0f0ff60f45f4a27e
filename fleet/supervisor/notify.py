"""Running the user's `notifyCommand`: once for each notable event, in order, and again if we die meanwhile."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import sys
from typing import NoReturn

from fleet.settings.cache import ConfigCache
from fleet.store.journal import Event
from fleet.workers.changes import JOURNAL
from fleet.workers.records import Records

_SECONDS = 30


async def notify_forever(records: Records, config_cache: ConfigCache) -> NoReturn:
    store = records.store
    done = int(store.setting("notified") or store.journal.last())
    while True:
        for event in await records.changes.until([JOURNAL], lambda: store.journal.after(done, 100) or None):  # noqa: B023
            with contextlib.suppress(sqlite3.Error):
                if event.notable and (command := config_cache.config.notify_command):
                    store.save_setting("notified", str(done))
                    if problem := await _run(command, event, config_cache):
                        # This event is not notable, or a command that always fails would be run for ever.
                        text = f"notifyCommand failed for event {event.seq}: {problem}"
                        print(text, file=sys.stderr, flush=True)
                        store.journal.add(event.worker, event.manager, "notice", text, False)
                        records.changes.notify(JOURNAL)
                    store.save_setting("notified", str(event.seq))
                elif event.notable and store.setting("notified"):
                    store.save_setting("notified", "")  # Or a command that is set later would be told of all this.
            done = event.seq


async def _run(command: str | list[str], event: Event, config_cache: ConfigCache) -> str | None:
    """Run the command, and return why it failed, if it did.

    A worker's words reach it on standard input alone, so no shell ever reads them.
    """
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    own = {name: value for name, value in os.environ.items() if not name.startswith("LISTEN_")}
    env = {**own, **config_cache.env, "AGENT_FLEET_EVENT": event.kind, "AGENT_FLEET_EVENT_WORKER": event.worker}
    told = {"seq": event.seq, "kind": event.kind, "worker": event.worker, "manager": event.manager, "text": event.text}
    try:
        process = await asyncio.create_subprocess_exec(
            *words, env=env, stdin=asyncio.subprocess.PIPE, start_new_session=True
        )
        try:
            await asyncio.wait_for(process.communicate(json.dumps(told).encode() + b"\n"), _SECONDS)
        except TimeoutError:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            return f"it was killed after {_SECONDS} s"
        return f"exit status {process.returncode}" if process.returncode else None
    except (OSError, ValueError) as error:
        return str(error)
