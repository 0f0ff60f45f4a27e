"""Lists the user's own files that hold the token and the private key for a team's cluster, so that sandboxes hide them.

Every spawn reads this list, so this module imports nothing else of Nomad's.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from fleet.paths import FleetPaths, read_small_file, write_atomically


def read(paths: FleetPaths) -> list[Path]:
    """Return the files that have been used as credentials for a team's cluster."""
    try:
        return [Path(name) for name in json.loads(read_small_file(_list_file(paths)) or "[]")]
    except ValueError:
        return []  # The daemon writes the list again when it next connects to the cluster.


def add(paths: FleetPaths, files: Iterable[Path]) -> None:
    """Add files to the list. An earlier file stays on it, because its token may still be valid."""
    known = read(paths)
    if new := [file for file in files if file not in known]:
        write_atomically(_list_file(paths), json.dumps([str(file) for file in (*known, *new)]))


def _list_file(paths: FleetPaths) -> Path:
    return paths.state / "nomad/secret-files.json"
