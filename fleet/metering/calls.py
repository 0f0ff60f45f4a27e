"""Defines the ledger's record of one model call. Two releases may share a ledger, so only add fields."""

from __future__ import annotations

from typing import Literal, NamedTuple, NotRequired, TypedDict


class Tokens(NamedTuple):
    """Counts what a model call has used. `input` includes the tokens that were read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # The part of `cache_write` that is cached for an hour, which costs more.
    cache_write_hour: int = 0
    web_searches: int = 0

    @property
    def total(self) -> int:
        """Return the input and output tokens together, which is what a token budget limits."""
        return self.input + self.output


class ModelUse(TypedDict):
    """Says which model a call has used and where, which decides the call's price."""

    # The name in the reply, or else in the request. It is empty if neither has a name that can be read.
    model: str
    requestedModel: str
    # The provider's name in the harness's settings, and the call's URL. Both are empty in a harness's own report.
    provider: str
    url: str
    isLocal: bool
    # The options that change the price, such as {"service_tier": "priority"}.
    variant: dict[str, str]
    at: float


class CallRecord(ModelUse):
    """Records a call whose reply has begun or has ended.

    A `begun` record holds an estimate. It counts only if the gateway dies before it writes the `ended` record.
    """

    kind: Literal["begun", "ended"]
    id: str
    worker: str
    spawn: str
    # The fields of `Tokens`, by their names.
    tokens: dict[str, int]
    isEstimate: bool
    # When the request was sent. `at` is when this record was written.
    startedAt: NotRequired[float]
    # The dollars that the provider says it has charged, if it says so.
    statedCost: float | None


class RefusalRecord(TypedDict):
    """Records that the gateway has refused a call because a budget was used up."""

    kind: Literal["refused"]
    spawn: str
    at: float
    message: str
    hint: str


Record = CallRecord | RefusalRecord


def tokens_of(record: CallRecord) -> Tokens:
    """Return a record's tokens. A count that a newer release has added is ignored."""
    return Tokens(*(record["tokens"].get(name, 0) for name in Tokens._fields))
