"""Keeps a caller's variables for a job or a schedule, which runs after the caller has gone.

The variables may hold keys, so they are kept outside the database, in files that only the user can read.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterator, Collection, Mapping
from pathlib import Path

from fleet.credentials.drafts import Draft, synced_draft
from fleet.paths import FleetPaths


class SyncedEnvironment(dict[str, str]):
    """Holds variables that are on disk already, so that they can be saved once without waiting."""

    def __init__(self, env: Mapping[str, str], draft: Draft) -> None:
        super().__init__(env)
        self.draft = draft


@contextlib.asynccontextmanager
async def synced_environment(paths: FleetPaths, env: Mapping[str, str]) -> AsyncIterator[SyncedEnvironment]:
    """Write variables to a draft on disk, which the block can then pass to `SavedEnvironments.save`.

    Entering the block awaits, so check the records inside the block.
    """
    async with synced_draft(paths, json.dumps(dict(env))) as draft:
        yield SyncedEnvironment(env, draft)


class SavedEnvironments:
    """Stores one environment for each name, in a folder of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def of_jobs(cls, paths: FleetPaths) -> SavedEnvironments:
        """Return the environments of the unfinished jobs, which are named by the jobs' ids."""
        return cls(paths.state / "jobs")

    @classmethod
    def of_schedules(cls, paths: FleetPaths) -> SavedEnvironments:
        """Return the environments of the schedules, which have the schedules' names."""
        return cls(paths.state / "schedules")

    def save(self, name: str, env: SyncedEnvironment) -> None:
        """Store an environment, in place of any earlier one of that name."""
        env.draft.move_to(self._file(name))

    def load(self, name: str) -> dict[str, str]:
        """Return a stored environment. This raises `OSError` or `ValueError` if its file is missing or damaged."""
        return dict(json.loads(self._file(name).read_bytes()))

    def delete(self, name: str) -> None:
        """Delete an environment, if one of that name is stored."""
        self._file(name).unlink(missing_ok=True)

    def keep_only(self, names: Collection[str]) -> None:
        """Delete every environment that does not have one of these names."""
        for path in self._folder.glob("*.json"):
            if path.stem not in names:
                path.unlink()

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.json"
