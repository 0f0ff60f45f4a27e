"""Keeps a list of units current by asking systemd only about the units that have changed."""

from __future__ import annotations

import asyncio
import fnmatch
from collections.abc import Callable, Sequence

from fleet.model.unit import Unit
from fleet.systemd.manager import SystemdClient

# systemd compares each requested name with every unit. Above this many names, listing all the units is quicker.
_MOST_NAMES = 20


class UnitTracker:
    """Lists the units that match some patterns. Once `watch` has been called, the cost does not grow with the list."""

    def __init__(self, systemd: SystemdClient, patterns: Sequence[str]) -> None:
        self._systemd = systemd
        self._by_pattern: dict[str, dict[str, Unit]] = {pattern: {} for pattern in patterns}
        self._is_watching = False
        # These units may have changed since they were listed. None stands for all the units.
        self._changed: set[str | None] = {None}
        self._listing = asyncio.Lock()

    async def watch(self, on_change: Callable[[], None]) -> None:
        """Call `on_change` from now on whenever systemd reports a change to a matching unit."""

        def on_signal(name: str | None) -> None:
            self._changed.add(name)
            on_change()

        await self._systemd.watch_names(list(self._by_pattern), on_signal)
        # systemd answers a call before it sends the signals that follow from the call.
        self._systemd.after_unit_call.append(self._note_own_call)
        self._changed.add(None)
        self._is_watching = True

    async def units(self) -> dict[str, dict[str, Unit]]:
        """Return, for each pattern, the matching units that are running, are about to, or have failed."""
        async with self._listing:
            changed, self._changed = self._changed, set()
            try:
                if None in changed or len(changed) > _MOST_NAMES or not self._is_watching:
                    await self._list_all()
                elif changed:
                    await self._list_again([name for name in changed if name])
            except BaseException:
                self._changed |= changed
                raise
            return {pattern: dict(units) for pattern, units in self._by_pattern.items()}

    def _note_own_call(self, name: str) -> None:
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in self._by_pattern):
            self._changed.add(name)

    async def _list_all(self) -> None:
        found = await self._systemd.units(*self._by_pattern)
        for pattern in self._by_pattern:
            self._by_pattern[pattern] = {name: found[name] for name in fnmatch.filter(found, pattern)}

    async def _list_again(self, names: list[str]) -> None:
        found = await self._systemd.units(*names)
        for pattern, units in self._by_pattern.items():
            for name in fnmatch.filter(names, pattern):
                if name in found:
                    units[name] = found[name]
                else:
                    units.pop(name, None)
