"""Checks the messages of a shim on another host, before any part of one is stored.

A record is checked when it is read, and not when it is written. One stored value of the wrong type would therefore make
a worker's record unreadable, and stop the daemon at every start. `wire_types.py` says what each field means.
"""

from __future__ import annotations

import time
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fleet.errors import ErrorCode, FleetError, shorten
from fleet.wire import Json
from fleet.wire_types import Cause, Why

# No provider's usage limit lasts longer than this.
_LONGEST_LIMIT_SECONDS = 366 * 86400

# The values of these types go into the worker's record, which is written again at every event.
_Id = Annotated[str, Field(max_length=1000)]
_Name = Annotated[str, AfterValidator(lambda text: shorten(text, 1000))]
_Remark = Annotated[str, AfterValidator(lambda text: shorten(text, 20_000))]
_ResetTime = Annotated[float, AfterValidator(lambda moment: min(moment, time.time() + _LONGEST_LIMIT_SECONDS))]


class _Fields(BaseModel):
    """Serves as the base of each shape below. A field that a shape does not name is dropped."""

    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, defer_build=True)


class _Ready(_Fields):
    session_id: _Id | None
    resumed: bool
    account: _Id
    resumable: bool = True
    takes_attachments: bool = False


class _Finding(_Fields):
    promise: _Name
    status: Literal["held", "broken", "unavailable"]
    detail: _Remark


class _Proved(_Fields):
    findings: Annotated[list[_Finding], Field(max_length=500)]


class _Denied(_Fields):
    kind: _Name
    text: _Remark
    fix: _Remark


class _Seen(_Fields):
    message: _Id


class _TurnStarted(_Fields):
    # The shim chooses this id, and must not take one that the home will give to another worker's message.
    message: Annotated[str, Field(pattern="^unprompted-[0-9a-f]{12}$")]


class _Said(_Fields):
    text: str


class _Warning(_Fields):
    text: _Remark


class _Model(_Fields):
    text: _Name


class _ToolStarted(_Fields):
    id: _Name | int
    name: _Name
    input: _Remark


class _ToolEnded(_Fields):
    id: _Name | int
    failed: bool | None
    output: str


class _TurnEnded(_Fields):
    messages: Annotated[list[_Id], Field(max_length=10_000)]
    outcome: Literal["answered", "interrupted", "failed"]
    text: str
    cause: Cause | None
    resets_at: _ResetTime | None = None
    output: str = ""


class _Answered(_TurnEnded):
    # Only an answer may have this flag, because a text that has it is not shortened again.
    is_cut: bool = False


class _Checked(_Fields):
    message: _Id
    exit_code: Annotated[int, Field(gt=-(2**31), lt=2**31)]
    output: str


class _Ended(_Fields):
    why: Why
    text: _Remark
    output: _Remark


class _Numbered(_Fields):
    seq: Annotated[int, Field(ge=0, lt=2**53)]
    event: Json


class _Watchdog(_Fields):
    at: float


_SHAPES: dict[str, type[_Fields]] = {
    "ready": _Ready,
    "proved": _Proved,
    "hindered": _Denied,
    "seen": _Seen,
    "turnStarted": _TurnStarted,
    "text": _Said,
    "notice": _Said,
    "warning": _Warning,
    "model": _Model,
    "toolStarted": _ToolStarted,
    "toolEnded": _ToolEnded,
    "turnEnded": _TurnEnded,
    "checked": _Checked,
    "ended": _Ended,
}


def checked(message: Json) -> Json:
    """Return an event or a watchdog's request with only known fields of bounded size. Raise an error for a bad one."""
    try:
        if message.get("type") == "watchdog":
            return {"type": "watchdog", **_fields(_Watchdog, message)}
        numbered = _Numbered.model_validate(message)
        return {"type": "event", "seq": numbered.seq, "event": _checked_event(numbered.event)}
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        problem = f"its host sent an event whose {field} is missing or malformed"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "see the runner's log on that host") from None


def _checked_event(event: Json) -> Json:
    kind = str(event.get("type"))
    if kind == "used":  # `ledger_checks.bound_report` checks the amounts.
        return event
    # The shim of another build may send a kind of event that this build does not know, and so ignores.
    shape = _SHAPES.get(kind, _Fields)
    if shape is _TurnEnded and event.get("outcome") == "answered":
        shape = _Answered
    return {"type": kind, **_fields(shape, event)}


def _fields(shape: type[_Fields], sent: Json) -> Json:
    return shape.model_validate(sent).model_dump(by_alias=True, exclude_unset=True)
