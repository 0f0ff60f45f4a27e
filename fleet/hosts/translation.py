"""Translates the paths and unit names in the home's records to those on a host, and back.

The records describe every worker as if it ran at home, so they stay true when it moves to another host.
"""

from __future__ import annotations

from fleet.hosts.layout import HostLayout
from fleet.model.launch import Checkout
from fleet.model.worker import Worker
from fleet.paths import FleetPaths


class Translation:
    """Translates between the home and one host."""

    def __init__(self, paths: FleetPaths, layout: HostLayout) -> None:
        self._paths = paths
        self._layout = layout

    def to_host(self, text: str) -> str:
        """Return a text in which each path in the home's state folder is the matching path on the host."""
        return text.replace(f"{self._paths.state}/", f"{self._layout.state}/")

    def unit_on_host(self, unit: str) -> str:
        """Return the name that a worker's unit has on the host. A pattern of names is translated in the same way."""
        return self._layout.name + unit.removeprefix(self._paths.name)

    def unit_at_home(self, unit: str) -> str:
        """Return the name under which the records know one of the host's units."""
        return self._paths.name + unit.removeprefix(self._layout.name)

    def checkout(self, checkout: Checkout) -> Checkout:
        """Return a workspace as it is on the host, where a mirror stands in for the user's repository."""
        mirror = str(self._layout.mirror_of(checkout.repository))
        changes = {"root": self.to_host(checkout.root), "source": mirror, "repository": mirror, "borrowed": [mirror]}
        return checkout.model_copy(update=changes)

    def worker(self, worker: Worker) -> Worker:
        """Return a worker's record as the host needs it."""
        launch = worker.launch
        changes = {
            "cwd": self.to_host(launch.cwd),
            "brief": self.to_host(launch.brief),
            "repository": str(self._layout.mirror_of(launch.repository)),
            "checkout": launch.checkout and self.checkout(launch.checkout),
            "grants": launch.grants.model_copy(update={"write": [self.to_host(path) for path in launch.grants.write]}),
        }
        on_host = {"unit": self.unit_on_host(worker.unit), "launch": launch.model_copy(update=changes)}
        return worker.model_copy(update=on_host)
