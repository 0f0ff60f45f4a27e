"""Replaces secrets in a text with a mark. The shim uses this directly, and the daemon through `fleet.credentials`."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable

MARK = "[redacted]"
# This matches a token in a JSON file, or the whole of a file that holds nothing but a token.
_TOKEN = re.compile(r'"(?:\w*token|access|refresh|key)" *: *"([^"\\]{8,})"|\A\s*([^\s{]{8,})\s*\Z', re.I)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret in a text with a mark."""
    for spelling in spellings(secrets):
        text = text.replace(spelling, MARK)
    return text


def spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret as it is and as JSON escapes it. The longest come first, since one may contain another."""
    found = {spelling for secret in secrets if secret for spelling in (secret, json.dumps(secret)[1:-1])}
    return sorted(found, key=len, reverse=True)


def tokens_in(folder: str) -> set[str]:
    """Return the tokens in a subscription's login folder, which change while a worker runs."""
    found: set[str] = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError), open(f"{folder}/{name}", errors="replace") as file:
                found |= {quoted or whole for quoted, whole in _TOKEN.findall(file.read(2**16))}
    return found
