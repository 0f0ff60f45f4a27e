"""list, status and logs."""

from __future__ import annotations

import itertools
import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import WorkerId, is_callers
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.database import Store
    from fleet.store.records import Entry, Worker

_RECENT_SECONDS = 6 * 3600
_PREVIEW_CHARS = 200


@command("list")
async def list_workers(
    call: Call, *, all: Annotated[bool, Arg("Show every manager's workers, not only your own.")] = False
) -> Json:
    """List the live workers, and those that ended in the last 6 hours."""
    store = call.fleet.ledger.store
    workers = sorted(store.workers_since(time.time() - _RECENT_SECONDS), key=lambda worker: worker.started_at)
    return {"workers": [views.worker(store, worker) for worker in workers if all or is_callers(call, worker)]}


@command("status")
async def status(call: Call, id: WorkerId) -> Json:
    """Show what a worker is doing, its queue, its tokens and cost, its sandbox and its processes."""
    from fleet.workers import processes, verdicts

    ledger, store = call.fleet.ledger, call.fleet.ledger.store
    worker = ledger.find(id)
    tree = processes.tree(worker.cgroup) if worker.cgroup and not worker.ended_at else []
    queue = [message for message in store.open_messages(worker.run_id) if message.state == "queued"]
    details = {
        "queue": [{**views.message(message), "text": ledger.shown_body(message)[:_PREVIEW_CHARS]} for message in queue],
        "processes": [
            {"pid": p.pid, "parentPid": p.parent, "depth": p.depth, "name": p.name, "rssBytes": p.rss_bytes}
            for p in tree
        ],
        "rssBytes": sum(process.rss_bytes for process in tree),
        "artifactFolder": str(call.home.artifact_folder(worker.id, worker.conversation.id)),
        "cacheFolder": str(call.home.cache_folder(worker.launch.repository)) if worker.launch.hardened else None,
        "grants": worker.launch.grants.model_dump(),
        "blocked": [hindrance.model_dump() for hindrance in worker.hindrances],
        "promises": store.findings(worker.run_id),
        "browser": verdicts.latest(call.home, worker.launch.permission_profile)["browser"],
    }
    return {"worker": views.worker_with_reply(store, worker) | details}


@command("logs")
async def logs(
    call: Call,
    id: WorkerId,
    *,
    lines: Annotated[int, Arg("How many of the last lines to show.", "N")] = 80,
    follow: Annotated[bool, Arg("Go on printing until the worker ends.")] = False,
) -> Json | None:
    """Print a worker's transcript: its messages, tool calls and errors."""
    if lines < 0:
        raise FleetError("usage", f"cannot show {lines} lines", "give --lines a number, 0 or more")
    store = call.fleet.ledger.store
    worker = call.fleet.ledger.find(id)
    if not follow:
        return {"id": worker.id, "entries": [views.entry(entry) for entry in _last_lines(store, worker, lines)]}
    await relay_entries(call, worker, since=call.sent_at, backlog=lines)
    return None


async def relay_entries(call: Call, worker: Worker, since: float, backlog: int = 0) -> None:
    """Send the caller some lines from before a moment, and all after it, until the worker ends."""
    ledger, conversation = call.fleet.ledger, worker.conversation.id
    earlier = (entry for entry in ledger.store.newest_entries(conversation) if entry.at < since)
    last = next((entry.seq for entry in earlier), 0)
    for entry in _last_lines(ledger.store, worker, backlog, up_to=last):
        call.note({"entry": views.entry(entry)})

    def relay() -> bool | None:
        nonlocal last
        for entry in ledger.store.entries_after(conversation, last):
            call.note({"entry": views.entry(entry)})
            last = entry.seq
        return True if ledger.current(worker).state in ("stopped", "failed", "lost") else None

    await ledger.until([worker], relay)


def _last_lines(store: Store, worker: Worker, lines: int, up_to: float = float("inf")) -> list[Entry]:
    entries: list[Entry] = []
    for entry in itertools.dropwhile(lambda entry: entry.seq > up_to, store.newest_entries(worker.conversation.id)):
        if lines == 0:
            break
        own = entry.text.rstrip("\n").split("\n")
        entries.append(entry if len(own) <= lines else entry._replace(text="\n".join(own[-lines:])))
        lines = max(0, lines - len(own))
    return entries[::-1]
