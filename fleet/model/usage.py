"""Defines what workers use of a model, and the waits that a usage limit causes."""

from __future__ import annotations

from collections.abc import Sequence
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
    # What cost budgets are charged for the unpriced tokens. It is no part of `cost_usd`.
    assumed_cost_usd: float = 0

    @model_validator(mode="after")
    def _count_unpriced_tokens(self) -> Self:
        # Release 0.1.0 did not store this count.
        if self.cost_usd is None:
            self.unpriced_tokens = self.input_tokens + self.output_tokens
        return self

    def __add__(self, other: Usage) -> Usage:
        return Usage.sum_of([self, other])

    @staticmethod
    def sum_of(parts: Sequence[Usage]) -> Usage:
        """Return the sum of several usages. Its cost is None only if that of every part is."""
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        names = (name for name in Usage.model_fields if name.endswith("_tokens"))
        return Usage(
            **{name: sum(getattr(part, name) for part in parts) for name in names},
            cost_usd=round(sum(costs), 8) if costs else None,
            assumed_cost_usd=round(sum(part.assumed_cost_usd for part in parts), 8),
        )


class Cooldown(NamedTuple):
    """Records that an account has reached a usage limit, and when to try it again."""

    # A worker's `account_key`.
    account: str
    since: float
    until: float
    # Whether the provider named the time in `until`. If not, the wait doubles with each try.
    is_stated: bool
    tries: int
