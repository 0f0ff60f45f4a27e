"""Keeps paths with unusual characters out of unit properties.

systemd writes a unit's mounts down as text and reads them back: at a reload and, since version 255, at
every start. Quotes and the like don't survive that. It does follow links, so it gets a plain link instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_PLAIN = re.compile(r"[A-Za-z0-9_./@+-]+")


def name_aliases(paths: Iterable[Path], folder: Path) -> dict[Path, Path]:
    """Choose a plainly named link in `folder` for each path that has unusual characters.

    The links are numbered in the order of their paths, because systemd mounts paths in sorted order.
    """
    awkward = sorted(path for path in paths if not _PLAIN.fullmatch(str(path)))
    return {path: folder / f"{number:05}" for number, path in enumerate(awkward)}
