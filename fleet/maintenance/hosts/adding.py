"""Carries out `host add`: checks a machine, and then previews or makes the changes that let it run workers."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry, ssh
from fleet.hosts.build import build_id
from fleet.hosts.nomad import program, team
from fleet.hosts.registry import Host
from fleet.launch.caller_setup import find_program
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.hosts import at_home, identity, ssh_agent
from fleet.maintenance.hosts.on_host import Report
from fleet.maintenance.hosts.options import DEFAULT_MEMORY, AddOptions, megabytes
from fleet.maintenance.hosts.session import HostSession, connect
from fleet.maintenance.hosts.setup import HostSetup, lock_files
from fleet.results.hosts import HostAddResult
from fleet.settings.load import load
from fleet.systemd.diagnosis import ends_at_logout

# A preview must not choose the fleet's id, so until there is one its paths show this.
_ID_IN_A_PREVIEW = "FLEET"


def add(client: Client, options: AddOptions, *, execute: bool) -> HostAddResult:
    """Check a machine, and with `execute` set it up. Raise an error that carries the checks if any of them fails."""
    at_home.greet_daemon(client, may_replace=execute)
    if not execute:
        return _add(client, options, execute=False)
    try:
        with at_home.locked(client.paths, shared=True):
            return _add(client, options, execute=True)
    except BaseException:
        at_home.remove_units_if_unused(client)
        raise


def _add(client: Client, options: AddOptions, *, execute: bool) -> HostAddResult:
    hosts = registry.read_all(client.paths)
    host = _describe(client, options, hosts.get(options.name), execute=execute)
    with connect(host) as session:
        return _Addition(client, options, host=host, session=session, hosts=hosts).run(execute=execute)


def _describe(client: Client, options: AddOptions, earlier: Host | None, *, execute: bool) -> Host:
    """Return the host's record as it is before connecting. A known host keeps what the options do not change."""
    ssh_program = find_program("ssh", client.env)
    if ssh_program is None:
        hint = "on Debian and Ubuntu: sudo apt-get install openssh-client"
        raise FleetError(ErrorCode.HOST_SETUP, "there is no `ssh` on your PATH", hint)
    has_id = execute or registry.has_fleet_id(client.paths)
    fleet_id = registry.fleet_id(client.paths) if has_id else _ID_IN_A_PREVIEW
    host = earlier.model_copy() if earlier else Host(name=options.name, target="", fleet_id=fleet_id, home="/")
    host.target, host.ssh, host.ssh_environment = options.target, ssh_program, ssh.variables_to_save(client.env)
    if options.labels is not None:
        host.labels = options.labels
    return host


class _Addition:
    """Holds one run of `host add`, from the moment that it has a session with the host."""

    def __init__(
        self, client: Client, options: AddOptions, *, host: Host, session: HostSession, hosts: dict[str, Host]
    ) -> None:
        self._client = client
        self._options = options
        self._host = host
        self._session = session
        self._hosts = hosts
        self._checks: list[Diagnostic] = []
        # The path of the home's Nomad, which is None with a team's cluster.
        self._nomad: str | None = None

    def run(self, *, execute: bool) -> HostAddResult:
        """Check the host, and then preview the changes or make them."""
        host, session = self._host, self._session
        self._checks += self._check_home()
        may_change = execute and not self._failures()
        account = identity.ask_account(session, host.name)
        host.home, host.uid = account.home, account.uid
        if may_change:
            lock_files(session, host)
        mark = identity.read_mark(session, host)
        # The list is read again, since another `host add` may have held the lock.
        identity.check_is_distinct(host, account, mark, registry.read_all(self._client.paths))
        host.identity = mark.identity or os.urandom(8).hex()
        # A host that is missing only from the list may have workspaces, which a failed check must not delete.
        is_new = host.name not in self._hosts and not mark.identity
        with self._undone_on_failure() if is_new and may_change else contextlib.nullcontext():
            setup, report, was_missing = self._install_and_check(may_change=may_change)
        changes = list(self._changes(setup, was_missing=was_missing))
        if execute:
            earlier = self._hosts.get(host.name)
            is_moved = earlier is not None and (earlier.target, earlier.ssh) != (host.target, host.ssh)
            setup.activate(account, report, node=self._options.node, restart=was_missing or is_moved)
        return self._result(changes, executed=execute)

    def _install_and_check(self, *, may_change: bool) -> tuple[HostSetup, Report, bool]:
        """Return the host's setup, the report of its checks, and whether this build had to be installed."""
        self._checks += [ssh_agent.check(self._host), self._capture_environment()]
        setup = HostSetup(self._client, self._session, self._host)
        with ThreadPoolExecutor(1) as pool:
            # Nomad's server takes some seconds to start for the first time, and the host's checks do not need it.
            home_units = pool.submit(at_home.start_units, self._client, self._nomad) if may_change else None
            was_missing = setup.install(temporary=not may_change)
            if not self._options.is_quick:
                setup.inform("starting each harness and each sandbox")
            report = setup.check(starts_harnesses=not self._options.is_quick, may_enable_lingering=may_change)
            self._take_in(report)
            self._raise_if_failed()
            if home_units:
                home_units.result()
        return setup, report, was_missing

    def _check_home(self) -> Iterator[Diagnostic]:
        client = self._client
        config = load(client.paths.config, client.env).config
        team.check_same_kind(self._hosts.values(), config)
        if self._options.node and not team.is_configured(config):
            problem = "--node is only for a team's own Nomad cluster, and the config names none"
            raise FleetError(ErrorCode.USAGE, problem, "leave that flag out")
        try:
            if team.is_configured(config):
                asyncio.run(team.check(config, client.env))
                yield Diagnostic("Nomad cluster", "ok", "it answers, with TLS and access control")
            else:
                self._nomad = program.find(client.env)
                yield Diagnostic("Nomad at home", "ok", self._nomad)
        except FleetError as error:
            yield Diagnostic.failed("Nomad at home", error)
        if client.user_manager.private:
            detail = "it was not booted with systemd, so after a reboot no host is reached until your next command"
            yield Diagnostic("home", "warning", detail)
        elif ends_at_logout():
            detail = "it is off, so the workers on other hosts get no messages while you are logged out here"
            yield Diagnostic("lingering at home", "warning", detail, hint="agent_fleet doctor --fix")

    def _capture_environment(self) -> Diagnostic:
        """Have the session use the variables of the account's login shell, or else those that were saved earlier."""
        has_saved = self._session.ask(bool, "load_environment", path=str(self._host.layout.environment_file))
        is_captured, problem = self._session.ask(tuple[bool, str], "capture_environment")
        if not problem:
            return Diagnostic("login shell", "ok", "workers there get its variables, which never leave the host")
        if not is_captured:
            instead = "the variables that were saved earlier" if has_saved else "only the few variables that SSH sets"
            problem += f", so workers there get {instead}"
        hint = "have the login files there neither wait for input nor start another program when there is no terminal"
        return Diagnostic("login shell", "warning", problem, hint=hint)

    def _take_in(self, report: Report) -> None:
        """Add the host's checks to the home's, and set the host's harnesses and memory from its report."""
        host, size = self._host, self._options.memory
        self._checks += report.checks
        host.harnesses = report.harnesses
        if not report.total_memory_mb:
            return
        if size or not host.memory_is_chosen:
            host.memory_mb = megabytes(size or DEFAULT_MEMORY, total_mb=report.total_memory_mb)
            host.memory_is_chosen = size is not None
        if host.memory_mb > report.total_memory_mb:
            detail = f"workers may reserve {host.memory_mb} MiB, but the host has only {report.total_memory_mb} MiB"
            self._checks.append(Diagnostic("memory", "warning", detail, hint="give a smaller --memory"))

    def _failures(self) -> list[str]:
        return [check.name for check in self._checks if check.status == "failure"]

    def _raise_if_failed(self) -> None:
        if failures := self._failures():
            problem = f"{self._host.name} cannot be set up, because these checks failed: {', '.join(failures)}"
            hint = "apply the fix of each one, on the host unless it says `at home`, and repeat the command"
            raise FleetError(ErrorCode.UNHEALTHY, problem, hint, **self._result([], executed=False).to_json())

    @contextlib.contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Delete our files on a new host if the block fails. After an interruption, `host remove` can do that."""
        paths, layout = self._client.paths, self._host.layout
        registry.begin_addition(paths, self._host)
        try:
            yield
        except FleetError:
            with contextlib.suppress(FleetError):
                self._session.do("remove", name=layout.name, paths=[str(layout.data), str(layout.state)])
                registry.finish(paths, self._host.name)
            raise

    def _changes(self, setup: HostSetup, *, was_missing: bool) -> Iterator[str]:
        layout = self._host.layout
        if any(check.name == "lingering" and check.status != "ok" for check in self._checks):
            yield "try to turn on lingering for the account there"
        if was_missing:
            yield f"install agent-fleet {build_id()} there, in {layout.data}"
        yield f"save the variables of the account's login shell there, in {layout.environment_file}"
        if setup.has_own_server:
            yield "run Nomad's server here and its client there, as user units that listen only on loopback, with TLS"
        yield "keep the daemon running here, and start it at boot"

    def _result(self, changes: list[str], *, executed: bool) -> HostAddResult:
        host = self._host
        return HostAddResult(
            name=host.name,
            target=host.target,
            build=build_id(),
            labels=host.labels,
            harnesses=list(host.harnesses),
            memory_mb=host.memory_mb,
            checks=[check.view() for check in self._checks],
            changes=changes,
            executed=executed,
        )
