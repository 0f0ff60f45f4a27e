"""Lists and deletes, on a host, the folders and the code that no worker needs any more."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fleet.errors import ErrorCode, FleetError
from fleet.runner.interface import FolderKind
from fleet.runner.remote.context import HostContext

_MOST_FOLDERS = 5000
_Folders = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=_MOST_FOLDERS)]


class UpkeepCalls:
    """Answers the home's calls for `cleanup`, `prune` and `forget`. The home decides what is unused."""

    def __init__(self, context: HostContext) -> None:
        self._paths = context.paths
        self._runner = context.runner

    async def old_folders(self, kind: FolderKind, seconds: float) -> _Folders:
        """Return the folders of one kind that have not changed for this long, whether or not they are in use."""
        return [str(path) for path in await self._runner.old_folders(kind, seconds)][:_MOST_FOLDERS]

    async def delete_folder(self, kind: FolderKind, folder: str) -> None:
        """Delete a folder that `old_folders` has returned, unless a run of that id still has processes."""
        path = Path(folder)
        if busy_units := await self._runner.busy_units(self._paths.worker_unit("*", path.name)):
            raise FleetError(ErrorCode.NOT_EMPTY, f"{busy_units[0]} still has processes", "try again when it has ended")
        if kind == "run":
            await self._runner.delete_run_folder(path)
        else:
            self._runner.quarantine(path)

    async def delete_conversations(self, conversations: list[tuple[str, str]]) -> None:
        """Delete the folders of conversations, each given by its worker's id and its own. Any may be missing."""
        for worker_id, conversation in conversations:
            folder = self._paths.conversation_folder(worker_id, conversation)
            self._runner.quarantine(folder)
            with contextlib.suppress(OSError):  # A new worker of that id has a conversation here.
                folder.parent.rmdir()
        await self._runner.empty_quarantine()

    async def tidy(self) -> None:
        """Finish the deletions, trim the logs, and remove the gateways and the code of earlier builds."""
        await self._runner.empty_quarantine()
        await self._runner.trim_shim_logs()
        await self._runner.remove_old_gateways()
        if not await self._runner.busy_units(self._paths.worker_units):
            await self._runner.delete_old_code()
