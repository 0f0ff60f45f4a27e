"""permissions, and its family."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fleet.commands.registry import Arg, LocalContext, command
from fleet.commands.sandboxed import is_sandboxed
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import Cwd, to_spawn_options
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client

Profile = Annotated[str, Arg("A permission profile.")]


@command("permissions", where="either", gives="permissions warnings", scope="controller", reads=True)
def permissions(place: LocalContext) -> Json:
    """List the permission profiles: what a worker may touch."""
    from fleet.sandbox.network import REACH
    from fleet.settings import load as settings

    known = settings.load(place.paths.config, place.env)
    listed, warnings = [], []
    for name in known.permission_names:
        try:
            profile = known.permission(name)
        except FleetError as error:
            warnings.append(f"the permission profile {name} has a mistake" if is_sandboxed(place) else error.message)
            continue
        shown = {
            key: getattr(profile, key) for key in ("name", "hardened", "workspace", "git", "network", "description")
        }
        listed.append(shown | {"reaches": REACH[profile.network]})
    return {"permissions": listed, "warnings": warnings}


@command("permissions show", where="here", gives="permissionProfile properties hosts warnings", reads=True)
def show(client: Client, profile: Profile, *, cwd: Cwd = None) -> Json:
    """Print the unit properties that a profile gives a worker in this folder. Its harness adds a few paths."""
    from fleet.launch.caller_setup import bounds
    from fleet.launch.resolve import plan_launch
    from fleet.runner.sandbox import Folders, Needs, RunSandbox
    from fleet.sandbox import limits
    from fleet.settings import load as settings
    from fleet.settings.harnesses import NO_HARNESS

    known, paths, env = settings.load(client.paths.config, client.env), client.paths, client.env
    options = to_spawn_options({"harness": NO_HARNESS.name, "permission_profile": profile, "cwd": cwd}, is_utility=True)
    planned = plan_launch(options, None, None, True, client.cwd, env, paths)
    launch, granted_env, warnings = planned.launch, planned.granted_env, planned.warnings
    chosen, properties, hosts = known.permission(profile), {}, []
    if chosen.hardened:
        runtime, needs = Path(f"/run/user/{os.getuid()}"), Needs(env.get("PATH", os.defpath), [], [], [], [])
        folders = Folders.of(paths, runtime, "ID", "CONVERSATION", "RUN", launch.repository)
        sandbox = RunSandbox(
            launch,
            chosen,
            bounds(chosen, env, paths),
            folders,
            runtime,
            {**env, **granted_env},
            needs,
            has_namespaces=True,
        )
        properties = sandbox.properties()
        hosts = [f"{host}:{port or '*'}" for host, port in sandbox.policy["hosts"]] if sandbox.policy else []
    properties |= {
        "Slice": paths.slice,
        **limits.of_worker(known.config.limits, chosen.limits, chosen.systemd_properties),
    }
    return {"permissionProfile": profile, "properties": properties, "hosts": hosts, "warnings": warnings}


@command("permissions check", where="either", gives="permissionProfile command allowed refusal", reads=True)
def check(
    place: LocalContext, profile: Profile, command: Annotated[list[str], Arg("The command, after --.", "COMMAND")]
) -> Json:
    """Say whether a profile's command guards would let a command run. It runs nothing."""
    from fleet.paths import user_home
    from fleet.sandbox.git import find_repository
    from fleet.sandbox.guards import guards
    from fleet.settings import load as settings
    from fleet.shim.guard import refusal

    if not command:
        raise FleetError(ErrorCode.USAGE, "the command is empty", "give one, such as: git push")
    chosen, folder = settings.load(place.paths.config, place.env).permission(profile), Path(place.cwd or "/")
    repository = find_repository(folder, user_home(place.env))
    line = refusal(guards(chosen, repository.root if repository else folder, []), command, str(folder))
    return {"permissionProfile": profile, "command": command, "allowed": line is None, "refusal": line}


@command("permissions verify", where="here", gives="sandboxes", reads=True)
def verify(
    client: Client, profile: Annotated[str | None, Arg("A permission profile. By default, each.")] = None
) -> Json:
    """Start a real unit, and print each promise as held, broken, or not available on this host.

    It also tries whether a browser can be driven there. It needs no harness. The exit status is 1 if a promise
    is broken, or if the sandbox cannot start.
    """
    from fleet.maintenance.probe import probe_harness
    from fleet.runner import sandbox_reports
    from fleet.settings import load as settings

    known = settings.load(client.paths.config, client.env)
    names = [known.permission(profile).name] if profile else known.permission_names
    with probe_harness(client) as trying:
        found = [trying.verify(name, with_browser=True) for name in names]
    for verdict in found:
        sandbox_reports.remember(client.paths, verdict)
    for verdict in found:
        broken = "; ".join(each["promise"] for each in verdict["promises"] if each["status"] == "broken")
        if problem := verdict["problem"] or (broken and {"message": f"broken: {broken}", "hint": ""}):
            message = f"{verdict['permissionProfile']}: {problem['message']}"
            raise FleetError(ErrorCode.NOT_VERIFIED, message, problem["hint"], sandboxes=found)
    return {"sandboxes": found}
