"""Reads the files of `--attach` in the caller's process, since the daemon opens no path that a caller names.

A sandboxed caller can therefore attach only what its own sandbox lets it read.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from fleet.errors import ErrorCode, FleetError
from fleet.quick_typing import TYPE_CHECKING
from fleet.wire import ATTACHED_CONTENT, MAX_FILE_BYTES, Json

# Every spawn and message passes through this module, so the imports for reading files are made where they are used.
if TYPE_CHECKING:
    from pathlib import Path


def send_with_attachments(arguments: Json, send: Callable[[Json], Json]) -> Json:
    """Send a request that has each file's name and content in place of its path."""
    if not arguments.get("attach"):
        return send(arguments)
    import binascii

    attached = []
    room = MAX_FILE_BYTES
    for path in dict.fromkeys(arguments["attach"]):
        content = _read(path, room)
        room -= len(content)
        name = os.fsencode(os.path.basename(path)).decode(errors="replace")
        attached.append(f"{name}{ATTACHED_CONTENT}{binascii.b2a_base64(content, newline=False).decode()}")
    others = {key: value for key, value in arguments.items() if key != "attach"}
    # The daemon lets a worker's request be this large only if it starts with this key.
    return send({"attach": attached, **others})


def _read(given: str, room: int) -> bytes:
    """Return the content of a regular file, and refuse one of more than `room` bytes."""
    from pathlib import Path

    if not given:
        raise FleetError(ErrorCode.USAGE, "--attach is empty", "give it the path of a file, or leave the flag out")
    try:
        path = Path(os.path.abspath(os.path.expanduser(given)))
        # Opening a FIFO would otherwise hang.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                problem = f"cannot attach {given}: it is not a regular file"
                raise FleetError(ErrorCode.USAGE, problem, "save its content in a file, and attach that")
            _check_links(path, opened=Path(os.readlink(f"/proc/self/fd/{file.fileno()}")))
            content = file.read(room + 1)
    except IsADirectoryError:
        hint = "attach its files one by one, or give the worker the folder with --read"
        raise FleetError(ErrorCode.USAGE, f"cannot attach {given}: it is a folder", hint) from None
    except OSError as error:
        raise FleetError(ErrorCode.USAGE, f"cannot attach {given}: {error.strerror}", "check the path") from None
    if len(content) > room:
        problem = f"cannot attach {given}: the files of one message may have {MAX_FILE_BYTES:,} bytes in all"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "let the worker read the file where it is, with --read")
    return content


def _check_links(path: Path, *, opened: Path) -> None:
    """Refuse a link that a worker may have made, if it leads out of the worker's folder or to a hidden file."""
    # A worker can also work in a folder that is no checkout, and there only a link's target gives it away.
    is_hidden = any(part.startswith(".") and part not in path.parts for part in opened.parts)
    # A link of the user's may lead into the middle of a worker's folder.
    routes = (folder.resolve() / path.relative_to(folder) for folder in path.parents)
    if is_hidden or any(_leaves_a_workers_folder(route, opened) for route in routes):
        problem = f"cannot attach {path}: it leads to {opened} through a link that a worker may have made"
        raise FleetError(ErrorCode.UNSAFE_PATH, problem, "if you mean that file, attach it by that path")


def _leaves_a_workers_folder(path: Path, opened: Path) -> bool:
    """Return whether a link that a worker may have made redirects this path to a file that must not be attached.

    Workers can write in checkouts and in their own folders. A link there may not lead out of that folder, or to a
    dotfile inside it. `opened` is the file that the path really leads to.
    """
    from fleet.paths import FleetPaths

    state = FleetPaths.from_environment(os.environ).state
    for named in path.parents:
        folder = named.resolve()
        is_a_workers = folder.parent.parent == state or os.path.lexists(folder / ".git")
        if not is_a_workers or opened == folder / path.relative_to(named):
            continue
        if not opened.is_relative_to(folder) or any(part.startswith(".") for part in opened.relative_to(folder).parts):
            return True
    return False
