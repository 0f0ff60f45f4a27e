"""Defines a file that is attached to a message."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple


class Attachment(NamedTuple):
    """Holds a file's name, which has no folder in it, and its content."""

    name: str
    base64: str


def fingerprints(attachments: Sequence[Attachment]) -> dict[str, str]:
    """Return a hash of each file's content, by the file's name."""
    return {each.name: hashlib.sha256(each.base64.encode()).hexdigest()[:16] for each in attachments}
