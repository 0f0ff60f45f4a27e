"""Carries out `host upgrade`, which gives hosts the home's build and keeps their settings."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.build import build_id
from fleet.hosts.nomad import program, team
from fleet.hosts.registry import Host
from fleet.maintenance.hosts import at_home, identity
from fleet.maintenance.hosts.session import HOSTS_AT_ONCE, connect
from fleet.maintenance.hosts.setup import HostSetup, lock_files
from fleet.results.hosts import HostUpgradeResult, HostUpgradeView
from fleet.results.views import ReasonView
from fleet.settings.load import load


def upgrade(client: Client, names: list[str] | None) -> HostUpgradeResult:
    """Upgrade the named hosts, or all. A failure of one does not stop the others, and is raised at the end."""
    at_home.greet_daemon(client, may_replace=True)
    with at_home.locked(client.paths, shared=True):
        hosts = registry.read_all(client.paths)
        chosen = [registry.find(hosts, name) for name in dict.fromkeys(names or hosts)]
        if chosen:
            config = load(client.paths.config, client.env).config
            team.check_same_kind(hosts.values(), config)
            at_home.start_units(client, None if team.is_configured(config) else program.find(client.env))
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            views = list(pool.map(lambda host: _try_upgrade(client, host), chosen))
    result = HostUpgradeResult(hosts=views, build=build_id())
    if failed := [view.name for view in views if view.status == "failed"]:
        hint = f"when that is mended, run: agent_fleet host upgrade {' '.join(failed)}"
        raise FleetError(ErrorCode.NOT_UPDATED, f"cannot upgrade {', '.join(failed)}", hint, **result.to_json())
    return result


def _try_upgrade(client: Client, host: Host) -> HostUpgradeView:
    earlier = host.build
    try:
        _upgrade(client, ssh.with_live_agent(host, client.env))
    except FleetError as error:
        reason = ReasonView(code=error.code, message=error.message, hint=error.hint)
        return HostUpgradeView(name=host.name, status="failed", earlier_build=earlier, reason=reason)
    was_current = earlier == build_id()
    return HostUpgradeView(
        name=host.name, status="current" if was_current else "upgraded", earlier_build=earlier, reason=None
    )


def _upgrade(client: Client, host: Host) -> None:
    with connect(host) as session:
        account = identity.ask_account(session, host.name)
        has_variables = session.ask(bool, "load_environment", path=str(host.layout.environment_file))
        if not has_variables or identity.read_mark(session, host).identity != host.identity:
            problem = f"{host.target} lacks the files that `host add` wrote there"
            hint = f"if it is still the right machine, run: agent_fleet host add {host.name} {host.target} --execute"
            raise FleetError(ErrorCode.HOST_SETUP, problem, hint)
        lock_files(session, host)
        setup = HostSetup(client, session, host)
        was_missing = setup.install(temporary=False)
        report = setup.check(starts_harnesses=False, may_enable_lingering=False)
        for check in report.checks:
            if check.status == "failure":
                problem = f"on {host.name}, the check of {check.name} failed: {check.detail}"
                raise FleetError(ErrorCode.HOST_SETUP, problem, check.as_root or check.hint)
        node = None if setup.has_own_server else host.node_id
        setup.activate(account, report, node=node, restart=was_missing)
