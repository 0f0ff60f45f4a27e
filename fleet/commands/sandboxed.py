"""Helpers for the commands that a sandboxed controller may call as well as a person."""

from __future__ import annotations

from fleet.commands.registry import Call, Place


def is_sandboxed(place: Place) -> bool:
    """Say whether a command was called by a worker from which the host's folders are hidden."""
    return isinstance(place, Call) and place.caller.is_sandboxed


def check_current_folder(place: Place) -> None:
    """Refuse a folder in which a sandboxed controller could not spawn. A worker can claim any current folder."""
    if isinstance(place, Call) and place.caller.worker:
        from fleet.routing.route import Wishes
        from fleet.workers.authority import check_request

        check_request(place.fleet.ledger.store, place.caller.worker, Wishes(), place.cwd, place.env, place.home)
