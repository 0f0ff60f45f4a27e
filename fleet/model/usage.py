"""Defines what workers use of a model, and the waits that a usage limit causes."""

from __future__ import annotations

from typing import NamedTuple, Self

from pydantic import BaseModel, model_validator


class Usage(BaseModel):
    """Counts tokens and their cost. The input tokens include those that were read from or written to the cache."""

    input_tokens: int = 0
    # The tokens that were read from the cache.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    # None while no token has a known price.
    cost_usd: float | None = None
    # The input and output tokens that the cost leaves out, and those of the calls whose counts are estimates.
    unpriced_tokens: int = 0
    estimated_tokens: int = 0

    @model_validator(mode="after")
    def _count_unpriced_tokens(self) -> Self:
        # Release 0.1.0 did not store this count.
        if self.cost_usd is None:
            self.unpriced_tokens = self.input_tokens + self.output_tokens
        return self

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        counts = {name: count + getattr(other, name) for name, count in self if name != "cost_usd"}
        return Usage(**counts, cost_usd=round(sum(costs), 8) if costs else None)


class Cooldown(NamedTuple):
    """Records that an account has reached a usage limit, and when to try it again."""

    # A worker's `account_key`.
    account: str
    since: float
    until: float
    # Whether the provider named that time. If not, it doubles with each try.
    is_stated: bool
    tries: int
