"""Finds the system's own programs, which NixOS and Guix keep outside /usr/bin and /bin.

Shims import this module, so it uses only the standard library.
"""

import os

FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin", "/run/current-system/profile/bin")


def find(name: str) -> str | None:
    """Return the path of a program in the system's folders or, failing that, on this process's PATH."""
    folders = [*FOLDERS, *(folder for folder in os.environ.get("PATH", "").split(":") if folder.startswith("/"))]
    paths = (f"{folder}/{name}" for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def bash() -> str:
    """Return the path of bash, or that of sh on a system that has no bash."""
    return "/bin/bash" if os.path.isfile("/bin/bash") else find("bash") or "/bin/sh"
