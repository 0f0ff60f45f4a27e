"""Prints one model's rates from genai-prices, for the question on standard input. prices.py runs this as a program."""

from __future__ import annotations

import contextlib
import json
import sys
from datetime import UTC, datetime
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

# Our name for each rate, with the catalogue's name and the number of units that the catalogue's price is for.
_UNITS = {
    "input": ("input_mtok", 10**6),
    "output": ("output_mtok", 10**6),
    "cache_read": ("cache_read_mtok", 10**6),
    "cache_write": ("cache_write_mtok", 10**6),
    "cache_write_hour": ("cache_write_1h_mtok", 10**6),
    "web_searches": ("web_searches_kcount", 1000),
    "requests": ("requests_kcount", 1000),
}
# Some providers are cheaper at night, and change their prices on the hour or the half hour.
_STEP_SECONDS = 1800


def day_of_rates(question: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """Return a model's rates on one UTC day, each with the second of the day from which it applies."""
    model = _find_model(question)
    if model is None:
        return []
    changes: list[tuple[int, dict[str, Any]]] = []
    for second in range(0, 86400, _STEP_SECONDS):
        moment = datetime.fromtimestamp(question["midnight"] + second, UTC)
        rates = rates_of(model.get_prices(moment, question["variant"]))
        if not changes or rates != changes[-1][1]:
            changes.append((second, rates))
    return changes


def rates_of(prices: ModelPrice) -> dict[str, list[tuple[int, float]]]:
    """Convert the catalogue's prices to our rates."""
    rates = {}
    for name, (key, units) in _UNITS.items():
        price = getattr(prices, key)
        if isinstance(price, TieredPrices):
            tiers = [(0, price.base), *((tier.start, tier.price) for tier in price.tiers)]
            rates[name] = [(above, float(dollars / units)) for above, dollars in tiers]
        elif price is not None:
            rates[name] = [(0, float(price / units))]
    return rates


def _find_model(question: dict[str, Any]) -> ModelInfo | None:
    """Find the model at the provider that the URL belongs to, or else at its vendor if only its vendor can run it."""
    catalogue = get_snapshot()
    if question["url"]:
        with contextlib.suppress(LookupError):
            return catalogue.find_provider_model(question["model"], None, None, question["url"])[1]
    with contextlib.suppress(LookupError):
        return catalogue.find_provider_model(question["closedModel"], None, None, None)[1]
    return None


if __name__ == "__main__":
    print(json.dumps(day_of_rates(json.load(sys.stdin))))
