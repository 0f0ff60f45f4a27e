"""Tells whether agent-fleet is completely installed, and waits for that while an upgrade replaces the package.

Our units start through a copy of this file in the state folder, since the package itself may be missing just then:

    python -I -S launcher.py PACKAGE PYTHON ARGUMENT...

It therefore imports nothing but the standard library.
"""

import csv
import os
import select
import sys
import time

_POLL_SECONDS = 0.2
_SLOW_POLL_SECONDS = 1
# Shorter than a client's wait for the daemon, so that the client still hears that it must set the daemon up again.
_PATIENCE_SECONDS = 15
_OWNER_SOCKET_FD = 3


def is_complete(package: str) -> bool:
    """Return whether every file that the installer lists for the package is there, and has been written."""
    site = os.path.dirname(package)
    try:
        os.stat(os.path.join(package, "__init__.py"))
        listings = [name for name in os.listdir(site) if name.startswith("agent_fleet-") and name.endswith("-info")]
        if not listings:
            # A checkout has no listing. In an installer's folder, it has not been written yet.
            return os.path.basename(site) not in ("site-packages", "dist-packages")
        return any(_has_listed_files(site, os.path.join(site, name)) for name in listings)
    except OSError:
        return False


def _has_listed_files(site: str, metadata: str) -> bool:
    record = os.path.join(metadata, "RECORD")
    if not os.path.exists(record):
        # A system's package manager removes the listing, so that pip leaves the package alone.
        return metadata.endswith(".egg-info") or os.path.exists(os.path.join(metadata, "INSTALLER"))
    with open(record, encoding="utf-8", errors="replace", newline="") as file:
        # Bytecode is listed without a size, and may be deleted at any time.
        listed = [row for row in csv.reader(file) if len(row) == 3 and row[0].startswith("fleet/") and row[2]]
    # The sizes are not compared, since the user may have patched a file.
    paths = ((os.path.join(site, name), size) for name, _, size in listed)
    return bool(listed) and all(os.path.exists(path) and (os.path.getsize(path) or size == "0") for path, size in paths)


def _launch(package: str, command: list[str]) -> None:
    started = time.monotonic()
    is_daemon = os.environ.get("LISTEN_PID") == str(os.getpid())
    while not (os.path.exists(command[0]) and is_complete(package)):
        if time.monotonic() - started < _PATIENCE_SECONDS:
            time.sleep(_POLL_SECONDS)
        elif is_daemon:
            _send_caller_to_set_up()
        else:
            time.sleep(_SLOW_POLL_SECONDS)
    os.execv(command[0], command)


def _send_caller_to_set_up() -> None:
    """Tell one waiting client that the daemon is outdated, so that the client reinstalls the daemon's units.

    This lets an installation in another folder take over when this one has been removed.
    """
    import contextlib
    import socket

    if select.select([_OWNER_SOCKET_FD], [], [], _SLOW_POLL_SECONDS)[0]:
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(_OWNER_SOCKET_FD)) as listener:
            connection, _ = listener.accept()
            with connection:
                connection.settimeout(1)
                connection.makefile("rb").readline()
                connection.sendall(b'{"outdated":true}\n')


if __name__ == "__main__":
    _launch(sys.argv[1], sys.argv[2:])
