"""Compares and updates the installed versions of agent-fleet and the harnesses. It runs in the caller's process."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from fleet.client import Client
from fleet.entry_points import OUR_COMMAND
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.hosts import registry
from fleet.maintenance.installations import OUR_PACKAGE, Installation, find_installations
from fleet.results.maintenance import UpdateResult, UpdateView, VersionsResult, VersionView
from fleet.services.local_context import LocalContext
from fleet.wire import Json

_HOSTS = "other hosts"
_UPGRADE_HOSTS = "agent_fleet host upgrade"


def versions(context: LocalContext) -> VersionsResult:
    """Compare each installed program with the latest version at its source. The sources are asked in parallel."""
    installations = find_installations(context.paths.config, context.env)
    with ThreadPoolExecutor() as pool:
        latest = {name: pool.submit(each.ask_latest) for name, each in installations.items()}
    listed = [_version_view(name, each, latest[name].result()) for name, each in installations.items()]
    return VersionsResult(versions=listed)


def update(client: Client, names: list[str] | None, *, execute: bool) -> UpdateResult:
    """Plan the update of the named programs, or of all. With `execute`, run each, and raise if one is not done."""
    installations = find_installations(client.paths.config, client.env)
    for name in names or []:
        if name not in installations:
            raise unknown("installation", name, installations)
    # The result is built first, because an update may replace the modules that building it would import.
    planned = [_planned_update(name, installations[name]) for name in names or installations]
    ours = next((each for each in planned if each.name == OUR_PACKAGE and each.status != "refused"), None)
    if ours and registry.read_all(client.paths):
        # The new daemon refuses each host until that has the same build, so this comes before any harness.
        hosts = UpdateView(name=_HOSTS, source="home", commands=[_UPGRADE_HOSTS], status="planned", reason=None)
        planned.insert(planned.index(ours) + 1, hosts)
    result = UpdateResult(updates=planned, executed=execute)
    if not execute:
        return result
    for each in result.updates:
        if each.status == "refused":
            continue
        commands = [[*OUR_COMMAND, "host", "upgrade"]] if each.name == _HOSTS else installations[each.name].commands
        succeeded = all(_run(command, client.env) for command in commands)
        each.status = "done" if succeeded else "failed"
        if succeeded and each.name == OUR_PACKAGE and client.daemon_is_running():
            _have_new_program_replace_daemon(client)
    not_done = [f"{each.name} ({each.status})" for each in result.updates if each.status != "done"]
    if not_done:
        raise FleetError(ErrorCode.NOT_UPDATED, f"not updated: {', '.join(not_done)}", "", **result.to_json())
    return result


def replace_daemon(client: Client) -> Json:
    """End the daemon, and wait until one from this installation answers. The new daemon picks up all the work."""
    # A call alone would not do: the build stamp stays the same when `git pull` updates an editable installation.
    client.set_up(replace=True)
    return client.call("unread", {}) or {}


def _have_new_program_replace_daemon(client: Client) -> None:
    """Run `replace_daemon` in a new process, since this one still has the code from before the update."""
    try:
        finished = subprocess.run(
            [*OUR_COMMAND, "replace-daemon"], env=client.env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        problem = str(error)
    else:
        if finished.returncode == 0:
            return
        problem = finished.stderr.decode(errors="replace").strip()
    warning = f"agent-fleet is updated, but its daemon was not replaced; run `agent_fleet list` to try again\n{problem}"
    client.on_note({"warning": warning})


def _version_view(name: str, installation: Installation, latest: str | None) -> VersionView:
    view = VersionView(
        name=name,
        version=installation.version,
        source=installation.source,
        origin=installation.origin,
        latest=latest,
        status="unknown",
    )
    if latest:
        view.status = "current" if latest == (installation.revision or installation.version) else "differs"
    return view


def _planned_update(name: str, installation: Installation) -> UpdateView:
    refusal = installation.refusal
    return UpdateView(
        name=name,
        source=installation.source,
        commands=[] if refusal else [shlex.join(command) for command in installation.commands],
        status="refused" if refusal else "planned",
        reason=refusal,
    )


def _run(command: list[str], env: Mapping[str, str]) -> bool:
    """Show and run one command, and return whether it worked. Its output goes to stderr, apart from our result."""
    print(f"$ {shlex.join(command)}", file=sys.stderr, flush=True)
    try:
        return subprocess.run(command, env=env, cwd="/", stdout=sys.stderr).returncode == 0
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        return False
