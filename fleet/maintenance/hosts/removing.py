"""Carries out `host remove`, which takes a host off the list and deletes our files there."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Mapping

from fleet.client import Client
from fleet.errors import FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.registry import Host
from fleet.maintenance.hosts import at_home, identity
from fleet.maintenance.hosts.session import HostSession, open_session
from fleet.results.hosts import HostRemoveResult

# Workspaces can hold very many files.
_DELETION_SECONDS = 1800


def remove(client: Client, name: str, *, force: bool) -> HostRemoveResult:
    """Take a host off the list, and delete our units and files there. An interrupted removal can be repeated."""
    at_home.greet_daemon(client, may_replace=False)
    with at_home.locked(client.paths), contextlib.ExitStack() as stack:
        listed = registry.read_all(client.paths)
        host = ssh.with_live_agent(registry.find(registry.unfinished(client.paths) | listed, name), client.env)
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
        if session and (other := _other_name_of_account(session, host, listed)):
            client.on_note({"warning": f"{host.target} now leads to the host {other}, so nothing there is deleted"})
            session = None
        was_last = not registry.read_all(client.paths)
        if was_last:
            at_home.stop_units(client, removes=True)
        if session:
            folders = [str(host.layout.data), str(host.layout.state)]
            session.ask(type(None), "remove", seconds=_DELETION_SECONDS, name=host.layout.name, paths=folders)
        registry.finish(client.paths, name)
    return HostRemoveResult(name=name, given_up=released["givenUp"], cleaned=session is not None, was_last=was_last)


def _other_name_of_account(session: HostSession, host: Host, listed: Mapping[str, Host]) -> str | None:
    """Return the other host whose files the session has reached, as it does when an address has been reused."""
    found = identity.read_mark(session, host).identity
    return next((name for name, each in listed.items() if name != host.name and found and each.identity == found), None)


def _how_to_clean_by_hand(host: Host) -> str:
    layout = host.layout
    units = f"{layout.name}*"
    return (
        "If it ever comes back, its workers may still be running. To end them and delete our files, run this there:\n"
        f"  systemctl --user stop '{units}'\n"
        f"  rm -rf ~/.config/systemd/user/{units} ~/.config/systemd/user/*.wants/{units} "
        f"{shlex.join([str(layout.data), str(layout.state)])}"
    )
