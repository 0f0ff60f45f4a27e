"""Carries out `host remove`, which takes a host off the list and deletes our files there."""

from __future__ import annotations

import contextlib
import shlex

from fleet.client import Client
from fleet.errors import FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.registry import Host
from fleet.maintenance.hosts import at_home
from fleet.maintenance.hosts.session import open_session
from fleet.results.hosts import HostRemoveResult

# Workspaces can hold very many files.
_DELETION_SECONDS = 1800


def remove(client: Client, name: str, *, force: bool) -> HostRemoveResult:
    """Take a host off the list, and delete our units and files there. An interrupted removal can be repeated."""
    at_home.greet_daemon(client, may_replace=False)
    with at_home.locked(client.paths), contextlib.ExitStack() as stack:
        listed = registry.read_all(client.paths)
        host = ssh.with_live_agent(registry.find(registry.half_removed(client.paths) | listed, name), client.env)
        if name in listed:
            client.call("host-release", {"name": name, "force": force, "dryRun": True})
        session = None
        try:
            session = open_session(stack, host)
        except FleetError as error:
            if not force:
                error.add_hint(f"if it is gone for good: agent_fleet host remove {name} --force")
                raise
            client.on_note({"warning": f"{error.message}\n{_how_to_clean_by_hand(host)}"})
        released = client.call("host-release", {"name": name, "force": force}, is_open_ended=True) or {}
        was_last = not registry.read_all(client.paths)
        if was_last:
            at_home.stop_units(client, removes=True)
        if session:
            folders = [str(host.layout.data), str(host.layout.state)]
            session.ask(type(None), "remove", seconds=_DELETION_SECONDS, name=host.layout.name, paths=folders)
        registry.finish_removal(client.paths, name)
    return HostRemoveResult(name=name, given_up=released["givenUp"], cleaned=session is not None, was_last=was_last)


def _how_to_clean_by_hand(host: Host) -> str:
    layout = host.layout
    units = f"{layout.name}*"
    return (
        "If it ever comes back, its workers may still be running. To end them and delete our files, run this there:\n"
        f"  systemctl --user stop '{units}'\n"
        f"  rm -rf ~/.config/systemd/user/{units} ~/.config/systemd/user/*.wants/{units} "
        f"{shlex.join([str(layout.data), str(layout.state)])}"
    )
