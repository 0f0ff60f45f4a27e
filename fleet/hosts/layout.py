"""Says where a fleet keeps its files on another host, and what it calls its units there."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from fleet.paths import FleetPaths


class HostLayout(NamedTuple):
    """Names one fleet's folders on a host. Each fleet has its own, apart from any fleet that the host's user runs."""

    # The home folder of the account on the host.
    home: Path
    fleet_id: str

    @property
    def name(self) -> str:
        """Return the text with which the names of the fleet's units on the host begin."""
        return f"agent-fleet-for-{self.fleet_id}"

    @property
    def state(self) -> Path:
        """Return the folder for workspaces, conversations and secrets, which no sandbox shows as a whole."""
        return self.home / ".local/state/agent-fleet/hosted" / self.fleet_id

    @property
    def data(self) -> Path:
        """Return the folder for the installed code and the mirrors, parts of which sandboxes must be able to read."""
        return self.home / ".local/share/agent-fleet-hosted" / self.fleet_id

    @property
    def launcher(self) -> Path:
        """Return the script that runs `python -m fleet.host_runner HOME FLEET_ID` with its own arguments added."""
        # It runs outside any sandbox, so it is in the folder that no grant can make writable.
        return self.state / "runner"

    @property
    def installations(self) -> Path:
        """Return the folder that holds a virtual environment for each build of agent-fleet that is still in use."""
        return self.data / "builds"

    @property
    def identity_file(self) -> Path:
        """Return the file by which `host add` recognises an account that it has set up, under whatever address."""
        return self.state / "identity.json"

    @property
    def environment_file(self) -> Path:
        """Return the JSON file with the variables of the account's login shell, which the host's workers start from."""
        return self.state / "environment.json"

    @property
    def log(self) -> Path:
        """Return the file that the runner writes its errors to."""
        return self.state / "runner.log"

    @property
    def mirrors(self) -> Path:
        """Return the folder that holds a bare copy of each repository that has had a workspace on the host."""
        return self.data / "mirrors"

    def mirror_of(self, repository: str) -> Path:
        """Return the mirror of the repository whose git folder has this path at home."""
        return self.mirrors / f"{hashlib.sha256(os.fsencode(repository)).hexdigest()[:16]}.git"

    def paths(self, config: Path) -> FleetPaths:
        """Return the fleet's paths on the host, whose own settings are in the folder `config`."""
        return FleetPaths(self.name, self.state, config)
