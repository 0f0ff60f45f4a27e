"""Makes the doctor's checks of the other hosts."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor

from fleet.client import Client
from fleet.entry_points import OUR_COMMAND
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.registry import Host
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.hosts import ssh_agent
from fleet.maintenance.hosts.session import HOSTS_AT_ONCE, open_session
from fleet.maintenance.hosts.setup import HostSetup
from fleet.results.hosts import HostView
from fleet.wire import OPERATOR


def check_hosts(client: Client) -> list[Diagnostic]:
    """Return a summary check for each host, followed by the warnings and failures of the checks made on that host."""
    try:
        hosts = registry.read_all(client.paths)
        views = {view.name: view for view in _ask_daemon(client)} if hosts else {}
    except FleetError as error:
        return [Diagnostic.failed("hosts", error)]
    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        found = pool.map(lambda name: _check_host(client, hosts[name], views[name]), filter(views.get, hosts))
        checks = [check for each in found for check in each]
    for name in registry.unfinished(client.paths):
        detail = "a command that adds or removes it has not finished"
        hint = f"repeat that command, or delete our files there: agent_fleet host remove {name}"
        checks.append(Diagnostic(f"host {name}", "warning", detail, hint=hint))
    return checks


def _ask_daemon(client: Client) -> list[HostView]:
    operator = Client(client.env, client.on_note, OPERATOR)
    operator.paths = client.paths
    answer = operator.call("host list", {}) or {}
    return [HostView.model_validate(host) for host in answer["hosts"]]


def _check_host(client: Client, host: Host, view: HostView) -> list[Diagnostic]:
    title = f"host {host.name}"
    if view.problem:
        is_mended_by_upgrade = view.reachable or view.problem.code == ErrorCode.HOST_VERSION
        repair = (*OUR_COMMAND, "host", "upgrade", host.name) if is_mended_by_upgrade else ()
        summary = Diagnostic(title, "failure", view.problem.message, hint=view.problem.hint, as_user=repair)
    elif view.draining:
        hint = f"agent_fleet host resume {host.name}"
        summary = Diagnostic(title, "warning", "it is reachable, but is draining and takes no new worker", hint=hint)
    else:
        summary = Diagnostic(title, "ok", f"it is reachable, and can take workers of {', '.join(view.harnesses)}")
    if not view.reachable:
        return [summary]
    try:
        checks = _check_there(client, ssh.with_live_agent(host, client.env))
    except FleetError as error:
        checks = [Diagnostic.failed("checks", error)]
    return [summary, *(_seen_from_home(host, check) for check in checks if check.status != "ok")]


def _check_there(client: Client, host: Host) -> list[Diagnostic]:
    repeat = f"agent_fleet host add {host.name} {host.target} --execute"
    with contextlib.ExitStack() as stack:
        setup = HostSetup(client, open_session(stack, host), host)
        if not setup.installer.is_installed():
            detail = "it is damaged, or its Python or its dependencies are no longer those that the home would choose"
            return [Diagnostic("installation", "warning", detail, hint=f"agent_fleet host upgrade {host.name}")]
        report = setup.check(starts_harnesses=True, may_enable_lingering=False)
        checks = [ssh_agent.check(host), *report.checks]
        if setup.has_own_server:
            checks.append(setup.check_nomad_client())
    if report.harnesses != host.harnesses:
        detail = f"it now has {', '.join(report.harnesses) or 'none'}, but was added with {', '.join(host.harnesses)}"
        checks.append(Diagnostic("harnesses", "warning", detail, hint=f"at home: {repeat}"))
    return checks


def _seen_from_home(host: Host, check: Diagnostic) -> Diagnostic:
    """Return a host's check without its repair commands. `doctor --fix` must never run what a host has sent."""
    hint = f"on {host.name}:\n{check.as_root}" if check.as_root else check.hint
    return Diagnostic(f"host {host.name}, {check.name}", check.status, check.detail, hint=hint)
