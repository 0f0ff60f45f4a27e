"""Saves what a new worker needs outside the database, because it holds secrets: its variables and its role."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple

from fleet.credentials.drafts import Draft
from fleet.credentials.environment import draft_environment, save_environment, secrets_file
from fleet.credentials.spawn_secrets import draft_secrets
from fleet.launch.resolve import LaunchPlan
from fleet.launch.role_setup import draft_role, save_role
from fleet.model.worker import Worker
from fleet.paths import FleetPaths


class SpawnFiles(NamedTuple):
    """Holds the drafts of a spawn's saved environment and, if it has them, of its secrets and its role."""

    environment: Draft
    secrets: Draft | None
    role: Draft | None

    def save(self, paths: FleetPaths, worker: Worker) -> None:
        """Rename the drafts to their final names. Call this before the worker's record is committed."""
        save_environment(paths, worker.spawn_id, self.environment)
        if self.secrets:
            self.secrets.move_to(secrets_file(paths, worker.spawn_id))
        if self.role:
            save_role(paths, worker, self.role)


@contextlib.asynccontextmanager
async def drafted(
    paths: FleetPaths, planned: LaunchPlan, *, env: Mapping[str, str], secrets: Collection[str]
) -> AsyncIterator[SpawnFiles]:
    """Write the drafts of a spawn's files, and delete them after the block unless they have been saved."""
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        variables = {**env, **planned.route.profile.env}
        yield SpawnFiles(
            environment=await enter(draft_environment(paths, variables, planned.granted_env)),
            secrets=await enter(draft_secrets(paths, secrets)) if secrets else None,
            role=await enter(draft_role(paths, planned.role)) if planned.launch.role_policy.has_file else None,
        )
