"""list, status and logs."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import WorkerId, find_visible
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.database import Store
    from fleet.store.records import Entry, Worker

_PREVIEW_CHARS, _LINES = 200, 80


@command("list", gives="workers", scope="controller", served="default", reads=True)
async def list_workers(call: Call, *, all: Annotated[bool, Arg("Every manager's, not only yours.")] = False) -> Json:
    """List your workers, and this repository's orphans.

    It shows those that are live, ended in the last 6 hours, or have unread replies or work that has not landed.
    """
    store, me, listed = call.fleet.ledger.store, call.caller.worker, []
    for worker in recent_workers(call):
        is_orphan = not worker.parent and call.manager_is_alive(worker) is False
        if me and not call.manages(worker):
            if all and (me.launch.scope == "cluster_controller" or worker.launch.repository == me.launch.repository):
                listed.append(views.member(worker))
        elif all or call.manages(worker) or (is_orphan and call.is_in_this_repository(worker)):
            listed.append({**views.worker(store, worker), "orphaned": is_orphan})
    return {"workers": listed}


def recent_workers(call: Call) -> list[Worker]:
    store = call.fleet.ledger.store
    since = time.time() - 3600 * call.fleet.policy.config.recent_stopped_worker_hours
    recent = {worker.id: worker for worker in store.workers_since(since) if not worker.launch.is_trial}
    wanted = store.mail.senders_of_unread() | {row.checkout.owner for row in store.workspaces.open()}
    older = filter(None, map(store.worker, wanted - recent.keys()))
    return sorted([*recent.values(), *older], key=lambda worker: worker.started_at)


@command("status", gives="worker", scope="controller", served="default", reads=True)
async def status(call: Call, id: WorkerId) -> Json:
    """Show a worker's activity, latest reply, cost, sandbox and processes."""
    from fleet.workers import lease, processes, verdicts

    ledger, store = call.fleet.ledger, call.fleet.ledger.store
    worker = find_visible(call, id)
    tree = processes.tree(worker.cgroup) if worker.cgroup and not worker.ended_at else []
    queue = [message for message in store.open_messages(worker.spawn_id) if message.state == "queued"]
    end = lease.expiry(worker, call.fleet.policy.config)
    details = {
        "leaseEndsAt": end and views.moment(ledger.now() + end - ledger.tick()),
        "handoff": worker.conversation.handoff,
        "restart": worker.launch.restart,
        "budget": worker.launch.budget.model_dump(),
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
        "promises": store.findings(worker.spawn_id),
        "browser": verdicts.latest(call.home, worker.launch.permission_profile)["browser"],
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
            "usage", "cannot tell what to show", "name a worker, and give --lines 0 or more, or else --full"
        )
    workers, first = [find_visible(call, each) for each in dict.fromkeys(ids)], _moment(since, call.sent_at)
    most = lines if lines is not None else math.inf if full or since else _LINES
    if not follow:
        return {"id": workers[0].id, "entries": _last_lines(call.fleet.ledger.store, workers, most, first)}
    await relay_entries(call, workers, since=call.sent_at, backlog=most, first=first)
    return None


async def relay_entries(call: Call, workers: list[Worker], since: float, backlog: float = 0, first: float = 0) -> None:
    """Send the caller some lines from before a moment, and all after it, until the workers end."""
    ledger, store = call.fleet.ledger, call.fleet.ledger.store
    last = next((entry.seq for entry, _ in _newest(store, workers) if entry.at < since), 0)
    for shown in _last_lines(store, workers, backlog, first, up_to=last):
        call.note({"entry": shown})

    def relay() -> bool | None:
        nonlocal last
        for entry, worker_id in sorted(
            (e, w.id) for w in workers for e in store.entries_after(w.conversation.id, last)
        ):
            call.note({"entry": views.entry(entry, worker_id)})
            last = entry.seq
        return all(ledger.current(worker).state in ("stopped", "failed", "lost") for worker in workers) or None

    await ledger.until([worker.id for worker in workers], relay)


def _newest(store: Store, workers: list[Worker]) -> Iterator[tuple[Entry, str]]:
    each = (zip(store.newest_entries(worker.conversation.id), itertools.repeat(worker.id)) for worker in workers)
    return heapq.merge(*each, reverse=True)


def _last_lines(store: Store, workers: list[Worker], lines: float, first: float, up_to: float = math.inf) -> list[Json]:
    entries = []
    for entry, worker_id in itertools.dropwhile(lambda found: found[0].seq > up_to, _newest(store, workers)):
        if lines <= 0 or entry.at < first:
            break
        own = entry.text.rstrip("\n").split("\n")
        entries.append(
            views.entry(entry if len(own) <= lines else entry._replace(text="\n".join(own[-int(lines) :])), worker_id)
        )
        lines -= len(own)
    return entries[::-1]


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
    raise FleetError("usage", f"cannot read --since {written[:40]!r}", "write it as 10m, 2h, 14:30 or 2030-01-31T14:30")
