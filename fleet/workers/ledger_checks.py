"""Checks and bounds the usage that another host reports, since a host is less trusted than the home."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fleet.errors import ErrorCode, FleetError
from fleet.metering.calls import Record
from fleet.wire import Json

# No real call comes near these amounts.
_MOST_TOKENS = 10**8
_MOST_DOLLARS = 10**4
_OLDEST_SECONDS = 90 * 86400

# A model's name comes from a reply or a request, so an overlong one is cut and its call still counts.
_Name = Annotated[str, AfterValidator(lambda text: text[:500].encode(errors="replace").decode())]
_Id = Annotated[str, Field(max_length=100)]
_Count = Annotated[int, Field(ge=0), AfterValidator(lambda count: min(count, _MOST_TOKENS))]
_Dollars = Annotated[float, Field(ge=0), AfterValidator(lambda cost: min(cost, _MOST_DOLLARS))]


class _Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, defer_build=True)

    spawn: _Id
    at: float


class _Call(_Record):
    kind: Literal["begun", "ended"]
    id: _Id
    model: _Name
    requested_model: _Name
    provider: _Name
    url: _Name
    is_local: bool
    variant: Annotated[dict[_Name, _Name], Field(max_length=10)]
    tokens: Annotated[dict[_Id, _Count], Field(max_length=20)]
    is_estimate: bool
    started_at: float | None = None
    stated_cost: _Dollars | None


class _Refusal(_Record):
    kind: Literal["refused"]
    message: _Name
    hint: _Name


class _Report(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, defer_build=True)

    input_tokens: _Count
    cached_tokens: _Count
    output_tokens: _Count
    cache_write_tokens: _Count = 0
    subagent_calls: _Count = 0
    cost_usd: _Dollars | None
    model: _Name = ""


def bound_report(event: Json) -> None:
    """Bound the amounts in a harness's report of its usage, in place. Raise an error if one is not an amount at all.

    A negative amount would otherwise give budgets back to the workers of other hosts.
    """
    try:
        event |= _Report.model_validate(event).model_dump(by_alias=True, exclude_unset=True)
    except ValueError:
        problem = "its host reported usage that is negative or malformed"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "see the runner's log on that host") from None


def checked(sent: Json, *, workers: Mapping[str, str], clock_offset: float, now: float) -> Record:
    """Return a host's record with bounded values and the home's times, or raise `ValueError` if it must not count.

    `workers` gives the worker's id for each spawn that was placed on the host. `clock_offset` is how far the home's
    clock is ahead of the host's.
    """

    def at_home(moment: float) -> float:
        return min(now, max(now - _OLDEST_SECONDS, moment + clock_offset))

    record = (_Refusal if sent.get("kind") == "refused" else _Call).model_validate(sent)
    if record.spawn not in workers:
        raise ValueError("its spawn was not placed on this host")
    fields = record.model_dump(by_alias=True) | {"at": at_home(record.at)}
    if isinstance(record, _Call):
        fields |= {"worker": workers[record.spawn], "startedAt": at_home(record.started_at or record.at)}
    return cast(Record, fields)
