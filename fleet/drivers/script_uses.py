"""Records what a hook's or a plugin's script does with paths and variables, as far as its source shows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

# This stands for a part of a path that is only known when the script runs.
UNKNOWN = "\x01"
# Longer lines are minified code or data.
_MAX_LINE = 2000
_MAX_LINES = 5000


class Use(Enum):
    """Says what a script does with a path."""

    RUNS = "runs"
    READS = "reads"
    # The script only tests whether the path exists.
    PROBES = "probes"
    WRITES = "writes"
    MAKES_FOLDER = "makes folder"
    # The script uses the path as text, as a hook does with the paths that it protects.
    COMPARES = "compares"
    UNCLEAR = "unclear"


@dataclass
class ScriptUses:
    """Collects the paths and the environment variables that one script uses.

    A path keeps its `~` if the script takes the home from its environment, because that home differs in a worker.
    """

    paths: dict[str, set[Use]] = field(default_factory=dict)
    # The variables that the script takes from its environment.
    variables: set[str] = field(default_factory=set)

    def add(self, path: str, use: Use) -> None:
        """Record one use of a path.

        If a part of the path is only known at run time, a file that is read or run is recorded as a glob pattern. Any
        other such path is recorded as its folder.
        """
        if not path or path.startswith((UNKNOWN, "-")) or "://" in path or not path.replace(UNKNOWN, "").isprintable():
            return
        if UNKNOWN in path:
            if use in (Use.RUNS, Use.READS) and UNKNOWN not in os.path.dirname(path):
                # A name that is wholly unknown could be that of any private file in the folder.
                is_pattern = bool(os.path.basename(path).strip(UNKNOWN))
                path, use = (path.replace(UNKNOWN, "*"), use) if is_pattern else (os.path.dirname(path), Use.UNCLEAR)
            else:
                path = os.path.dirname(path.partition(UNKNOWN)[0])
                use = Use.MAKES_FOLDER if use in (Use.WRITES, Use.MAKES_FOLDER) else Use.COMPARES
        if path and (use not in (Use.COMPARES, Use.UNCLEAR) or path.startswith(("~", "/"))):
            self.paths.setdefault(os.path.normpath(path), set()).add(use)


def lines_of_code(text: str) -> Iterator[str]:
    """Yield the lines of a script that are neither comments nor too long to be worth reading."""
    for line in text.replace("\\\n", " ").splitlines()[:_MAX_LINES]:
        if len(line) <= _MAX_LINE and not re.match(r"\s*(#|//|/\*|\* |$)", line):
            yield line.strip()
