"""Carries the folders of a conversation between the home and a host. Both sides pack and unpack with this code."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar

from fleet.credentials import fingerprints
from fleet.credentials.spawn_secrets import known_secrets
from fleet.hosts import folder_archive, sqlite_copy
from fleet.hosts.folder_archive import Packed, Selection
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, delete_tree
from fleet.runner.remote.context import HostContext
from fleet.shim.redact import spellings

# These are the folders of a conversation that are saved. The worker's own home folder is not.
Part = Literal["harness", "artifacts"]
PARTS: tuple[Part, ...] = ("harness", "artifacts")
# Half of a shorter secret could occur in other data by chance.
_LONG_SECRET_BYTES = 24
# A transfer spends its time waiting for the other machine, and must not use up the few threads that others share.
_transfer_threads = ThreadPoolExecutor(64, thread_name_prefix="transfer")

Result = TypeVar("Result")


class ConversationCalls:
    """Answers the home's calls about the folders of conversations on a host."""

    def __init__(self, context: HostContext) -> None:
        self._paths = context.paths

    async def send(self, worker: Worker, part: Part, selection: Selection, stream: socket.socket) -> Packed:
        """Write one of a conversation's folders to the stream."""
        return await pack(self._paths, worker, part, selection=selection, stream=stream)

    async def receive(self, worker: Worker, part: Part, most_bytes: int, stream: socket.socket) -> None:
        """Replace one of a conversation's folders with the archive in the stream."""
        target = folder_of(self._paths, worker, part)
        draft = draft_for(target)
        try:
            if await unpack(stream, draft, most_bytes):
                put_in_place(draft, target)
        finally:
            await asyncio.to_thread(delete_tree, draft)

    async def delete(self, worker: Worker) -> None:
        """Delete the folder of a conversation that has moved to another host."""
        folder = self._paths.conversation_folder(worker.id, worker.conversation.id)
        aside = draft_for(folder)
        with contextlib.suppress(FileNotFoundError):
            folder.rename(aside)  # The worker may come back before the deletion has finished.
        await asyncio.to_thread(delete_tree, aside)


def folder_of(paths: FleetPaths, worker: Worker, part: Part) -> Path:
    """Return the path of one of a conversation's folders."""
    return paths.conversation_folder(worker.id, worker.conversation.id) / part


def draft_for(target: Path) -> Path:
    """Return a new path beside a folder, where no sandbox can see what is unpacked."""
    return target.with_name(f".{target.name}.{os.urandom(4).hex()}")


async def pack(paths: FleetPaths, worker: Worker, part: Part, *, selection: Selection, stream: socket.socket) -> Packed:
    """Write one of a conversation's folders to a socket without this machine's secrets, and close the socket."""

    def write() -> Packed:
        with stream, stream.makefile("wb") as file:
            checkout = worker.launch.checkout
            # The secrets themselves are deleted when a run ends, but their fingerprints stay with the workspace.
            recorded = fingerprints.of_workspace(paths, checkout.id) if checkout else fingerprints.Fingerprints()
            masked = functools.partial(_masked, known_secrets(paths, worker.spawn_id), recorded)
            return folder_archive.pack(folder_of(paths, worker, part), selection, file, masked)

    return await _in_transfer_thread(write)


async def unpack(stream: socket.socket, draft: Path, most_bytes: int, patterns: Sequence[str] = ("*",)) -> bool:
    """Unpack the archive from a socket into a new folder, and close the socket. Return whether there was an archive."""

    def read() -> bool:
        with stream, stream.makefile("rb") as file:
            return folder_archive.unpack(file, draft, most_bytes, patterns)

    return await _in_transfer_thread(read)


def put_in_place(draft: Path, target: Path) -> None:
    """Give an unpacked folder the name `target`. What had that name gets the draft's name, for the caller to delete."""
    if not os.path.lexists(target):
        draft.rename(target)
        return
    aside = draft_for(target)
    target.rename(aside)
    draft.rename(target)
    aside.rename(draft)


def _masked(known: Collection[str], recorded: fingerprints.Fingerprints, content: bytes) -> bytes:
    """Overwrite each secret in a file. The length stays the same, so that a database or a binary file stays valid."""
    is_database = content.startswith(sqlite_copy.HEADER)
    for secret in map(os.fsencode, spellings({*known, *recorded.find(content)})):
        for piece in _pieces(secret, is_database=is_database):
            content = content.replace(piece, b"x" * len(piece))
    return content


def _pieces(secret: bytes, *, is_database: bool) -> Iterator[bytes]:
    yield secret
    # A database may split a text between two pages, which leaves at least one half of a secret in one piece.
    if is_database and len(secret) >= _LONG_SECRET_BYTES:
        yield secret[: len(secret) // 2]
        yield secret[len(secret) // 2 :]


async def _in_transfer_thread(work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_transfer_threads, work)
