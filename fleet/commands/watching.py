"""list, status and logs."""

from __future__ import annotations

import itertools
import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import WorkerId, find_visible
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.database import Store
    from fleet.store.records import Entry, Worker

_PREVIEW_CHARS = 200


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
    id: WorkerId,
    *,
    lines: Annotated[int, Arg("How many of the last lines to show.", "N")] = 80,
    follow: Annotated[bool, Arg("Go on printing until the worker ends.", for_people=True)] = False,
) -> Json | None:
    """Print a worker's transcript: its messages, tool calls and errors."""
    if lines < 0:
        raise FleetError("usage", f"cannot show {lines} lines", "give --lines a number, 0 or more")
    store = call.fleet.ledger.store
    worker = find_visible(call, id)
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

    await ledger.until([worker.id], relay)


def _last_lines(store: Store, worker: Worker, lines: int, up_to: float = float("inf")) -> list[Entry]:
    entries: list[Entry] = []
    for entry in itertools.dropwhile(lambda entry: entry.seq > up_to, store.newest_entries(worker.conversation.id)):
        if lines == 0:
            break
        own = entry.text.rstrip("\n").split("\n")
        entries.append(entry if len(own) <= lines else entry._replace(text="\n".join(own[-lines:])))
        lines = max(0, lines - len(own))
    return entries[::-1]
