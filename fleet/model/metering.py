"""Defines what the daemon keeps about a run in order to combine the gateway's counts with the harness's reports."""

from __future__ import annotations

from pydantic import BaseModel

from fleet.metering.calls import Tokens
from fleet.model.reason import Reason


class UnpricedCall(BaseModel):
    """Describes a stored call that no list has a price for, and whose cost the harness may still report."""

    # The call's row in the table of spending.
    row: int
    model: str
    tokens: Tokens
    at: float
    is_self_hosted: bool = False


class Metering(BaseModel):
    """Holds what the gateway has metered for a worker's current run."""

    # The models that the run has called through the gateway, and those of them that have a known price.
    models: list[str] = []
    priced_models: list[str] = []
    # The tokens that the gateway has counted, and that the harness has yet to report.
    unreported_tokens: int = 0
    unpriced_calls: list[UnpricedCall] = []
    # For each model that the harness has priced: the dollars for each unit of `prices.weight_of`, the latest last.
    reported_rates: dict[str, float] = {}
    # Why the gateway last refused a call, and when.
    refusal: Reason | None = None
    refused_at: float = 0
