"""Defines what workers use of a model, and the waits that a usage limit causes."""

from __future__ import annotations

from typing import NamedTuple

from pydantic import BaseModel


class Usage(BaseModel):
    """Counts tokens and their cost. The input tokens include the cached ones."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # None while no harness has named a price.
    cost_usd: float | None = None

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=round(sum(costs), 8) if costs else None,
        )


class Cooldown(NamedTuple):
    """Records that an account has reached a usage limit, and when to try it again."""

    # A worker's `account_key`.
    account: str
    since: float
    until: float
    # Whether the provider named that time. If not, it doubles with each try.
    is_stated: bool
    tries: int
