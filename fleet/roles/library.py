"""Finds roles by name. The first match wins, and a file is read again as soon as it has changed."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys
from fleet.errors import FleetError, unknown
from fleet.paths import data_folder, expand
from fleet.roles import reading
from fleet.roles.compose import Composed, compose
from fleet.roles.dialects import ROLE_FOLDERS
from fleet.roles.model import Role
from fleet.roles.translation import role_of

# Files with these names describe a folder of roles, and are not roles themselves.
_NO_ROLES = ("readme", "license", "changelog", "contributing", "skill", "sources")


class Found(NamedTuple):
    """Describes a role in the library, or the error that its file gave."""

    # The role's own name comes first, and then its file's name.
    names: tuple[str, ...]
    source: str
    # This is one of: repository, user, config, profileDirs, built-in, other tool.
    origin: str
    role: Role | FleetError


def slug(name: str) -> str:
    """Return the form in which role names are compared: lower case, with dashes between the words."""
    return re.sub(r"[^\w.]+", "-", name.strip().lower()).strip("-.")


def load(path: Path, origin: str = "file") -> Found:
    """Read one role file. A fault in it is returned in place of the role, and not raised."""
    try:
        status = path.stat()
        role = _parsed(path, status.st_mtime_ns, status.st_size, status.st_ino)
    except OSError as error:
        role = reading.broken(str(path), f"cannot read it: {error.strerror}", hint="check the path")
    # A broken file keeps its name too, or a later role of that name, with more rights, would take its place.
    name = role.name if isinstance(role, Role) else role.details.get("name", "")
    names = tuple(dict.fromkeys(filter(None, [slug(name), slug(path.stem)])))
    return Found(names=names or ("-",), source=str(path), origin=origin, role=role)


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the role files in a folder and its subfolders, apart from hidden ones and templates."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "templates")
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in (".md", ".toml") and path.stem.lower() not in _NO_ROLES:
                yield path


class Library:
    """Describes all the roles that a user has in one repository. `store` is the folder of the user's own roles."""

    def __init__(
        self,
        config: keys.Config,
        config_path: Path,
        *,
        store: Path,
        home: Path | None,
        repository: Path | None = None,
        trusted: bool = False,
    ) -> None:
        self._config = config
        self._config_path = config_path
        self._store = store
        self._home = home
        self._repository = repository
        self._trusted = trusted
        self._profile_dirs = expand(config.profile_dirs, home or Path("/"))

    def everything(self) -> Iterator[Found]:
        """Yield every role in order of precedence. This is lazy, since other tools may have hundreds of files."""
        yield from self._of_repository()
        yield from _in([self._store], "user")
        yield from self._of_config()
        yield from _in(self._profile_dirs, "profileDirs")
        yield from _in([data_folder("profiles")], "built-in")
        if self._home:
            yield from _in([self._home / name for name in ROLE_FOLDERS], "other tool")

    def names(self) -> set[str]:
        """Return the name of every role, and every role name that the config mentions."""
        routing = self._config.routing
        found = (each.names[0] for each in self.everything())
        return {*found, *self._config.roles, *routing.roles, *routing.role_requirements}

    def file_names(self) -> set[str]:
        """Return the names of the built-in and the user's role files, without reading any of them."""
        folders = (self._store, *self._profile_dirs, data_folder("profiles"))
        return {slug(path.stem) for folder in folders for path in files_in(folder)}

    def find(self, name: str) -> Found | None:
        """Return the first role that has this name, or whose file has it."""
        return next((found for found in self.everything() if slug(name) in found.names), None)

    def get(self, name: str) -> Role:
        """Return a role with the config's `roles.NAME` applied over it."""
        found = self.find(name)
        override = self._override(name, found)
        if found is None:
            if override is None:
                raise unknown("role", name, self.names(), "see `agent_fleet role list`")
            role = Role(name=name.lower(), source=f"roles.{name.lower()}")
        elif isinstance(found.role, FleetError):
            raise FleetError(found.role.code, found.role.message, found.role.hint)
        else:
            role = found.role
        given = override.model_dump(exclude_unset=True) if override else {}
        changes = {"prompt": given.pop("instructions")} if "instructions" in given else {}
        for key, value in given.items():
            changes[key] = None if value in ("auto", "") and key != "description" else value
        return role.model_copy(update=changes)

    def compose(self, names: Sequence[str]) -> Composed:
        """Merge these roles, and those that they compose, into one."""
        return compose(names, self.get)

    def _override(self, name: str, found: Found | None) -> keys.Role | None:
        """Return the config's entry for a role. It holds under whichever of the role's names the caller uses."""
        if name.lower() in self._config.roles or found is None:
            return self._config.roles.get(name.lower())
        for key, override in self._config.roles.items():
            other = self.find(key) if slug(key) in found.names else None
            if other and other.source == found.source:
                return override
        return None

    def _of_config(self) -> Iterator[Found]:
        """Yield the roles that are written out in the config."""
        for number, given in enumerate(self._config.inline_roles):
            entries = [reading.Entry(key, value, 0) for key, value in given.items()]
            source = f"{self._config_path} (profiles.{number})"
            try:
                role: Role | FleetError = role_of(reading.Document(entries, "", []), source)
            except FleetError as error:
                role = error
            yield Found(names=(slug(str(given["name"])),), source=source, origin="config", role=role)

    def _of_repository(self) -> Iterator[Found]:
        """Yield the repository's roles. Unless it is trusted, they are marked, and may not replace a built-in."""
        if self._repository is None:
            return
        built_in = {name for found in _in([data_folder("profiles")], "built-in") for name in found.names}
        for path in files_in(self._repository / ".agent-fleet/profiles"):
            if not path.resolve().is_relative_to(self._repository):
                error = reading.broken(str(path), "it is a link out of the repository")
                yield Found(names=(slug(path.stem),), source=str(path), origin="repository", role=error)
                continue
            found = load(path, "repository")
            if not self._trusted and built_in & set(found.names):
                problem = "a repository may not replace a built-in role"
                error = reading.broken(str(path), problem, hint="rename it, or set projects.PATH.trusted in the config")
                yield found._replace(names=(f"{found.names[0]} (refused)",), role=error)
            elif not self._trusted and isinstance(found.role, Role):
                yield found._replace(role=found.role.model_copy(update={"untrusted": True}))
            else:
                yield found


def _in(folders: Iterable[Path], origin: str) -> Iterator[Found]:
    return (load(path, origin) for folder in folders for path in files_in(folder))


@functools.lru_cache(4096)
def _parsed(path: Path, *_version: int) -> Role | FleetError:
    """Read a role once for each version of its file. An error carries the name that the file seems to give."""
    raw = b""
    try:
        raw = reading.read(path)
        return role_of(reading.parse(raw, str(path)), str(path))
    except FleetError as error:
        named = re.search(rb"""(?m)^name *[:=] *["']?([^"'#\r\n]+)""", raw[:4096].replace(b"\0", b""))
        error.details["name"] = named[1].decode(errors="replace") if named else ""
        return error
