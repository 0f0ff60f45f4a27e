"""list, status and logs."""

from __future__ import annotations

import contextlib
import heapq
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_visible
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.message import TranscriptEntry
    from fleet.model.worker import Worker
    from fleet.store.database import Store

_PREVIEW_CHARS, _LINES = 200, 80
_AFTER_EVERY_ENTRY = 2**62
# Other work gets a turn after this many workers or entries have been read.
_ROWS_AT_ONCE = 50


class _Start(NamedTuple):
    """Where the wanted part of a transcript begins."""

    # The number of its first entry.
    seq: int
    # How many of that entry's last lines belong to it, if not all do.
    lines: int | None = None


@command(
    "list",
    gives="workers",
    scope="controller",
    served="default",
    reads=True,
    needs=("declared_workers", "process_list"),
)
async def list_workers(call: Call, *, all: Annotated[bool, Arg("Every manager's, not only yours.")] = False) -> Json:
    """List your workers, and this repository's orphans.

    It shows those that are live, ended in the last 6 hours, or have unread replies or work that has not landed.
    """
    import asyncio

    store, me, listed = call.core.records.store, call.caller.worker, []
    for count, worker in enumerate(recent_workers(call), 1):
        if count % _ROWS_AT_ONCE == 0:
            await asyncio.sleep(0)
        is_orphan = not worker.parent and call.manager_is_alive(worker) is False
        is_adoptable = not me and not call.manages(worker) and call.can_adopt(worker)
        if me and not call.manages(worker):
            if all and (me.launch.scope == "cluster_controller" or worker.launch.repository == me.launch.repository):
                listed.append(views.member(worker))
        elif all or call.manages(worker) or is_adoptable:
            listed.append({**views.worker(store, worker), "orphaned": is_orphan or is_adoptable})
    return {"workers": listed}


def recent_workers(call: Call) -> Iterable[Worker]:
    """Yield the workers that are live, ended lately, or have unread replies or unlanded work, oldest first."""
    store = call.core.records.store
    since = time.time() - 3600 * call.core.config_cache.config.recent_stopped_worker_hours
    wanted = store.mail.senders_of_unread() | {row.checkout.owner for row in store.workspaces.open()}
    return (worker for worker in store.workers_since(since, also=wanted) if not worker.launch.is_utility)


@command("status", gives="worker", scope="controller", served="default", reads=True, needs=("declared_workers",))
async def status(call: Call, id: WorkerId) -> Json:
    """Show a worker's activity, latest reply, cost, sandbox and processes."""
    import asyncio

    from fleet.reconcile import lease
    from fleet.runner import processes, sandbox_reports

    records, store = call.core.records, call.core.records.store
    worker = find_visible(call, id)
    tree = await asyncio.to_thread(processes.tree, worker.cgroup) if worker.cgroup and not worker.ended_at else []
    queue = [message for message in store.open_messages(worker.spawn_id) if message.state == "queued"]
    end = lease.expiry(worker, call.core.config_cache.config)
    details = {
        "leaseEndsAt": end and views.moment(time.time() + end - time.monotonic()),
        "handoff": worker.conversation.handoff,
        "restart": worker.launch.restart,
        "budget": worker.launch.budget.model_dump(),
        "childrenUsage": {**views.usage(worker.spent_by_children), "turns": worker.turns_by_children},
        "queue": [
            {**views.message(message), "text": records.messages.shown_body(message)[:_PREVIEW_CHARS]}
            for message in queue
        ],
        "processes": [
            {"pid": p.pid, "parentPid": p.parent, "depth": p.depth, "name": p.name, "rssBytes": p.rss_bytes}
            for p in tree
        ],
        "rssBytes": sum(process.rss_bytes for process in tree),
        "artifactFolder": str(call.paths.artifact_folder(worker.id, worker.conversation.id)),
        "cacheFolder": str(call.paths.cache_folder(worker.launch.repository)) if worker.launch.hardened else None,
        "grants": worker.launch.grants.model_dump(),
        "blocked": [denial.model_dump() for denial in worker.denials],
        "promises": store.findings(worker.spawn_id),
        "browser": sandbox_reports.latest(call.paths, worker.launch.permission_profile)["browser"],
    }
    return {"worker": views.worker_with_reply(store, worker) | details}


@command("logs", gives="id entries", scope="controller", served="default", reads=True)
async def logs(
    call: Call,
    ids: Annotated[list[str], Arg("Several are interleaved.", "ID")],
    *,
    lines: Annotated[int | None, Arg("How many of the last lines. By default, 80.", "N")] = None,
    since: Annotated[
        str | None, Arg("All from then on: 10m, 14:30 or 2030-01-31T14:30.", "WHEN", for_people=True)
    ] = None,
    full: Annotated[bool, Arg("The whole transcript.", for_people=True)] = False,
    follow: Annotated[bool, Arg("Go on printing until the workers end.", for_people=True)] = False,
) -> Json | None:
    """Print workers' transcripts: messages, tool calls and errors."""
    if (lines or 0) < 0 or not ids or (full and lines is not None):
        raise FleetError(
            ErrorCode.USAGE, "cannot tell what to show", "name a worker, and give --lines 0 or more, or else --full"
        )
    workers, first = [find_visible(call, each) for each in dict.fromkeys(ids)], _moment(since, call.sent_at)
    most = lines if lines is not None else math.inf if full or since else _LINES
    if not follow:
        store = call.core.records.store
        end = next((entry.seq + 1 for entry, _ in _newest_first(store, workers, _AFTER_EVERY_ENTRY)), 0)
        start = await _find_start(store, workers, before=end, lines=most, first=first)
        # The daemon sends an iterator as a list, as fast as the caller reads it.
        return {"id": workers[0].id, "entries": _oldest_first(store, workers, start, before=end)}
    await relay_entries(call, workers, since=call.sent_at, backlog=most, first=first)
    return None


async def relay_entries(call: Call, workers: list[Worker], since: float, backlog: float = 0, first: float = 0) -> None:
    """Send the caller some lines from before a moment, and all after it, until the workers end."""
    records, store = call.core.records, call.core.records.store
    start = await _find_start(store, workers, before=_AFTER_EVERY_ENTRY, lines=backlog, first=first, all_since=since)

    def news() -> bool | None:
        """Return True if there are entries to send, False if no more will come, and None until either is so."""
        if any(store.entries_after(worker.conversation.id, start.seq - 1) for worker in workers):
            return True
        return (
            False
            if all(records.workers.current(each).state in ("stopped", "failed", "lost") for each in workers)
            else None
        )

    while await records.changes.until([worker.id for worker in workers], news):
        # Entries that come meanwhile are left for the next round, which keeps those of several workers in order.
        end = next(entry.seq + 1 for entry, _ in _newest_first(store, workers, _AFTER_EVERY_ENTRY))
        for shown in _oldest_first(store, workers, start, before=end):
            call.send_progress({"entry": shown})
            await call.drain()
        start = _Start(end)
        for worker in workers:
            if store.worker(worker.id) is None:
                call.send_progress(
                    {"warning": f"{worker.id} was forgotten meanwhile, so its last entries may be missing"}
                )


async def _find_start(
    store: Store, workers: list[Worker], *, before: int, lines: float, first: float, all_since: float = math.inf
) -> _Start:
    """Find where the last `lines` lines begin, going back no further than the moment `first`.

    Entries from the moment `all_since` on are all wanted, and do not count as lines.
    """
    import asyncio

    if lines == math.inf and not first:
        return _Start(0)
    for count, (entry, _) in enumerate(_newest_first(store, workers, before), 1):
        if entry.at < all_since:
            if lines <= 0 or entry.at < first:
                return _Start(entry.seq + 1)
            own_lines = entry.text.rstrip("\n").count("\n") + 1
            if own_lines > lines:
                return _Start(entry.seq, int(lines))
            lines -= own_lines
        if count % _ROWS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return _Start(0)


def _oldest_first(store: Store, workers: list[Worker], start: _Start, *, before: int) -> Iterator[Json]:
    each = (_read_pages(store.entries_after, worker, start.seq - 1) for worker in workers)
    for entry, worker_id in heapq.merge(*each):
        if entry.seq >= before:
            return
        text = entry.text
        if start.lines and entry.seq == start.seq:
            text = "\n".join(text.rstrip("\n").split("\n")[-start.lines :])
        yield views.entry(entry._replace(text=text), worker_id)


def _newest_first(store: Store, workers: list[Worker], before: int) -> Iterator[tuple[TranscriptEntry, str]]:
    return heapq.merge(*(_read_pages(store.entries_before, worker, before) for worker in workers), reverse=True)


def _read_pages(
    read_page: Callable[[str, int], list[TranscriptEntry]], worker: Worker, seq: int
) -> Iterator[tuple[TranscriptEntry, str]]:
    """Yield a worker's entries beyond `seq`, each with the worker's id, while holding only one page of them."""
    while page := read_page(worker.conversation.id, seq):
        for entry in page:
            yield entry, worker.id
        seq = page[-1].seq


def _moment(written: str | None, now: float) -> float:
    from datetime import datetime

    from fleet.config.values import seconds

    if written is None:
        return 0
    with contextlib.suppress(ValueError, OverflowError):
        today = time.strftime("%FT") if re.fullmatch(r"\d\d:[\d:]+", written) else ""
        return (
            datetime.fromisoformat(today + written).timestamp()
            if re.search("[:-]", written)
            else now - seconds(written)
        )
    raise FleetError(
        ErrorCode.USAGE, f"cannot read --since {written[:40]!r}", "write it as 10m, 2h, 14:30 or 2030-01-31T14:30"
    )
