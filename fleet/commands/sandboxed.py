"""Helpers for the commands that a sandboxed controller may call as well as a person."""

from __future__ import annotations

from fleet.commands.call import Call
from fleet.commands.registry import LocalContext


def is_sandboxed(place: LocalContext) -> bool:
    """Say whether a command was called by a worker from which the host's folders are hidden."""
    return isinstance(place, Call) and place.caller.is_sandboxed


def check_current_folder(place: LocalContext) -> None:
    """Refuse a folder in which a sandboxed controller could not spawn. A worker can claim any current folder."""
    if isinstance(place, Call) and place.caller.worker:
        from fleet.routing.route import SpawnOptions
        from fleet.workers.delegation import check_request

        check_request(place.core.records.store, place.caller.worker, SpawnOptions(), place.cwd, place.env, place.paths)
