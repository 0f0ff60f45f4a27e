"""Remembers the states of the fleet's units, so that the loop asks systemd only after a change."""

from __future__ import annotations

from collections.abc import Callable

from fleet.runner.interface import FleetUnits, Runner


class UnitCache:
    """Holds the last list of units until systemd, or one of our own actions, may have changed it."""

    def __init__(self, runner: Runner, on_change: Callable[[], None]) -> None:
        self._runner = runner
        self._on_change = on_change
        self._units: FleetUnits | None = None
        self._change_count = 0

    async def watch(self) -> None:
        """Have the host report each change to the units from now on."""
        await self._runner.watch_units(self.invalidate)

    def invalidate(self) -> None:
        """Drop the list, and ask for another pass of the loop."""
        self._units = None
        self._change_count += 1
        self._on_change()

    async def current(self) -> FleetUnits:
        """Return the units. A list is not kept if a change was reported while it was being fetched."""
        if self._units is not None:
            return self._units
        count_before = self._change_count
        units = await self._runner.units()
        if self._change_count == count_before:
            self._units = units
        return units
