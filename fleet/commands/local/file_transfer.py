"""Reads and writes the caller's files for the `file` commands, since the daemon opens no path that a caller names."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable

from fleet.errors import ErrorCode, FleetError
from fleet.wire import MAX_FILE_BYTES, Json


def upload(arguments: Json, send: Callable[[Json], Json]) -> Json:
    """Send a request with the content of the file at `path` in place of that path."""
    if not (path := arguments.get("path")):
        return send(arguments)
    if arguments.get("base64"):
        raise FleetError(ErrorCode.USAGE, "give a file or --base64, not both", "leave out the file or --base64")
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FleetError(ErrorCode.USAGE, f"cannot read {path}: {error.strerror}", "check the path") from None
    # An update keeps the artifact's name.
    defaults = {} if "id" in arguments else {"name": os.path.basename(path)}
    return send({**defaults, **arguments, "path": None, "base64": base64.b64encode(content).decode()})


def download(arguments: Json, send: Callable[[Json], Json]) -> Json:
    """Send a request for an artifact's content, and save that as a new file if `output` names one."""
    if not (path := arguments.get("output")):
        return send(arguments)
    result = send({**arguments, "output": None, "encoded": True})
    try:
        with open(path, "xb") as file:
            file.write(base64.b64decode(result.pop("base64")))
    except OSError as error:
        raise FleetError(ErrorCode.USAGE, f"cannot make {path}: {error.strerror}", "name a new file") from None
    return {**result, "path": path}
