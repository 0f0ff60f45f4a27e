"""Defines what the gateway and a worker need, so that the worker can call the models of one cloud."""

from __future__ import annotations

import configparser
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fleet.drivers import extras, outside_commands
from fleet.drivers.connection_settings import is_connection_variable
from fleet.drivers.key_store import ReadableKey, ServedKey
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import Route
from fleet.paths import read_small_file


class CannotServe(Exception):
    """Says why the gateway cannot use the user's login for a cloud, and what would let it."""


class HandedOver(CannotServe):
    """Says that the user has given the worker the login itself, and so needs no warning."""


@dataclass
class CloudAccess:
    """Describes how one worker reaches a cloud through the gateway."""

    # The placeholder and the signer for the user's login, or None if the harness has an API key or needs no login.
    login: ServedKey | None = None
    # The values that replace the user's own in the worker. An empty value turns a variable off.
    variables: dict[str, str] = field(default_factory=dict)
    # The further URLs at which the harness may call a model, and those that only some harnesses need.
    urls: list[str] = field(default_factory=list)
    optional_urls: list[str] = field(default_factory=list)
    # The projects that a call may name, for a cloud that has them in its paths.
    projects: list[str] = field(default_factory=list)
    # The routes on which the gateway answers by itself.
    routes: list[Route] = field(default_factory=list)


def require_extra(extra: str) -> None:
    """Raise `CannotServe` unless an optional part of agent-fleet is installed."""
    if not extras.is_installed(extra):
        raise CannotServe(f"the {extra} extra is not installed; add it with `{extras.install_command(extra)}`")


def require_out_of_reach(setup: WorkerSetup, files: Iterable[Path], commands: Iterable[str]) -> None:
    """Raise `CannotServe` if a worker can write a file of the login, or a file that one of its commands uses.

    The worker could otherwise have the gateway run a command, or send the login to a server, of the worker's choice.
    """
    editable = [file for file in files if outside_commands.is_in_reach(setup, file)]
    editable += filter(None, (outside_commands.editable_file_of(setup, command) for command in commands))
    if editable:
        raise CannotServe(f"workers here can edit {editable[0]}; move that file out of the project")


def hide(setup: WorkerSetup, files: Iterable[Path], secrets: Iterable[object]) -> None:
    """Keep a login's files and secrets out of the sandbox, apart from those that the user hands over with a flag."""
    for file in filter(os.path.exists, files):
        setup.keys.files += [file] if file.is_file() else []
        if file.resolve() not in setup.granted_reads:
            setup.hidden.append(file.resolve())
    for secret in map(str, filter(None, secrets)):
        if not any(secret in value for value in setup.granted_env.values()):
            setup.keys.placeholder(secret)


def note_machine_login(setup: WorkerSetup, name: str) -> None:
    """Record that the login can only be the machine's own, which a worker in an open network can fetch by itself."""
    if not setup.has_closed_network:
        why = "an open network reaches the metadata service, and no other login was found (use --network allowlist)"
        setup.keys.readable[name] = ReadableKey(f"this machine's {name}, if it has one", why)


def login_environment(setup: WorkerSetup, env: Mapping[str, str], prefixes: tuple[str, ...]) -> dict[str, str]:
    """Return the variables with which the cloud's SDK finds the login, outside the sandbox."""
    of_cloud = {name: str(value) for name, value in env.items() if name.startswith(prefixes)}
    of_connections = {name: value for name, value in setup.trusted_env.items() if is_connection_variable(name)}
    of_caller = {name: value for name, value in outside_commands.environment(setup).items() if name in setup.caller_env}
    return {name: value for name, value in (of_caller | of_connections | of_cloud).items() if value}


def read_ini(file: Path) -> configparser.RawConfigParser:
    """Return the sections of a cloud's config file. The cloud's own SDK reports a file that is not valid."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_small_file(file).removeprefix("\ufeff"))
    except configparser.Error:
        return configparser.RawConfigParser()
    return parser
