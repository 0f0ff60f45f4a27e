"""Turns a worker's record into the `RunSpec` of its next run. This reads many files, so it runs in a thread."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.credentials.environment import saved_environment
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.launch.caller_setup import allowed_environment, bounds, matches
from fleet.launch.widening import WideningPlan
from fleet.model.launch import Launch
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.runner.interface import RunSpec, SandboxKind
from fleet.runner.local import (
    driver_setup,
    gateway_metering,
    gateway_routes,
    gateway_run,
    left_behind,
    named_paths,
    private_workspace,
    run_folders,
    shim_plan,
    unit_properties,
)
from fleet.runner.local.registries import clients
from fleet.runner.local.registries import routes as registry_routes
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import Needs, RunSandbox
from fleet.sandbox import fallback, limits, remote_grants
from fleet.settings.load import Settings, load


def prepare(
    worker: Worker, paths: FleetPaths, runtime: Path, *, has_namespaces: bool, settings: Settings | None = None
) -> RunSpec:
    """Work out how to start a run, under the settings given or else those that the user has now."""
    try:
        settings = settings or load(paths.config, saved_environment(paths, worker.spawn_id))
        if worker.launch.placement and worker.launch.hardened:
            return _build_remote_spec(worker, paths, runtime, settings, has_namespaces=has_namespaces)
        return _build_spec(RunInputs(worker, paths, runtime=runtime, settings=settings), has_namespaces)
    except OSError as error:
        raise FleetError(ErrorCode.CANNOT_START, f"cannot prepare the run: {error}") from error


def check_new_servers(worker: Worker, plan: WideningPlan, paths: FleetPaths, runtime: Path) -> None:
    """Refuse a grant of an MCP server that nobody has defined. Only the driver knows, so a run is prepared in part."""
    launch = plan.launch.model_copy(update={"optional_mcp": worker.launch.grants.mcp})
    if not launch.placement:  # Another host has servers of its own, and is asked about them.
        check_servers(worker, launch, paths, runtime, plan.settings)


def check_servers(worker: Worker, launch: Launch, paths: FleetPaths, runtime: Path, settings: Settings) -> None:
    """Raise an error if a widened launch needs an MCP server that no settings on this machine define."""
    trial = worker.model_copy(update={"launch": launch, "run_id": os.urandom(6).hex(), "became_ready": False})
    try:
        driver_setup.configure(RunInputs(trial, paths, runtime=runtime, settings=settings))
    finally:
        run_folders.delete_run(paths, runtime, trial.run_id)


def _build_remote_spec(
    worker: Worker, paths: FleetPaths, runtime: Path, settings: Settings, *, has_namespaces: bool
) -> RunSpec:
    """Build the spec of a run that the home has sent here, after checking its granted paths on this host.

    As at home, a path that a flag names must exist at the spawn, and may be gone at a later run.
    """
    launch, env = worker.launch, saved_environment(paths, worker.spawn_id)
    named = {*launch.grants.read, *launch.grants.write, *launch.grants.sockets} - set(launch.optional_paths)
    is_first_run = worker.run_id == worker.spawn_id and not launch.is_utility
    with reading_settings():
        hidden = bounds(settings.permission(launch.permission_profile), env, paths)
    granted = remote_grants.check_on_host(launch, hidden, env, required=named if is_first_run else ())
    resolved = launch.grants.model_copy(update=granted.grants.model_dump(include={"read", "write", "sockets"}))
    worker = worker.model_copy(update={"launch": launch.model_copy(update={"grants": resolved})})
    inputs = RunInputs(worker, paths, runtime=runtime, settings=settings)
    inputs.granted_env = granted.variables | inputs.granted_env  # These tell clients where a granted socket is.
    spec = _build_spec(inputs, has_namespaces)
    return spec._replace(warnings=[*granted.warnings, *spec.warnings])


def _build_spec(inputs: RunInputs, has_namespaces: bool) -> RunSpec:
    setup = driver_setup.configure(inputs)
    role_setup.give_skills(inputs.role, setup, inputs.paths, inputs.worker)
    routes = gateway_routes.routes_of(inputs, setup) if inputs.launch.hardened else []
    packages = registry_routes.serve(inputs, setup)
    routes += packages.routes
    sandbox = _sandbox_of(inputs, setup, has_namespaces) if inputs.launch.hardened else None

    properties = unit_properties.of_worker(inputs, sandbox)
    slice_properties = limits.of_fleet(inputs.config.limits)
    plan = shim_plan.plan_of(inputs, setup, sandbox)
    plan["proofs"] += limits.proofs(properties, slice_properties)

    uses_gateway = bool(sandbox and (sandbox.policy or routes))
    if sandbox and uses_gateway:
        gateway_run.connect(inputs, plan, routes, closed_policy=sandbox.policy, user_env=setup.trusted_env)
        clients.configure(inputs, plan, packages)

    kind: SandboxKind = "none"
    if sandbox:
        kind = "namespaces" if has_namespaces else "landlock"
        sandbox.write_runtime_files()
    return RunSpec(
        properties=properties,
        slice_properties=slice_properties,
        uses_gateway=uses_gateway,
        sandbox=kind,
        plan=plan,
        subscription=driver_setup.subscription_of(inputs, setup),
        other_billing=setup.billing,
        secrets=setup.secrets,
        served_providers=gateway_metering.served_providers(setup, routes),
        warnings=_warnings(inputs, setup, sandbox, kind=kind),
    )


def _warnings(inputs: RunInputs, setup: WorkerSetup, sandbox: RunSandbox | None, *, kind: SandboxKind) -> list[str]:
    warnings = [*setup.warnings, *role_setup.unset_variables(inputs.role, inputs.role_variables)]
    warnings += sandbox.warnings() if sandbox else []
    warnings += private_workspace.warnings(inputs.launch, inputs.user_home, inputs.caller_env)
    if sandbox and setup.expected:
        hidden = bounds(inputs.permission, inputs.caller_env, inputs.paths)
        warnings += named_paths.unmet_expectations(setup, sandbox, hidden)
    behind = setup.left_behind | private_workspace.left_behind(inputs.launch, inputs.user_home)
    behind |= sandbox.left_behind() if sandbox else {}
    notices = [*sandbox.notices(), *setup.notices] if sandbox else []
    warnings += left_behind.warnings_for(inputs.paths, inputs.worker, behind, notices)
    if kind == "landlock":
        warnings.append(f"this host has no user namespaces, so the sandbox is {fallback.LABEL}")
    if sandbox and sandbox.policy and setup.endpoints == []:
        warnings.append("its model's address is unknown; if a turn fails, `status` shows which host to allow")
    return warnings


def _sandbox_of(inputs: RunInputs, setup: WorkerSetup, has_namespaces: bool) -> RunSandbox:
    by_precedence = (inputs.granted_env, inputs.role.env, inputs.permission.environment, inputs.caller_env)
    login_folders = [setup.login_folder] if setup.login_file else []
    path = next((env["PATH"] for env in by_precedence if env.get("PATH")), os.defpath)
    named = [*setup.shown, *named_paths.program_files(setup, path)]
    setup.hidden += named_paths.exposed_logins(inputs, named, setup.project.root) if named else []
    needs = Needs(
        path=path,
        shown=[*named, *_paths_in_variables(inputs), *_instruction_files(inputs)],
        hidden=setup.hidden,
        handed=[inputs.staged_root, *login_folders],
        endpoints=[endpoint.url for endpoint in setup.endpoints or []],
    )
    return RunSandbox(
        launch=inputs.launch,
        profile=inputs.permission,
        bounds=bounds(inputs.permission, inputs.caller_env, inputs.paths),
        folders=inputs.folders,
        runtime=inputs.runtime,
        caller_env={**inputs.caller_env, **inputs.granted_env, **setup.proxy_variables},
        needs=needs,
        has_namespaces=has_namespaces,
    )


def _paths_in_variables(inputs: RunInputs) -> list[Path]:
    """Return the certificates and toolchains that the variables passed on from the caller name."""
    passed = allowed_environment(inputs.caller_env, inputs.harness, inputs.permission)
    values = (value for name, value in passed.items() if matches(name, inputs.permission.path_env))
    return [Path(value) for value in values if value.startswith("/")]


def _instruction_files(inputs: RunInputs) -> list[Path]:
    """Return the harness's instruction files in the folders above the workspace."""
    files = (folder / name for folder in inputs.workspace.parents for name in inputs.harness.instruction_files)
    # A link is left out, because another worker may have had that folder as its workspace.
    return [path for path in files if os.path.isfile(path) and not path.is_symlink()]
