"""Builds a sandbox's /etc/passwd, in which the user's home folder is the worker's private home.

Programs such as Java and ssh read the home folder from that file, and ignore HOME.
"""

from __future__ import annotations

import os
import pwd
from pathlib import Path

_FILE = Path("/etc/passwd")
# The C library asks this daemon before it reads the file, and a worker with an open network can reach it.
_NAME_CACHE = "/run/nscd/socket"


def replacement(home: Path) -> dict[Path, str]:
    """Return the path of /etc/passwd, mapped to the text that the worker sees there.

    The result is empty if the file cannot be read, or if its format cannot hold the path of this home.
    """
    try:
        account = pwd.getpwuid(os.getuid())
        lines = _FILE.read_text(errors="replace").splitlines()
    except (KeyError, OSError):
        return {}
    if ":" in str(home) or not str(home).isprintable():
        return {}
    # An account from LDAP or systemd-homed is not in the file, and so is added to it.
    own = f"{account.pw_name}:x:{account.pw_uid}:{account.pw_gid}:{account.pw_gecos}:{home}:{account.pw_shell}"
    others = [line for line in lines if line.split(":")[2:3] != [str(account.pw_uid)]]
    return {_FILE.resolve(): "\n".join([*others, own, ""])}


def is_bypassed(network: str) -> bool:
    """Return whether a worker on this network would look up its account through nscd, and not in /etc/passwd."""
    return network == "open" and os.path.exists(_NAME_CACHE)
