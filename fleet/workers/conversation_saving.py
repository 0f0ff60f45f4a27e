"""Keeps a copy of each remote worker's conversation and artifacts at home, and brings that copy to its next host.

The copy is in the folder that the conversation would have if the worker ran at home.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import socket
import weakref
from pathlib import Path

from fleet.accepted_work import Postponed
from fleet.background import in_the_background
from fleet.errors import ErrorCode, FleetError
from fleet.hosts.folder_archive import Packed, Selection
from fleet.model.worker import Worker
from fleet.paths import delete_tree, read_small_file
from fleet.reconcile import moves
from fleet.runner.remote import conversation_calls
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.conversation_calls import PARTS, ConversationCalls, Part
from fleet.workers import lifecycle, recap
from fleet.workers.core import Core

# A host that sends an archive more slowly than this must not keep one of the daemon's threads for ever.
_TRANSFER_SECONDS = 600
_AFTER_EVERY_ENTRY = 2**62
_NOT_SAVED = "the home could not save its"
_NAMES = {"harness": "conversation", "artifacts": "artifacts"}

# These are keyed by the id of a conversation. A save that is waiting for its lock will cover any later turn too.
_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
_waiting: set[str] = set()


def save_soon(core: Core, worker: Worker) -> None:
    """Save a remote worker's conversation and artifacts in the background. Do nothing for a worker at home."""

    async def wait_and_save() -> None:
        async with _lock(worker):
            _waiting.discard(worker.conversation.id)
            await _save_under_lock(core, worker)

    if worker.conversation.copy_at_home.host and worker.conversation.id not in _waiting:
        _waiting.add(worker.conversation.id)
        in_the_background(wait_and_save())


async def save_missed_turns(core: Core, connection: HostConnection) -> None:
    """Save each conversation on a host whose latest turn was not saved before the last link or daemon ended."""
    for worker in core.records.store.newest_workers():
        if worker.conversation.copy_at_home.host == connection.host.name and _lacks_files(worker):
            save_soon(core, worker)


async def save_all_on(core: Core, host: str) -> dict[str, str]:
    """Save what the home lacks of the conversations on a host, and return each remaining problem by worker id."""
    problems = {}
    for worker in list(core.records.store.newest_workers()):
        is_being_saved = worker.conversation.id in _waiting or worker.conversation.id in _locks
        is_due = worker.conversation.copy_at_home.host == host and (is_being_saved or _lacks_files(worker))
        if is_due and not worker.launch.is_utility and (left_out := await save(core, worker)):
            problems[worker.id] = left_out[0]
    return problems


async def save(core: Core, worker: Worker) -> list[str]:
    """Bring the home's copy up to date, and return what could not be saved. The worker gets a warning for each."""
    async with _lock(worker):
        return await _save_under_lock(core, worker)


async def save_before_move(core: Core, worker: Worker) -> None:
    """Save a conversation from its earlier host, if the worker's next run is on another.

    This must come before the workspace leaves that host, because the fingerprints of the host's secrets go with it.
    """
    if worker.conversation.copy_at_home.host not in (None, worker.runs_on):
        await save(core, worker)


async def bring_to_host(core: Core, worker: Worker) -> None:
    """Give the host of a worker's next run the conversation and the artifacts, unless that host has the latest."""
    records, host = core.records, worker.runs_on
    earlier_host = worker.conversation.copy_at_home.host
    if host is None or host == earlier_host or worker.launch.is_utility:
        return
    connection = core.hosts.connection(host)
    async with _lock(worker):
        has_folders = any(conversation_calls.folder_of(core.paths, worker, part).exists() for part in PARTS)
        if has_folders or worker.conversation.has_history:
            await asyncio.gather(*(_send(core, connection, worker, part) for part in PARTS))
        has_session = await asyncio.to_thread(_has_files, conversation_calls.folder_of(core.paths, worker, "harness"))
        worker = records.workers.current(worker)
        if worker.runs_on != host:
            return
        is_only_copy = _lacks_files(worker)
        with records.workers.changing(worker):
            worker.conversation.copy_at_home.host = host
            if earlier_host and is_only_copy:
                kept = f"what the home could not save stays in its folder on {earlier_host}, until it returns there"
                records.history.warn(worker, f"{kept} or is forgotten")
            if worker.conversation.has_history:
                if earlier_host:  # Otherwise the worker was told when it left that host.
                    is_saved = core.hosts.is_reachable(earlier_host)
                    worker.add_notice(moves.notice(f"you no longer run on {earlier_host}", is_saved=is_saved))
                worker.add_notice(f"Your folder is now {connection.to_host(worker.launch.cwd)}.")
                _retell_what_is_missing(core, worker, has_session=has_session)
    if earlier_host and not is_only_copy:
        delete_on_host(core, worker, earlier_host)


def delete_on_host(core: Core, worker: Worker, host: str) -> None:
    """Delete the folder that a conversation has left on a host. On an unreachable host, a later cleanup does that."""
    if core.hosts.is_reachable(host):
        core.hosts.connection(host).notify(ConversationCalls.delete, worker)


def _lacks_files(worker: Worker) -> bool:
    """Return whether the home's copy lacks a turn of a conversation, or the last save has left some file out."""
    copy = worker.conversation.copy_at_home
    return copy.saved_turns < copy.turns or any(each.startswith(_NOT_SAVED) for each in worker.warnings)


def _lock(worker: Worker) -> asyncio.Lock:
    return _locks.setdefault(worker.conversation.id, asyncio.Lock())


def _latest_record(core: Core, worker: Worker) -> Worker | None:
    """Return the record that has a worker's conversation now, which a resume may have given to a later spawn."""
    latest = core.records.store.worker(worker.id)
    return latest if latest and latest.conversation.id == worker.conversation.id else None


async def _save_under_lock(core: Core, asked_for: Worker) -> list[str]:
    records = core.records
    before = _latest_record(core, asked_for)
    host = before.conversation.copy_at_home.host if before else None
    if before is None or host is None:
        return []
    newest_entries = records.store.entries_before(before.conversation.id, _AFTER_EVERY_ENTRY)
    problems: dict[Part, str] = {}
    for part in PARTS:
        try:
            if left_out := await _fetch(core, before, part, host=host):
                problems[part] = f"some files are over hosts.maxSavedMegabytes or unreadable: {', '.join(left_out)}"
        except FleetError as error:
            problems[part] = error.message
        except (OSError, Postponed) as error:
            problems[part] = str(error) or f"it took over {_TRANSFER_SECONDS} s"
    worker = _latest_record(core, before)
    if worker is None or worker.conversation.copy_at_home.host != host:
        return []
    warnings = [f"{_NOT_SAVED} {_NAMES[part]} from {host}: {text}" for part, text in problems.items()]
    with records.workers.changing(worker, needs_reconcile=False):
        copy = worker.conversation.copy_at_home
        if "harness" not in problems:
            copy.saved_turns = before.conversation.copy_at_home.turns
            copy.saved_entry = newest_entries[0].seq if newest_entries else 0
        # The failure of an earlier save no longer applies. The transcript keeps it.
        worker.warnings = [each for each in worker.warnings if each in warnings or not each.startswith(_NOT_SAVED)]
        for warning in warnings:
            # The next link saves what a lost link has missed, so that is not worth a letter.
            if records.history.warn(worker, warning) and core.hosts.is_reachable(host) and not worker.tethered:
                records.inboxes.tell_manager(worker, "notice", f"warning: {warning}")
    return warnings


async def _fetch(core: Core, worker: Worker, part: Part, *, host: str) -> list[str]:
    """Replace one folder of the home's copy with the host's, if that has changed. Return the files left out."""
    target = conversation_calls.folder_of(core.paths, worker, part)
    stamp_file = target.with_name(f"{part}.stamp")
    selection = _selection(core, worker, part)
    if not selection.patterns:
        return []
    selection.known_stamp = read_small_file(stamp_file) if target.exists() else ""
    connection = core.hosts.connection(host)
    draft = conversation_calls.draft_for(target)
    ours, theirs = socket.socketpair()
    ours.settimeout(_TRANSFER_SECONDS)
    unpacking = asyncio.create_task(conversation_calls.unpack(ours, draft, selection.most_bytes, selection.patterns))
    try:
        packed = await _call_send(connection, worker, part, selection=selection, stream=theirs, unpacking=unpacking)
        latest = _latest_record(core, worker)
        if await unpacking and latest and latest.conversation.copy_at_home.host == host:
            stamp_file.unlink(missing_ok=True)
            conversation_calls.put_in_place(draft, target)
            if not packed.left_out:  # Otherwise the next save tries again, and warns again.
                stamp_file.write_text(packed.stamp)
        return packed.left_out
    finally:
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(unpacking, return_exceptions=True)
        await asyncio.to_thread(delete_tree, draft)


async def _call_send(
    connection: HostConnection,
    worker: Worker,
    part: Part,
    *,
    selection: Selection,
    stream: socket.socket,
    unpacking: asyncio.Task[bool],
) -> Packed:
    """Have a host send a folder. If the home has stopped reading first, raise the home's error and not the host's."""
    try:
        async with asyncio.timeout(_TRANSFER_SECONDS):
            return await connection.call(ConversationCalls.send, worker, part, selection, stream)
    except FleetError as error:
        if error.code == ErrorCode.SYSTEM and unpacking.done():
            unpacking.result()
        raise


async def _send(core: Core, connection: HostConnection, worker: Worker, part: Part) -> None:
    """Replace one of a conversation's folders on a host with the home's copy."""

    async def select() -> Selection:
        return _selection(core, worker, part)

    selection = await core.config_cache.carry_out(
        select, functools.partial(lifecycle.postpone_start, core.records, worker)
    )
    # A limit that was lowered since the save must not keep the worker from starting.
    selection.most_bytes = max(selection.most_bytes, 2**31)
    ours, theirs = socket.socketpair()
    outcomes = await asyncio.gather(
        connection.call(ConversationCalls.receive, worker, part, selection.most_bytes, theirs),
        conversation_calls.pack(core.paths, worker, part, selection=selection, stream=ours),
        return_exceptions=True,
    )
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome


def _selection(core: Core, worker: Worker, part: Part) -> Selection:
    most_bytes = int(core.config_cache.config.hosts.max_saved_megabytes * 2**20)
    if part == "artifacts":
        return Selection(patterns=["*"], most_bytes=most_bytes, is_conversation=False)
    # The rest of a harness's folder is left out, because it may hold a login.
    harness = core.config_cache.settings_for(core.config_cache.env, needs_roles=False).harness(worker.launch.harness)
    patterns = [*harness.session_folders, *harness.session_files]
    return Selection(patterns=patterns, most_bytes=most_bytes, is_conversation=True)


def _has_files(folder: Path) -> bool:
    return any(path.is_file() for path in folder.rglob("*"))


def _retell_what_is_missing(core: Core, worker: Worker, *, has_session: bool) -> None:
    """Give a moved worker a summary of the turns that the harness's files do not hold. Call this while changing it."""
    records, conversation = core.records, worker.conversation
    copy = conversation.copy_at_home
    if not has_session:
        conversation.session_id = None
        conversation.has_history = worker.resumed = False
    if copy.turns > (copy.saved_turns if has_session else 0):
        told = recap.of_conversation(records.store, worker, after=copy.saved_entry if has_session else -1)
        missing = "its latest turns" if has_session else "its conversation"
        notice = f"You are the worker {worker.id}, whose harness could not take {missing} to this host."
        worker.notice = recap.with_recap(f"{recap.without_recaps(worker.notice)} {notice}".strip(), told)
        records.history.warn(
            worker, f"{missing} could not move to {copy.host} in the harness's files, so it gets a transcript instead"
        )
