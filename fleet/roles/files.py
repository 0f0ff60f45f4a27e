"""Lists and reads the role files in a folder. A parsed role is cached until its file changes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fleet.errors import FleetError
from fleet.roles import reading
from fleet.roles.model import Role
from fleet.roles.translation import role_of

# Files with these names describe a folder of roles, and are not roles themselves.
_NO_ROLES = ("readme", "license", "changelog", "contributing", "skill", "sources")
# This matches each `name` key, with the next line too, since YAML allows the value to be there.
_NAME_KEY = re.compile(r"""name["']?[ \t]{0,40}[:=].{0,200}(?:\n.{0,200})?""")
_FRONTMATTER_BYTES = 2**16


def slug(name: str) -> str:
    """Return the form in which role names are compared: lower case, with dashes between the words."""
    return re.sub(r"[^\w.]+", "-", name.strip().lower()).strip("-.")


def is_role_file(path: Path) -> bool:
    """Return whether a file's name is that of a role."""
    is_left_out = path.name.startswith(".") or path.stem.lower() in _NO_ROLES
    return path.suffix.lower() in (".md", ".toml") and not is_left_out


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the role files in a folder and its subfolders, apart from hidden ones and templates."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "templates")
        yield from filter(is_role_file, (Path(parent, name) for name in sorted(names)))


def read_role(path: Path) -> Role | FleetError:
    """Read one role file. If the file is broken, return the error instead of raising it."""
    try:
        status = path.stat()
    except OSError as error:
        return reading.broken(str(path), f"cannot read it: {error.strerror}", hint="check the path")
    return _parsed(path, status.st_mtime_ns, status.st_size, status.st_ino)


def may_be_named(path: Path, name: str) -> bool:
    """Return whether a file could hold the role of this name. It is much quicker than parsing the file."""
    if slug(path.stem) == name:
        return True
    try:
        text = reading.read(path)[:_FRONTMATTER_BYTES].replace(b"\0", b"").decode(errors="replace").lower()
    except FleetError:
        return False
    # Only ASCII is compared, because the file's encoding is not known yet.
    words = re.findall("[a-z0-9]+", name)
    return any(all(word in line for word in words) for line in _NAME_KEY.findall(text))


@functools.lru_cache(4096)
def _parsed(path: Path, *_version: int) -> Role | FleetError:
    """Parse a role file, cached by the file's `_version`.

    An error records the role name that the file seems to have.
    """
    raw = b""
    try:
        raw = reading.read(path)
        return role_of(reading.parse(raw, str(path)), str(path))
    except FleetError as error:
        named = re.search(rb"""(?m)^name *[:=] *["']?([^"'#\r\n]+)""", raw[:4096].replace(b"\0", b""))
        error.details["name"] = named[1].decode(errors="replace") if named else ""
        return error
