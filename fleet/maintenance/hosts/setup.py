"""Holds the steps that `host add` and `host upgrade` both take on one host."""

from __future__ import annotations

import asyncio
import shlex
from pathlib import Path
from typing import Any

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.build import build_id
from fleet.hosts.nomad import client as nomad_client
from fleet.hosts.nomad import server, team
from fleet.hosts.registry import Host
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.hosts import identity, on_host
from fleet.maintenance.hosts.installing import Installer, choose_python
from fleet.maintenance.hosts.session import HostSession
from fleet.settings.load import load

_CHECK_SECONDS = 900
_LAUNCHER = """\
#!/bin/sh
# agent-fleet's daemon runs this over SSH. `agent_fleet host add` and `agent_fleet host upgrade` rewrite it.
[ -x {python} ] || {{ echo {missing} >&2; exit 127; }}
exec {python} -I -m fleet.host_runner {home} {fleet_id} "$@"
"""


class HostSetup:
    """Installs this build on a host, checks the host, and puts the installation to use."""

    def __init__(self, client: Client, session: HostSession, host: Host) -> None:
        self.host = host
        self.config = load(client.paths.config, client.env).config
        self.has_own_server = not team.is_configured(self.config)
        self.python = choose_python(session)
        self.installer = Installer(session, host.layout, self.python, self.inform)
        self._client = client
        self._session = session

    def inform(self, text: str) -> None:
        """Tell the user what is being done on the host."""
        self._client.on_note({"info": f"{self.host.name}: {text}"})

    def install(self, *, temporary: bool) -> bool:
        """Install this build unless the host has it, and return whether it was missing.

        A `temporary` installation is deleted when the session ends.
        """
        if self.installer.is_installed():
            return False
        if temporary:
            self.inform("copying agent-fleet to a temporary folder, to run its checks")
            self.installer.install(Path(self._session.ask(str, "temporary_folder"), "build"))
        else:
            self.inform(f"installing agent-fleet {build_id()}")
            self.installer.install(self.installer.folder)
        return True

    def check(self, *, starts_harnesses: bool, may_enable_lingering: bool) -> on_host.Report:
        """Run the doctor's checks on the host."""
        report = self._ask("check", starts_harnesses=starts_harnesses, may_enable_lingering=may_enable_lingering)
        version = ".".join(map(str, self.python.version))
        report.checks.insert(0, Diagnostic("Python", "ok", f"{version} at {self.python.path}"))
        return report

    def activate(self, account: identity.Account, report: on_host.Report, *, node: str | None, restart: bool) -> None:
        """Point the host's launcher at the new build, save the host's record, and wait until it can take workers."""
        host, session, paths = self.host, self._session, self._client.paths
        host.build = build_id()
        identity.write_mark(session, host, account)
        # A runner reads the variables, and starts Nomad's client, only when it starts itself.
        restart |= session.ask(bool, "save_environment", path=str(host.layout.environment_file))
        if self.has_own_server:
            self._install_nomad_client()
            restart |= self.check_nomad_client().status != "ok"
        else:
            facts = report.machine_facts
            if facts is None:
                raise FleetError(ErrorCode.HOST_SETUP, f"{host.name} did not describe itself", "repeat the command")
            host.node_id = asyncio.run(team.join(paths, self.config, self._client.env, host, facts, node=node))
        restart |= session.ask(str, "read", path=str(host.layout.launcher)) != self._launcher()
        session.do("write", path=str(host.layout.launcher), text=self._launcher(), mode=0o700)
        # A drain may have begun or ended since this command read the list.
        host.draining = registry.read_all(paths).get(host.name, host).draining
        registry.save(paths, host)
        registry.finish(paths, host.name)
        self.inform("waiting for the link and for its Nomad node")
        self._client.call("host-connect", {"name": host.name, "restart": restart}, is_open_ended=True)
        # The server goes on calling a node ready for some minutes after its client has ended.
        if self.has_own_server and (check := self.check_nomad_client()).status != "ok":
            raise FleetError(ErrorCode.HOST_SETUP, f"Nomad's client on {host.name} did not start", check.hint)
        session.do("delete_unused", installations=str(host.layout.installations), name=host.layout.name)

    def check_nomad_client(self) -> Diagnostic:
        """Check that the unit of Nomad's client is running on the host."""
        unit = nomad_client.unit_name(self.host.layout)
        if self._session.ask(bool, "is_running", unit=unit):
            return Diagnostic("Nomad's client", "ok", f"{unit} is running")
        hint = (
            f"see `systemctl --user status {unit}` on the host. "
            f"`agent_fleet host upgrade {self.host.name}` writes its files again and starts it"
        )
        return Diagnostic("Nomad's client", "failure", f"{unit} is not running", hint=hint)

    def _install_nomad_client(self) -> None:
        keys = server.client_keys(self._client.paths, self.host.name)
        self.host.node_id, self.host.nomad_port = keys.node_id, nomad_client.choose_port(self.host.layout)
        report = self._ask("install_client", keys=keys.model_dump(mode="json"))
        for failure in report.checks:
            raise FleetError(ErrorCode.HOST_SETUP, f"on {self.host.name}: {failure.detail}", failure.hint)

    def _ask(self, action: str, **fields: Any) -> on_host.Report:
        request = {"action": action, "host": shown_to_host(self.host), "needs_nomad": self.has_own_server, **fields}
        return self._session.ask(on_host.Report, "run", seconds=_CHECK_SECONDS, module=on_host.MODULE, request=request)

    def _launcher(self) -> str:
        host = self.host
        return _LAUNCHER.format(
            python=shlex.quote(str(self.installer.folder / "bin/python")),
            missing=shlex.quote(f"its Python or its agent-fleet is gone; run: agent_fleet host upgrade {host.name}"),
            home=shlex.quote(host.home),
            fleet_id=host.fleet_id,
        )


def lock_files(session: HostSession, host: Host) -> None:
    """Wait until no other command changes our files on a host, and keep others out until the session ends."""
    session.ask(type(None), "lock", seconds=_CHECK_SECONDS, folder=str(host.layout.data))


def shown_to_host(host: Host) -> dict[str, Any]:
    """Return a host's description without the home's own variables."""
    return host.model_dump(mode="json", exclude={"ssh_environment"})
