"""Defines what the daemon keeps about a run in order to combine the gateway's counts with the harness's reports."""

from __future__ import annotations

from pydantic import BaseModel

from fleet.metering.calls import Tokens
from fleet.model.reason import Reason


class UnpricedCall(BaseModel):
    """Describes a stored call whose cost the harness may still report, as neither the config nor the catalogue has it.

    When very many calls wait, one entry stands for several calls to the same model.
    """

    # The calls' rows in the table of spending.
    rows: list[int]
    model: str
    tokens: Tokens
    at: float
    is_self_hosted: bool = False


class Metering(BaseModel):
    """Holds what the gateway has metered for a worker's current run."""

    # Whether the gateway meters each of the harness's providers. The key "" stands for the provider in use.
    served_providers: dict[str, bool] = {}
    has_calls: bool = False
    # The models whose calls have been priced from the config or the catalogue.
    priced_models: list[str] = []
    # The tokens that the gateway has counted in this turn, and that the harness has yet to report.
    unreported_tokens: int = 0
    unpriced_calls: list[UnpricedCall] = []
    # For each model that the harness has priced: the dollars for each unit of `prices.weight_of`, the latest last.
    reported_rates: dict[str, float] = {}
    # Why the gateway last refused a call, and when.
    refusal: Reason | None = None
    refused_at: float = 0
