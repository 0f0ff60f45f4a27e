"""Keeping a run's secrets out of all that it reports."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable

MARK = "[redacted]"
_TOKEN = re.compile(r'"(?:\w*token|access|refresh|key)" *: *"([^"\\]{8,})"|\A\s*([^\s{]{8,})\s*\Z', re.I)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MARK)
    return text


def tokens_in(folder: str) -> set[str]:
    """Those of a subscription, which change while a worker runs."""
    found: set[str] = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError), open(f"{folder}/{name}", errors="replace") as file:
                found |= {quoted or whole for quoted, whole in _TOKEN.findall(file.read(2**16))}
    return found
