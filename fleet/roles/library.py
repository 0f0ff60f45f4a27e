"""Finding roles. The first match wins, and a file is read again as soon as it has changed."""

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
from fleet.roles.dialects import role_of
from fleet.roles.model import Role

# Under the home.
_OTHER_TOOLS = (
    *(".claude/agents", ".config/opencode/agent", ".config/opencode/agents"),
    *(".aws/cli-agent-orchestrator/agent-store", ".aws/cli-agent-orchestrator/agent-context", ".hermes/agents"),
    *(".pi/agent/agents", ".codex/agents"),
)
_NO_ROLES = ("readme", "license", "changelog", "contributing", "skill", "sources")


class Found(NamedTuple):
    # Its name first. It also answers to its file's.
    names: tuple[str, ...]
    source: str
    # repository, user, config, profileDirs, built-in or other tool.
    origin: str
    role: Role | FleetError


def slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name.strip().lower()).strip("-.")


def load(path: Path, origin: str = "file") -> Found:
    try:
        found = path.stat()
        role = _parsed(path, found.st_mtime_ns, found.st_size, found.st_ino)
    except OSError as error:
        role = reading.broken(str(path), f"cannot read it: {error.strerror}", hint="check the path")
    # A broken file keeps its name too, or a later role of that name, with more rights, would take its place.
    name = role.name if isinstance(role, Role) else role.details.get("name", "")
    return Found(tuple(dict.fromkeys(filter(None, map(slug, (name, path.stem))))) or ("-",), str(path), origin, role)


def files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "templates")
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in (".md", ".toml") and path.stem.lower() not in _NO_ROLES:
                yield path


class Library:
    def __init__(
        self,
        config: keys.Config,
        config_path: Path,
        store: Path,
        home: Path | None,
        repository: Path | None = None,
        *,
        trusted: bool = False,
    ) -> None:
        self._config, self._config_path, self._store, self._home = config, config_path, store, home
        self._repository, self._trusted = repository, trusted

    def everything(self) -> Iterator[Found]:
        """Lazily, so that a spawn of a built-in doesn't read the hundreds of files of other tools."""
        yield from self._of_repository()
        yield from _in([self._store], "user")
        for number, given in enumerate(self._config.inline_roles):
            entries = [reading.Entry(key, value, 0) for key, value in given.items()]
            source = f"{self._config_path} (profiles.{number})"
            try:
                role: Role | FleetError = role_of(reading.Document(entries, "", []), source)
            except FleetError as error:
                role = error
            yield Found((slug(str(given["name"])),), source, "config", role)
        yield from _in(expand(self._config.profile_dirs, self._home or Path("/")), "profileDirs")
        yield from _in([data_folder("profiles")], "built-in")
        yield from _in((self._home / name for name in _OTHER_TOOLS) if self._home else [], "other tool")

    def names(self) -> set[str]:
        routing = self._config.routing
        return {
            *(f.names[0] for f in self.everything()),
            *self._config.roles,
            *routing.roles,
            *routing.role_requirements,
        }

    def find(self, name: str) -> Found | None:
        return next((found for found in self.everything() if slug(name) in found.names), None)

    def get(self, name: str) -> Role:
        """With the config's `roles.NAME` over it."""
        found, over = self.find(name), self._config.roles.get(name.lower())
        if found and isinstance(found.role, FleetError):
            raise FleetError(found.role.code, found.role.message, found.role.hint)
        if found is None and over is None:
            raise unknown("role", name, self.names(), "see `agent_fleet role list`")
        role = (
            found.role
            if found and isinstance(found.role, Role)
            else Role(name=name.lower(), source=f"roles.{name.lower()}")
        )
        given = over.model_dump(exclude_unset=True) if over else {}
        changes = {"prompt": given.pop("instructions")} if "instructions" in given else {}
        changes |= {
            key: None if value in ("auto", "") and key != "description" else value for key, value in given.items()
        }
        return role.model_copy(update=changes)

    def compose(self, names: Sequence[str]) -> Composed:
        return compose(names, self.get)

    def _of_repository(self) -> Iterator[Found]:
        if self._repository is None:
            return
        built_in = {name for found in _in([data_folder("profiles")], "built-in") for name in found.names}
        for path in files_in(self._repository / ".agent-fleet/profiles"):
            if not path.resolve().is_relative_to(self._repository):
                yield Found(
                    (slug(path.stem),),
                    str(path),
                    "repository",
                    reading.broken(str(path), "it is a link out of the repository"),
                )
                continue
            found = load(path, "repository")
            if not self._trusted and built_in & set(found.names):
                problem = "a repository may not replace a built-in role"
                error = reading.broken(str(path), problem, hint="rename it, or set projects.PATH.trusted in the config")
                yield Found((f"{found.names[0]} (refused)",), str(path), "repository", error)
            elif not self._trusted and isinstance(found.role, Role):
                yield found._replace(role=found.role.model_copy(update={"untrusted": True}))
            else:
                yield found


def _in(folders: Iterable[Path], origin: str) -> Iterator[Found]:
    return (load(path, origin) for folder in folders for path in files_in(folder))


@functools.lru_cache(4096)
def _parsed(path: Path, *_version: int) -> Role | FleetError:
    raw = b""
    try:
        return role_of(reading.parse(raw := reading.read(path), str(path)), str(path))
    except FleetError as error:
        named = re.search(rb"""(?m)^name *[:=] *["']?([^"'#\r\n]+)""", raw[:4096].replace(b"\0", b""))
        error.details["name"] = named[1].decode(errors="replace") if named else ""
        return error
