"""Lists and reads the files in a worker's artifact folder, without following a link that the worker may have made."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.wire import MAX_FILE_BYTES

_MOST_FILES, _MOST_FOLDERS = 200, 200


def sizes(folder: Path) -> dict[str, int]:
    """Return the size of each regular file below a folder, by its relative path, up to a limit on their number."""
    found: dict[str, int] = {}
    with contextlib.suppress(OSError):  # The folder is gone, or the worker has changed it meanwhile.
        for count, (parent, folders, names, descriptor) in enumerate(os.fwalk(folder), 1):
            folders[:] = sorted(filter(str.isprintable, folders))
            for name in sorted(filter(str.isprintable, names))[: _MOST_FILES - len(found)]:
                facts = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if stat.S_ISREG(facts.st_mode):
                    found[os.path.relpath(os.path.join(parent, name), folder)] = facts.st_size
            if count == _MOST_FOLDERS:
                break
    return found


def read(folder: Path, name: str) -> bytes:
    """Return the content of a regular file below a folder. `name` is its relative path."""
    missing = FleetError(
        ErrorCode.BAD_PATH, f"the artifact folder has no regular file {name[:200]!r}", "check the name"
    )
    if {"", ".", ".."} & set(name.split("/")):
        raise missing
    with contextlib.ExitStack() as stack:
        descriptor = None
        try:
            for part in (str(folder), *name.split("/")):
                # Without O_NONBLOCK, opening a FIFO would hang.
                descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
        except OSError:
            raise missing from None
        assert descriptor is not None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise missing
        with open(descriptor, "rb", closefd=False) as file:
            content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        problem = f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes"
        raise FleetError(ErrorCode.TOO_LARGE, problem, f"open it on the fleet's machine, in {folder}")
    return content
