"""Makes, inspects and deletes workspaces and mirrors on a host, when the home asks. This runs on that host."""

from __future__ import annotations

import asyncio
import os
import socket
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, Field

from fleet.credentials import fingerprints
from fleet.credentials.fingerprints import Fingerprints
from fleet.launch import checkouts, role_setup
from fleet.model.launch import Checkout
from fleet.model.workspace import ObjectName
from fleet.paths import write_atomically
from fleet.runner.remote.context import HostContext
from fleet.sandbox.git import environment_in
from fleet.workers import file_transfer
from fleet.workspaces import clone
from fleet.workspaces.change_detector import ChangeDetector
from fleet.workspaces.clone_plan import ClonePlan
from fleet.workspaces.remote import archive
from fleet.workspaces.remote.mirror import MOST_RECEIPTS, Mirror, Receipt, folder_of_submodule

# The home uses these names in paths and shows them to people, so a host cannot choose them freely.
FolderName = Annotated[str, Field(pattern="^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
FolderNames = Annotated[list[FolderName], Field(max_length=100_000)]


class MirrorName(NamedTuple):
    """Selects a workspace's own mirror, or the mirror of one of its submodules."""

    object_format: Literal["sha1", "sha256"]
    # The submodule's git folder at home.
    submodule: str | None


class Holdings(BaseModel):
    """Says what a mirror has been sent, and which of the objects that the home asked about it lacks."""

    receipts: Annotated[list[Receipt], Field(max_length=MOST_RECEIPTS)]
    missing: list[ObjectName]


class Filled(BaseModel):
    """Reports a workspace that has just been filled."""

    # The time at which it was complete, by the host's clock.
    made_ns: Annotated[int, Field(gt=0, lt=2**63)]
    warnings: list[str]


class WorkspaceCalls:
    """Answers the home's calls about workspaces. Each `Checkout` arrives with this host's paths."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._paths = context.paths
        # The key is a mirror's path or a workspace's id. A call goes on even if the home has stopped waiting for it.
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._watch_ids = ChangeDetector[str]()

    async def holdings(self, checkout: Checkout, name: MirrorName, asked: list[str]) -> Holdings:
        """Make a mirror if there is none, and return what it has."""
        mirror = self._mirror(checkout, name)

        def look() -> Holdings:
            mirror.make(name.object_format)
            return Holdings(receipts=mirror.receipts(), missing=mirror.lacks(asked))

        async with self._locks[checkout.repository]:
            return await asyncio.to_thread(look)

    async def add_objects(
        self, checkout: Checkout, name: MirrorName, stream: socket.socket, *, size: int, receipts: list[Receipt]
    ) -> None:
        """Add a pack to a mirror."""
        with self._temporary_file() as pack:
            await file_transfer.receive(stream, pack, size=size)
            async with self._locks[checkout.repository]:
                await asyncio.to_thread(self._mirror(checkout, name).add, pack, receipts)

    async def fill(self, checkout: Checkout, stream: socket.socket, *, size: int, salt: str, host: str) -> Filled:
        """Make a workspace from an archive, in place of any older copy.

        `salt` is for the fingerprints of its workers' secrets, and `host` is the home's name for this host.
        """
        async with self._locks[checkout.id]:
            await self._delete(checkout.id)
            try:
                with self._temporary_file() as file:
                    await file_transfer.receive(stream, file, size=size)
                    filled = await asyncio.to_thread(self._build, checkout, file, salt)
                checkouts.save_host(self._paths, checkout.id, host)
                return filled
            except Exception:
                await self._delete(checkout.id)
                raise

    async def has_files(self, checkout: Checkout) -> bool:
        """Return whether a workspace's folder is here, and was filled to the end."""
        return checkouts.checkout_file(self._paths, checkout.id).exists() and os.path.isdir(checkout.root)

    async def watch(self, checkout: Checkout, watch_id: str) -> None:
        """Begin watching a workspace's files, so that `is_unchanged` can say whether any of them has changed."""

        def begin() -> None:
            self._watch_ids.watch(checkout.root)
            self._watch_ids.remember(checkout.root, watch_id)

        async with self._locks[checkout.id]:
            await asyncio.to_thread(begin)

    async def is_unchanged(self, checkout: Checkout, watch_id: str) -> bool:
        """Return whether this process has watched a workspace since a call of `watch`, and has seen no change."""
        return await asyncio.to_thread(self._watch_ids.recall, checkout.root) == watch_id

    async def has_begun_setup(self, checkout: Checkout) -> bool:
        """Return whether the project's `setup` has been started in a workspace."""
        return os.path.exists(f"{checkout.root}/{role_setup.SET_UP_BEGUN}")

    async def secret_fingerprints(self, checkout: Checkout) -> Fingerprints:
        """Return the fingerprints of the secrets that a workspace's workers have held."""
        return fingerprints.of_workspace(self._paths, checkout.id)

    async def workspace_ids(self, host: str) -> FolderNames:
        """Return the id of each workspace that has a folder on this host, complete or not."""
        ids = (folder.name for folder in self._paths.workspaces.glob("[0-9a-f]*"))
        return sorted(each for each in ids if self._belongs_to(host, each))

    async def delete(self, workspace_id: FolderName, host: str) -> None:
        """Delete a workspace's folder, if it is here."""
        async with self._locks[workspace_id]:
            if self._belongs_to(host, workspace_id):
                await self._delete(workspace_id)

    async def unused_mirrors(self, seconds: float) -> FolderNames:
        """Return the names of the mirrors that no workspace borrows from, and that have not been used for this long."""
        mirrors = self._context.layout.mirrors.glob("[0-9a-f]*.git")
        return sorted(mirror.name for mirror in mirrors if self._is_unused(mirror, seconds))

    async def delete_mirror(self, name: FolderName, seconds: float) -> None:
        """Delete one of the mirrors that `unused_mirrors` returns, unless it has come into use meanwhile."""
        mirror = self._context.layout.mirrors / name
        async with self._locks[str(mirror)]:
            if mirror.exists() and self._is_unused(mirror, seconds):
                await asyncio.to_thread(Mirror.delete, mirror)

    async def _delete(self, workspace_id: str) -> None:
        self._context.runner.quarantine(self._paths.workspaces / workspace_id)
        await self._context.runner.empty_quarantine()

    def _belongs_to(self, host: str, workspace_id: str) -> bool:
        """Say whether a folder is not another host's. Two hosts may share a home folder over the network."""
        return checkouts.saved_host(self._paths, workspace_id) in (None, host)

    def _is_unused(self, mirror: Path, seconds: float) -> bool:
        found = (checkouts.read(self._paths, folder.name) for folder in self._paths.workspaces.glob("*"))
        is_borrowed_from = any(checkout and checkout.repository == str(mirror) for checkout in found)
        return not is_borrowed_from and mirror.stat().st_mtime < time.time() - seconds

    def _mirror(self, checkout: Checkout, name: MirrorName) -> Mirror:
        own = Path(checkout.repository)
        return Mirror(folder_of_submodule(own, name.submodule) if name.submodule else own, self._context.environment())

    def _temporary_file(self) -> BinaryIO:
        return tempfile.TemporaryFile(dir=self._paths.state)

    def _build(self, checkout: Checkout, file: BinaryIO, salt: str) -> Filled:
        """Make the clone. The file of facts is written last, since it marks the workspace as complete."""
        mirror = Path(checkout.repository)
        with tarfile.open(fileobj=file, mode="r:") as opened, self._temporary_file() as pack:
            contents, copies = archive.read(opened, pack=pack)
            has_pack = pack.tell() > 0
            pack.seek(0)
            contents = contents._replace(plan=_borrowing_from(contents.plan, mirror, folder=mirror))
            env = environment_in(mirror, self._context.environment())
            warnings = clone.build(checkout, contents, copies=copies, env=env, pack=pack if has_pack else None)
        fingerprints.adopt(self._paths, checkout.id, Fingerprints(salt=salt))
        facts = checkouts.checkout_file(self._paths, checkout.id)
        write_atomically(facts, checkout.model_dump_json())
        return Filled(made_ns=facts.stat().st_mtime_ns, warnings=warnings)


def _borrowing_from(plan: ClonePlan, mirror: Path, *, folder: Path) -> ClonePlan:
    """Return a plan that borrows from `folder`, and whose submodules borrow from their folders in the mirror."""
    submodules = dict(plan.submodules)
    for path, inner in submodules.items():
        if isinstance(inner, ClonePlan):
            submodules[path] = _borrowing_from(inner, mirror, folder=folder_of_submodule(mirror, inner.git_folder))
    return plan._replace(git_folder=str(folder), submodules=submodules)
