"""Has a harness's driver work out what a run gets of the user's own set-up and login."""

from __future__ import annotations

import functools
import importlib
import os
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.drivers.editable_settings import is_restricted, refuse_links_out
from fleet.drivers.key_store import KeyStore, gateway_data
from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.project_folders import ProjectFolders
from fleet.drivers.served_providers import note_obstacles
from fleet.drivers.subscription import login_of, read_login
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.launch.caller_setup import allowed_environment, harness_folder, matches
from fleet.model.worker import Subscription
from fleet.paths import expand
from fleet.runner.local import hidden_keys
from fleet.runner.local.run_environment import NEVER_INHERITED, configured_variables, given_variables
from fleet.runner.local.run_inputs import RunInputs
from fleet.sandbox.git import find_repository
from fleet.wire import SERVER_NAME


@reading_settings()
def configure(inputs: RunInputs) -> WorkerSetup:
    """Return the files, variables and paths that the driver gives this run."""
    launch, harness = inputs.launch, inputs.harness
    source = harness_folder(harness, inputs.caller_env)
    setup = WorkerSetup(
        driver=harness.driver,
        command=Path(launch.command),
        model=launch.model,
        instructions=launch.instructions,
        native_tools=inputs.permission.native_tools,
        role=inputs.role,
        is_for_a_person=inputs.worker.has_no_harness,
        servers=inputs.servers,
        hook_runner=inputs.hook_runner,
        workspace=inputs.workspace,
        home=inputs.user_home,
        source=source,
        caller_env=inputs.caller_env,
        profile=inputs.launch_profile.options,
        files_folder=inputs.folders.files,
        state_folder=inputs.folders.state,
        make_login_folder=functools.partial(_make_login_folder, inputs),
        has_closed_network=launch.network != "open",
        checkouts=_project_folders(inputs),
        granted_folders=[*map(Path, launch.grants.write), *expand(inputs.permission.writable_paths, inputs.user_home)],
        main_checkout=_main_checkout(inputs),
        granted_reads=list(map(Path, launch.grants.read)) if launch.hardened else [Path("/")],
        allowed_hosts=[*inputs.permission.allow_hosts, *launch.grants.hosts] if launch.network == "allowlist" else None,
        has_sandbox=launch.hardened,
        worker_home=inputs.folders.home if launch.hardened else None,
        has_parent=bool(inputs.worker.parent),
        credentials=[path.resolve() for path in expand(inputs.permission.inaccessible_paths, inputs.user_home)],
        granted_env=inputs.granted_env,
        wanted_servers=inputs.wanted_servers,
        configured_env=configured_variables(inputs),
        keeper_env=_keeper_env(inputs),
        keys=_key_store(inputs),
    )
    note_obstacles(setup, given_variables(inputs))
    settings_files = [source / path for path in expand(harness.settings_files, inputs.user_home)]
    refuse_links_out(setup, settings_files)
    # The config's servers are there for roles to name, so they do not count as left behind.
    configured = inputs.config.mcp_servers
    wanted = {name: configured[name].model_dump() for name in inputs.wanted_servers if name in configured}
    offer_servers(setup, wanted, origin="the config")
    try:
        importlib.import_module(f"fleet.drivers.{harness.driver}.setup").configure_worker(setup)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"cannot understand the settings in {source}: a value has the wrong form ({error})"
        raise FleetError(ErrorCode.HARNESS_CONFIG, problem, f"run `{harness.command}` itself to see which") from error
    _check_wanted_servers(inputs, setup)
    _warn_of_editable_settings(setup, inputs, settings_files)
    if launch.hardened:
        hidden_keys.hide_remaining_keys(inputs, setup)
    return setup


def _key_store(inputs: RunInputs) -> KeyStore:
    """Return an empty store for the run's keys, which says whether the gateway serves this run."""
    config = inputs.config.gateway
    if not (config.enabled and inputs.launch.hardened and inputs.harness.driver in gateway_data()["drivers"]):
        return KeyStore()
    return KeyStore(
        is_gateway_on=True, serves_subscriptions=config.subscriptions, url_for=inputs.gateway_address.url_for
    )


def _keeper_env(inputs: RunInputs) -> dict[str, str]:
    """Return the keeper's variables. It runs as the user would, so it lacks only those of the caller's session."""
    harness = inputs.harness
    left_out = [*NEVER_INHERITED, *harness.drop_env]
    always_kept = [harness.state_variable or "", *harness.pass_env]
    env = inputs.caller_env
    return {name: env[name] for name in env if matches(name, always_kept) or not matches(name, left_out)}


def _warn_of_editable_settings(setup: WorkerSetup, inputs: RunInputs, settings_files: list[Path]) -> None:
    """Name the variables that a file in the worker's reach could not pass on, and the hosts that it may have chosen."""
    for name, file in setup.withheld_variables.items():
        if name not in {*setup.env, *allowed_environment(inputs.caller_env, inputs.harness, inputs.permission)}:
            setup.warnings.append(f"{name} is not passed on, because workers here can edit {file}: add --env {name}")
    if setup.has_closed_network and setup.endpoints:
        urls = ", ".join(endpoint.url for endpoint in setup.endpoints)
        for file in (file for file in settings_files if os.path.isfile(file) and is_restricted(setup, file)):
            setup.warnings.append(f"workers here can edit {file}, which decides what the closed network admits: {urls}")


def _project_folders(inputs: RunInputs) -> ProjectFolders:
    if checkout := inputs.launch.checkout:
        return ProjectFolders(Path(checkout.root), Path(checkout.source))
    repository = find_repository(inputs.workspace, inputs.user_home)
    root = repository.root if repository else inputs.workspace
    return ProjectFolders(root, root)


def _main_checkout(inputs: RunInputs) -> Path | None:
    """Return the repository's main worktree, if that is not the user's checkout."""
    git_folder = Path(inputs.launch.repository)
    is_other = git_folder.name == ".git" and git_folder.parent != _project_folders(inputs).users_root
    return git_folder.parent if is_other and git_folder.is_dir() else None


def _check_wanted_servers(inputs: RunInputs, setup: WorkerSetup) -> None:
    """Refuse a spawn whose `--mcp` names a server that nobody has defined.

    A later run only gets a warning. So does a name from a project's settings, which may be meant for another harness.
    """
    known = sorted({*setup.offered_servers, *setup.servers, *inputs.config.mcp_servers} - {SERVER_NAME})
    for name in (name for name in inputs.wanted_servers if name not in known):
        problem = f"there is no MCP server {name!r} in the settings of {inputs.launch.title}, or in the config"
        if inputs.worker.became_ready or inputs.launch.is_utility or name in inputs.launch.optional_mcp:
            setup.warnings.append(problem)
            continue
        listed = f"choose from: {', '.join(known)}" if known else f"define it as mcpServers.{name} in the config"
        raise FleetError(ErrorCode.HARNESS_CONFIG, problem, did_you_mean(name, known) or listed)


def subscription_of(inputs: RunInputs, setup: WorkerSetup) -> Subscription | None:
    """Describe the subscription login that the driver has chosen for this run, if it has chosen one."""
    if setup.login_file is None:
        return None
    harness = inputs.harness
    _, tokens = read_login(login_of(harness.driver), setup.login_file)
    return Subscription(
        driver=harness.driver,
        file=str(setup.login_file),
        folder=str(setup.login_folder),
        accounts=list(tokens),
        keeper_variables=list(setup.keeper_env),
        withheld_accounts=[account for account in tokens if account not in setup.shared_accounts],
    )


def _make_login_folder(inputs: RunInputs, login_file: Path) -> Path:
    """Make the folder in which a run finds its login. A hard link needs that on the login's own file system."""
    run_id = inputs.worker.run_id
    folder = inputs.paths.run_folder(run_id) / "login"
    if folder.parent.stat().st_dev != login_file.stat().st_dev and not folder.is_symlink():
        folder.symlink_to(inputs.user_home / ".cache/agent-fleet" / run_id)
    folder.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.resolve()
