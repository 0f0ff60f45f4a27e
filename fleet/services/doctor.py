"""Checks this machine, and makes the repairs that need no root. It runs in the caller's process."""

from __future__ import annotations

import shlex
import subprocess

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.launch.caller_setup import find_program
from fleet.maintenance.database_check import move_aside_if_damaged
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.doctor import examine
from fleet.results.maintenance import DoctorResult
from fleet.wire import Json


def check_machine(client: Client, *, fix: bool) -> DoctorResult:
    """Run every check, and raise if one fails. With `fix`, try the repairs and then check again."""
    checks = _examine_all(client)
    fixed = []
    if fix:
        fixed = [check.name for check in checks if check.as_user and _repair(client, check)]
    if fixed:
        checks = _examine_all(client)
    root_commands = dict.fromkeys(check.as_root for check in checks if check.as_root)
    result = DoctorResult(
        checks=[check.view() for check in checks], fixed=fixed, root_commands="\n".join(root_commands)
    )
    return _unless_failed(result)


def _examine_all(client: Client) -> list[Diagnostic]:
    checks = examine(client)
    if registry.has_fleet_id(client.paths):
        # A fleet that has never had another host need not wait for these imports.
        from fleet.maintenance.hosts.checking import check_hosts

        checks += check_hosts(client)
    return checks


def check_project(client: Client) -> DoctorResult:
    """Have the daemon run the current project's setup and checks, and raise if one fails."""
    answer = client.call("check-project", {}, is_open_ended=True) or {}
    return _unless_failed(DoctorResult(checks=answer["checks"], fixed=[], root_commands=""))


def _unless_failed(result: DoctorResult) -> DoctorResult:
    failed = [check.name for check in result.checks if check.status == "failure"]
    if failed:
        raise FleetError(ErrorCode.UNHEALTHY, f"these checks failed: {', '.join(failed)}", "", **result.to_json())
    return result


def rebuild(client: Client) -> Json:
    """Move a damaged database aside, and start a new daemon, which rebuilds the records of live workers."""
    move_aside_if_damaged(client.paths.database)
    if client.is_set_up():
        client.set_up(replace=True)
    return client.call("unread", {}) or {}


def _repair(client: Client, check: Diagnostic) -> bool:
    """Run a check's repair command, and return whether it worked. The caller is warned of a failure."""
    name, *arguments = check.as_user
    program = find_program(name, client.env)
    if program is None:
        client.on_note({"warning": f"cannot fix {check.name}: there is no `{name}` on your PATH"})
        return False
    finished = subprocess.run([program, *arguments], env=client.env, capture_output=True)
    if finished.returncode != 0:
        output = finished.stderr.decode(errors="replace").strip()
        client.on_note({"warning": f"cannot fix {check.name}: `{shlex.join(check.as_user)}` failed: {output}"})
    return finished.returncode == 0
