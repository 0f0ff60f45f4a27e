"""Works out why a turn failed, from an HTTP status and the words of an error."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Cause

_CAUSES_BY_STATUS: dict[int | None, Cause] = {
    401: "auth",
    402: "billing",
    403: "auth",
    404: "model",
    413: "context",
    429: "rate_limit",
}
# The first pattern that matches wins.
_WORDING: dict[Cause, str] = {
    "billing": r"insufficient.(quota|credit|balance|funds)|credit balance|credits exhausted|payment required"
    # Google words its rate limits like this too, and then links to the page on those.
    r"|plan and billing(?![\s\S]*rate.limit)",
    "context": r"context.?(length|window|overflow|size)|(prompt|input) (is )?too long|maximum number of tokens"
    r"|max(imum)?( allowed)?.(model|prompt|input).len|reduce the length of the messages|range of input length"
    r"|prompt token count of \d+ exceeds|exceeded model token limit",
    "refusal": r"content.?(filter|policy|management policy)|guardrail.intervened",
    "auth": r"api.?key|auth(entication|orized|Error)|not logged in|token refresh|sign.?in|token.* expired",
    "rate_limit": r"rate.?limit|usage.limit|too many requests",
    "model": r"model.* not.found|unknown model",
    "empty": r"no reply|empty (content|response)",
    "server": r"connect|fetch failed|timed? ?out|overloaded|server error",
}


def cause_of(status: int | None, text: str = "") -> Cause:
    """Return the cause behind an HTTP status and an error's text, for when the harness names none."""
    if status is None and (found := re.search(r"(?:^|HTTP |status |code: )([45]\d\d)\b", text)):
        status = int(found[1])
    matching = (cause for cause, pattern in _WORDING.items() if re.search(pattern, text, re.IGNORECASE))
    by_wording = next(matching, None)
    if by_wording in ("billing", "context", "refusal"):  # These come with statuses that usually mean something else.
        return by_wording
    if status in _CAUSES_BY_STATUS:
        return _CAUSES_BY_STATUS[status]
    if status and status >= 500:
        return "server"
    return by_wording or "other"
