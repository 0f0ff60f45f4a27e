"""Works out why a turn of Codex has failed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.drivers.causes import cause_of
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Cause

_CAUSES: dict[str, Cause] = {
    "apiKeySpendLimitExceeded": "billing",
    "bioPolicy": "refusal",
    "contextWindowExceeded": "context",
    "cyberPolicy": "refusal",
    "inferenceHookDenied": "prompt_blocked",
    "internalServerError": "server",
    "misalignmentPolicyViolation": "refusal",
    "modelNotFound": "model",
    "organizationSpendLimitExceeded": "billing",
    "projectSpendLimitExceeded": "billing",
    "rateLimitExceeded": "rate_limit",
    "serverOverloaded": "server",
    "unauthorized": "auth",
    "usageLimitExceeded": "rate_limit",
}


def cause_of_error(error: Json) -> Cause:
    """Return the cause of a failed turn, from the code and the wording of Codex's error."""
    info = error.get("codexErrorInfo")
    message = error.get("message") or ""
    # Codex recognises a full context or a refusal only by OpenAI's own error codes, so the wording comes first.
    worded = cause_of(None, message)
    if worded in ("context", "refusal"):
        return worded
    if isinstance(info, dict):
        status = next(iter(info.values())).get("httpStatusCode")
        return cause_of(status) if status else "server"
    # Only the wording tells an empty account from a plan's limit, and a missing key from anything else.
    if info == "usageLimitExceeded" and "billing" in message:
        return "billing"
    if "Missing environment variable" in message:
        return "auth"
    return _CAUSES.get(info or "", "other")
