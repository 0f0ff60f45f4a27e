"""Identifies the installed code by its content, so that the home and a host can tell whether they match."""

from __future__ import annotations

import functools
import hashlib

from fleet import __version__
from fleet.paths import PACKAGE


@functools.cache
def build_id() -> str:
    """Return the version with a digest of the package's Python files, such as `0.2.0+1a2b3c4d5e6f`."""
    digest = hashlib.sha256()
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(bytes(file.relative_to(PACKAGE)) + b"\0" + file.read_bytes() + b"\0")
    return f"{__version__}+{digest.hexdigest()[:12]}"
