"""Decides whether a budget allows one more call, from the daemon's last figures and the calls that came after them.

The decision rests only on files. It is therefore the same in a gateway that has just restarted, in two gateways that
run at once during an upgrade, and while no daemon runs.
"""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import TypedDict

from fleet.metering import ledger, prices
from fleet.metering.calls import CallRecord, Tokens, tokens_of
from fleet.paths import FleetPaths, write_atomically

# The error that a worker gets for a refused call begins with these words.
REFUSAL_PREFIX = "agent-fleet has refused this call"
_DAY_SECONDS = 86400
# Sums of floats can fall short of a limit that they have reached exactly.
_ROUNDING = 1e-9


class Allowance(TypedDict):
    """Describes one limit of one budget, and how much of it the daemon knows to be spent."""

    # This is "cost" for dollars, or "tokens".
    unit: str
    limit: float
    spent: float
    # The spawns that share the limit, or None for the whole fleet.
    spawns: list[str] | None
    # For a daily limit: when its day ends.
    resetsAt: float | None
    # What the user is told when the limit refuses a call.
    message: str
    hint: str


class SpawnPricing(TypedDict):
    """Holds what a spawn's harness has said about its models, for calls that the config and catalogue cannot price."""

    # The model that the harness says it uses.
    model: str
    # For each model whose cost the harness has reported: the dollars for each unit of `prices.weight_of`.
    reportedRates: dict[str, float]


class Allowances(TypedDict):
    """Holds the file that the daemon writes for the gateway. Two releases may share the file, so only add fields."""

    # Outer budgets come first, since raising an inner one would not help while an outer one is used up.
    limits: list[Allowance]
    # The figures include the ledger's records up to these positions.
    positions: dict[str, int]
    prices: dict[str, prices.Rates]
    spawns: dict[str, SpawnPricing]


NO_LIMITS: Allowances = {"limits": [], "positions": {}, "prices": {}, "spawns": {}}


def ledger_folder(paths: FleetPaths) -> Path:
    """Return the folder of a fleet's ledger."""
    return paths.state / "ledger"


def publish(paths: FleetPaths, allowances: Allowances) -> None:
    """Replace a fleet's file of allowances. A power cut also ends every worker, so the file is not synced."""
    if allowances["limits"]:
        write_atomically(_file_of(paths), json.dumps(allowances), sync=False)
    else:
        _file_of(paths).unlink(missing_ok=True)


class BudgetCheck:
    """Checks the calls of all of a fleet's workers against their budgets. Several threads may use it at once."""

    def __init__(self, paths: FleetPaths, catalogue: prices.Catalogue) -> None:
        self._file = _file_of(paths)
        self._ledger = ledger_folder(paths)
        self._catalogue = catalogue
        self._lock = threading.Lock()
        self._start_from("", now=0)

    def used_up(self, spawn: str, now: float) -> Allowance | None:
        """Return a limit that a spawn is under and that is used up, or None if the spawn may make a call."""
        if not self._file.exists():
            return None
        with self._lock:
            while True:
                text = self._read_file()
                if text != self._text or any(now >= (each["resetsAt"] or now + 1) for each in self._limits):
                    self._start_from(text, now=now)
                limits = [each for each in self._limits if _applies(each, spawn)]
                if not limits:
                    return None
                self._add_new_calls()
                # Otherwise the daemon may have deleted a file of the ledger before its calls were added here.
                if self._read_file() == text:
                    return next((each for each in limits if each["spent"] >= each["limit"] - _ROUNDING), None)

    def expect(self, call: CallRecord) -> None:
        """Look up the price of a call that has begun, in the background, so that the next check need not wait."""
        is_needed = any(each["unit"] == "cost" and _applies(each, call["spawn"]) for each in self._limits)
        if not is_needed or self._catalogue.knows_at_once(call):
            return
        if prices.given_cost(call, self._allowances["prices"]) is None:
            threading.Thread(target=self._catalogue.rates, args=[call], daemon=True).start()

    def _read_file(self) -> str:
        try:
            return self._file.read_text()
        except FileNotFoundError:
            return ""

    def _start_from(self, text: str, *, now: float) -> None:
        """Take the daemon's figures, and start a new day for each daily limit whose day has ended since."""
        self._allowances: Allowances = json.loads(text) if text else NO_LIMITS
        self._text = text
        self._limits = self._allowances["limits"]
        self._positions = dict(self._allowances["positions"])
        self._begun: dict[str, dict[str, CallRecord]] = {}
        self._day_starts: dict[int, float] = {}
        for index, limit in enumerate(self._limits):
            while limit["resetsAt"] is not None and now >= limit["resetsAt"]:
                self._day_starts[index] = limit["resetsAt"]
                limit["resetsAt"] += _DAY_SECONDS
                limit["spent"] = 0

    def _add_new_calls(self) -> None:
        has_read_more = True
        while has_read_more:
            has_read_more = False
            for excerpt in ledger.read(self._ledger, self._positions):
                has_read_more |= not excerpt.is_finished
                self._positions[excerpt.file] = excerpt.position
                for call in ledger.calls_to_count(excerpt, self._begun.setdefault(excerpt.file, {})):
                    self._add(call)

    def _add(self, call: CallRecord) -> None:
        for index, limit in enumerate(self._limits):
            if _applies(limit, call["spawn"]) and call["at"] >= self._day_starts.get(index, 0):
                limit["spent"] += self._cost(call) if limit["unit"] == "cost" else tokens_of(call).total

    def _cost(self, call: CallRecord) -> float:
        pricing = self._allowances["spawns"].get(call["spawn"])
        if pricing and not call["model"]:
            call["model"] = pricing["model"]
        if (cost := prices.given_cost(call, self._allowances["prices"])) is not None:
            return cost
        if (rates := self._catalogue.rates(call)) is not None:
            return prices.cost_of(tokens_of(call), rates)
        rate = pricing.get("reportedRates", {}).get(call["model"]) if pricing else None
        return likely_cost(tokens_of(call), rate, is_self_hosted=prices.is_self_hosted(call))


def likely_cost(tokens: Tokens, reported_rate: float | None, *, is_self_hosted: bool) -> float:
    """Return what a budget is charged for a call without a price, given the harness's last rate for the model."""
    if reported_rate is not None:
        return prices.weight_of(tokens) * reported_rate
    return 0 if is_self_hosted else prices.assumed_cost(tokens)


def _applies(limit: Allowance, spawn: str) -> bool:
    return limit["spawns"] is None or spawn in limit["spawns"]


def _file_of(paths: FleetPaths) -> Path:
    return paths.state / "allowances.json"
