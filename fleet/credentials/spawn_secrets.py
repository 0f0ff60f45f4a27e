"""Keeps the one set of secrets that is known for a spawn. The daemon and the spawn's shim both redact this set.

The set starts with the secrets in the saved environment. It grows by those that a parent passes on, those that each
run is given, and each new token of a subscription.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager

from fleet.credentials import fingerprints
from fleet.credentials.detection import MIN_SECRET_LENGTH, secrets_in_settings, secrets_in_variables
from fleet.credentials.drafts import Draft, synced_draft
from fleet.credentials.environment import is_revoked, saved_environment, secrets_file
from fleet.model.worker import Worker
from fleet.paths import FleetPaths


def known_secrets(paths: FleetPaths, spawn_id: str) -> set[str]:
    """Return the secrets in a spawn's variables, and all that its runs were given. An ended spawn has none."""
    try:
        caller_env = saved_environment(paths, spawn_id)
        granted_env = saved_environment(paths, spawn_id, "granted")
    except (OSError, ValueError):
        return set()  # The file is deleted when the spawn ends.
    in_variables = secrets_in_variables(caller_env) | secrets_in_variables(granted_env, of_any_name=granted_env)
    return in_variables | _remembered_secrets(paths, spawn_id)


def draft_secrets(paths: FleetPaths, secrets: Iterable[str]) -> AbstractAsyncContextManager[Draft]:
    """Return a draft of a spawn's file of secrets."""
    return synced_draft(paths, json.dumps(sorted(secrets)))


async def remember_secrets(paths: FleetPaths, spawn_id: str, found: Collection[str]) -> None:
    """Add to a spawn's known secrets. They are kept in a file, so that the next daemon redacts them too."""
    while not is_revoked(paths, spawn_id):
        remembered = _remembered_secrets(paths, spawn_id)
        if remembered.issuperset(found):
            return
        async with draft_secrets(paths, remembered.union(found)) as draft:
            # The spawn may have ended meanwhile, or have been given other secrets.
            if not is_revoked(paths, spawn_id) and _remembered_secrets(paths, spawn_id) == remembered:
                draft.move_to(secrets_file(paths, spawn_id))


def collect_run_secrets(
    paths: FleetPaths,
    worker: Worker,
    *,
    env: Mapping[str, str],
    explicit_names: Iterable[str],
    files: Mapping[str, str],
    from_driver: Iterable[str],
) -> list[str]:
    """Return the spawn's known secrets together with those in a new run's variables and files, for its shim.

    `explicit_names` are the variables that the driver or the role has set, which may hold a secret under any name.
    If the run works in a private workspace, fingerprints of the secrets are saved so that a landing can find them.
    """
    found = known_secrets(paths, worker.spawn_id) | set(from_driver)
    found |= secrets_in_variables(env, of_any_name=explicit_names)
    found |= secrets_in_settings("\n".join(files.values()))
    if worker.launch.checkout and not worker.launch.is_utility:
        fingerprints.remember(paths, worker.launch.checkout.id, found)
    return [secret for secret in found if len(secret) >= MIN_SECRET_LENGTH]


def _remembered_secrets(paths: FleetPaths, spawn_id: str) -> set[str]:
    try:
        return set(json.loads(secrets_file(paths, spawn_id).read_bytes()))
    except FileNotFoundError:
        return set()
