"""Reads the file of `--output-schema` in the caller's process, since the daemon opens no path that a caller names."""

from __future__ import annotations

import os
from collections.abc import Callable

from fleet.commands.local.attachments import send_with_attachments
from fleet.errors import ErrorCode, FleetError
from fleet.wire import MAX_SCHEMA_BYTES, Json


def names_a_file(output_schema: str | None) -> bool:
    """Return whether the value of `--output-schema` is a path, and not the schema's own JSON."""
    return output_schema is not None and not output_schema.lstrip().startswith("{")


def send_with_files(arguments: Json, send: Callable[[Json], Json]) -> Json:
    """Send a request that has the content of its schema and of its attachments in place of their paths."""
    path = arguments.get("outputSchema")
    if path is not None and names_a_file(path):
        arguments = arguments | {"outputSchema": _read(path)}
    return send_with_attachments(arguments, send)


def _read(path: str) -> str:
    from fleet.paths import decode_file  # Every `run` and `ask` imports this module, and few have a schema.

    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_SCHEMA_BYTES + 1)
        if len(content) > MAX_SCHEMA_BYTES:
            raise FleetError(ErrorCode.TOO_LARGE, f"{path} has over {MAX_SCHEMA_BYTES:,} bytes", "use a smaller schema")
        return decode_file(content)
    except OSError as error:
        raise FleetError(
            ErrorCode.USAGE, f"cannot read the schema {path!r}: {error.strerror}", "check the path"
        ) from None
    except UnicodeDecodeError:
        raise FleetError(ErrorCode.USAGE, f"the schema {path} is not UTF-8", "save it as UTF-8") from None
