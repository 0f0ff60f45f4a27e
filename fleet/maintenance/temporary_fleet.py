"""Makes a fleet that is thrown away afterwards, so that the user's own is untouched."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet.client import Client
from fleet.errors import FleetError
from fleet.paths import TEMPORARY, FleetPaths, delete_tree
from fleet.wire import OPERATOR, Json

_NOTHING_IS_KEPT = "--ephemeral keeps no log and no conversation; to keep them, run the task again without it"


@contextlib.contextmanager
def temporary_fleet(user: Client) -> Iterator[Client]:
    """Yield a client of a new fleet that shares the user's config, and remove that fleet afterwards.

    If this process is killed, the fleet's own daemon removes it.
    """
    folder = Path(tempfile.mkdtemp(prefix=TEMPORARY)).resolve()
    paths = FleetPaths.from_environment({"AGENT_FLEET_HOME": str(folder / "state")})
    client = Client(user.env, user.on_note, user.manager)
    client.watched = user.watched
    client.paths = paths._replace(config=user.paths.config)
    try:
        client.paths.state.mkdir(mode=0o700)
        (client.paths.state / "temporary").touch()
        yield client
    finally:
        with contextlib.suppress(FleetError):
            _shut_down(client)
        delete_tree(folder)


def correct_hint(error: FleetError) -> None:
    """Remove the commands for the failed worker from an error's hints, since its temporary fleet will be gone."""
    if "worker" not in error.details:
        return
    worker_id = error.details["worker"]["id"]
    command_for_worker = re.compile(rf"agent_fleet\s\w+ (--id )?{re.escape(worker_id)}(?![\w-])")

    def corrected(hint: str) -> str:
        lines = hint.splitlines()
        kept = [line for line in lines if not command_for_worker.search(line)]
        return hint if kept == lines else "\n".join([*kept, _NOTHING_IS_KEPT])

    error.hint = corrected(error.hint)
    for reason in _reasons_in(error.details):
        reason["hint"] = corrected(reason["hint"])


def _reasons_in(document: Json) -> Iterator[Json]:
    """Yield the reasons of the worker and of its messages, which the JSON repeats beside the error."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from [value] if key == "reason" else _reasons_in(value)


def _shut_down(client: Client) -> None:
    if not client.is_set_up():
        return
    client.manager = OPERATOR
    with contextlib.suppress(FleetError):  # The units are removed even if the daemon is broken.
        client.call("stop", {"all": True})
        client.call("wind-down", {})
    client.take_down()
