"""The one error that users see: a code for programs, a cause and a next step for people."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

_EXIT_STATUS = {"usage": 2, "rate_limit": 75, "timeout": 124}
# An error may quote its input, which can be of any size. The end of a failed check's output still fits.
_LONGEST_MESSAGE, _LONGEST_HINT, _LONGEST_NAME = 9000, 2000, 200


class FleetError(Exception):
    def __init__(self, code: str, message: str, hint: str = "", /, **details: Any) -> None:
        self.code = code
        self.message = shorten(message, _LONGEST_MESSAGE)
        self.hint = shorten(hint, _LONGEST_HINT)
        super().__init__(self.message)
        # What is still worth having after the failure, such as the worker or its reply.
        self.details = details

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS.get(self.code, 1)

    def to_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, "hint": self.hint}, **self.details}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> FleetError:
        details = {key: value for key, value in document.items() if key != "error"}
        error = document["error"]
        return cls(error["code"], error["message"], error["hint"], **details)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a text that is over the limit, and say how much was cut."""
    if len(text) <= limit:
        return text
    kept = (limit - 40) // 2  # This leaves room for the mark, so that a text is never cut twice.
    return f"{text[:kept]}[{len(text) - 2 * kept:,} characters cut]{text[-kept:]}"


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> FleetError:
    """The error for a name that is not among the known ones, with the near matches."""
    name, names = shorten(name, _LONGEST_NAME), sorted(known)
    return FleetError(
        "unknown_" + kind.replace(" ", "_"),
        f"cannot find {kind} {name!r}",
        did_you_mean(name, names) or otherwise or f"choose from: {', '.join(names)}",
    )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower)
    near += [lower for lower in by_lower if lower.startswith(name.lower()) and lower not in near]
    return f"did you mean {' or '.join(by_lower[lower] for lower in near[:3])}?" if near else ""
