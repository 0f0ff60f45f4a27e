"""Runs the user's `notifyCommand` once for each notable event, in order, and again if the daemon dies meanwhile."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import sys
from collections.abc import Sequence
from typing import NoReturn

from fleet.model.states import State
from fleet.settings.cache import ConfigCache
from fleet.store.database import Store
from fleet.store.journal import Event
from fleet.workers.changes import JOURNAL
from fleet.workers.records import Records

_COMMAND_SECONDS = 30
_EVENTS_AT_ONCE = 100
# While a command is set, this setting holds the number of the last event that it was run for.
_PROGRESS_SETTING = "notified"


async def notify_forever(records: Records, config_cache: ConfigCache) -> NoReturn:
    """Follow the journal, and run the command for each notable event."""
    store = records.store
    last_handled = int(store.setting(_PROGRESS_SETTING) or store.journal.last())

    def find_new_events() -> Sequence[Event] | None:
        return store.journal.after(last_handled, _EVENTS_AT_ONCE) or None

    while True:
        for event in await records.changes.until([JOURNAL], find_new_events):
            if event.notable:
                with contextlib.suppress(sqlite3.Error):
                    await _notify(records, config_cache, event, previous_seq=last_handled)
            last_handled = event.seq


def needs_attention(store: Store, event: Event) -> bool:
    """Return whether a notable event needs a person, or is the end of a job."""
    if event.kind in ("question", "finished"):
        return event.kind == "question"
    worker = store.worker(event.worker)
    if worker is None:  # The event is a job's or a schedule's, and those are logged as notable only for these reasons.
        return True
    if event.kind == "notice" and (worker.stalled or worker.state is State.QUEUED):
        return True
    # A job reports its workers' failures itself, and a worker that waits for a usage limit goes on by itself.
    return not worker.launch.job and not (event.kind == "notice" and worker.state is State.WAITING)


async def _notify(records: Records, config_cache: ConfigCache, event: Event, *, previous_seq: int) -> None:
    store = records.store
    command = config_cache.config.notify_command
    if not command:
        if store.setting(_PROGRESS_SETTING):  # A command that is set later must not be told of all this.
            store.save_setting(_PROGRESS_SETTING, "")
        return
    if config_cache.config.notify_on == "attention" and not needs_attention(store, event):
        return
    store.save_setting(_PROGRESS_SETTING, str(previous_seq))
    problem = await _run(command, event, config_cache)
    if problem:
        text = f"notifyCommand failed for event {event.seq}: {problem}"
        print(text, file=sys.stderr, flush=True)
        # This event is not notable, or a command that always fails would be run for ever.
        store.journal.add(event.worker, event.manager, "notice", text, False)
        records.changes.notify(JOURNAL)
    store.save_setting(_PROGRESS_SETTING, str(event.seq))


async def _run(command: str | list[str], event: Event, config_cache: ConfigCache) -> str | None:
    """Run the command for an event, and return the reason if the command fails.

    A worker's words reach the command on standard input alone, so no shell ever reads them.
    """
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    daemon_env = {name: value for name, value in os.environ.items() if not name.startswith("LISTEN_")}
    env = {**daemon_env, **config_cache.env, "AGENT_FLEET_EVENT": event.kind, "AGENT_FLEET_EVENT_WORKER": event.worker}
    data = {"seq": event.seq, "kind": event.kind, "worker": event.worker, "manager": event.manager, "text": event.text}
    try:
        process = await asyncio.create_subprocess_exec(
            *words, env=env, stdin=asyncio.subprocess.PIPE, start_new_session=True
        )
        try:
            await asyncio.wait_for(process.communicate(json.dumps(data).encode() + b"\n"), _COMMAND_SECONDS)
        except TimeoutError:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            return f"it was killed after {_COMMAND_SECONDS} s"
        return f"exit status {process.returncode}" if process.returncode else None
    except (OSError, ValueError) as error:
        return str(error)
