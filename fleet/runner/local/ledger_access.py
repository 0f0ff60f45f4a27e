"""Gives the daemon the gateway's ledger and the catalogue of prices on its own host."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from pathlib import Path

from fleet.background import in_reserved_thread
from fleet.metering import allowances, ledger
from fleet.metering.calls import ModelUse
from fleet.metering.prices import Catalogue, Rates
from fleet.paths import FleetPaths


class LedgerAccess:
    """Implements the methods of `HomeRunner` that concern usage and prices. `HomeRunner` documents each of them."""

    def __init__(self, paths: FleetPaths, runtime: Path) -> None:
        self._paths = paths
        self._folder = allowances.ledger_folder(paths)
        self._catalogue = Catalogue(runtime)

    def read(self, positions: Mapping[str, int]) -> list[ledger.Excerpt]:
        return ledger.read(self._folder, positions)

    def delete(self, files: Collection[str]) -> None:
        ledger.delete(self._folder, files)

    def publish(self, figures: allowances.Allowances) -> None:
        allowances.publish(self._paths, figures)

    async def listed_rates(self, use: ModelUse) -> Rates | None:
        if self._catalogue.knows_at_once(use):
            return self._catalogue.rates(use)
        return await in_reserved_thread(functools.partial(self._catalogue.rates, use))
