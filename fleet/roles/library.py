"""Finds roles by name. The first match wins, unless a prefix such as the `cao:` in `cao:reviewer` picks a place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import data_folder, expand
from fleet.roles import reading
from fleet.roles.compose import Composed, compose
from fleet.roles.dialects import ROLE_FOLDERS
from fleet.roles.files import files_in as files_in
from fleet.roles.files import may_be_named, read_role
from fleet.roles.files import slug as slug
from fleet.roles.model import Role
from fleet.roles.repository import AgentFolders
from fleet.roles.translation import role_of

PLACES = ("repository", "user", "config", "profiledirs", "built-in", *dict.fromkeys(ROLE_FOLDERS.values()))
# An entry in the config's `roles` that sets only these keys adjusts a role, and does not define one.
_PREFERENCES = {"harness", "model", "effort", "tier"}


class Found(NamedTuple):
    """Describes a role in the library, or the error that its file gave."""

    # The role's own name comes first, and then its file's name.
    names: tuple[str, ...]
    source: str
    # This is one of: repository, user, config, profileDirs, built-in, other tool.
    origin: str
    role: Role | FleetError
    # This is the prefix, out of `PLACES`, that selects the role.
    place: str = ""
    # Whether the role comes from an agent file that a repository keeps for another tool.
    is_agent_file: bool = False


def load(path: Path, origin: str = "file", place: str = "") -> Found:
    """Read one role file. If the file is broken, the result holds the error in place of the role."""
    role = read_role(path)
    # A broken file keeps its name too, or a later role of that name, with more rights, would take its place.
    name = role.name if isinstance(role, Role) else role.details.get("name", "")
    names = tuple(dict.fromkeys(filter(None, [slug(name), slug(path.stem)])))
    return Found(names=names or ("-",), source=str(path), origin=origin, role=role, place=place or origin.lower())


def split_place(name: str) -> tuple[str | None, str]:
    """Split a name such as `cao:reviewer` into its place and the rest. The place is None if there is no prefix."""
    place, colon, rest = name.strip().lower().partition(":")
    return (place, rest) if colon and place in PLACES else (None, name)


def plain_name(name: str) -> str:
    """Return a role's name without the place or the folders that select its file."""
    place, rest = split_place(name)
    return slug(Path(rest).stem) if place and "/" in rest else rest


class Library:
    """Finds the roles that are available to a user in one working folder. `store` holds the user's own roles.

    `repository` is the top of the checkout that `folder` lies in. `main_checkout` is given for a linked worktree.
    """

    def __init__(
        self,
        config: keys.Config,
        config_path: Path,
        *,
        store: Path,
        home: Path | None,
        repository: Path | None = None,
        folder: Path | None = None,
        main_checkout: Path | None = None,
        trusted: bool = False,
    ) -> None:
        self.config = config
        self._config_path = config_path
        self._store = store
        self._home = home
        self._repository = repository
        self._trusted = trusted
        self._profile_dirs = expand(config.profile_dirs, home or Path("/"))
        self._agent_folders = None
        if repository:
            self._agent_folders = AgentFolders(repository, folder or repository, home=home, main_checkout=main_checkout)

    def everything(self) -> Iterator[Found]:
        """Yield every role in order of precedence. This is lazy, since other tools may have hundreds of files."""
        return map(self._unless_refused, self._roles(None))

    def names(self) -> set[str]:
        """Return the name of every role, and every role name that the config mentions."""
        routing = self.config.routing
        found = (each.names[0] for each in self.everything())
        return {*found, *self.config.roles, *routing.roles, *routing.role_requirements}

    def file_names(self) -> set[str]:
        """Return the names of the built-in and the user's role files, without reading any of them."""
        folders = (self._store, *self._profile_dirs, data_folder("profiles"))
        return {slug(path.stem) for folder in folders for path in files_in(folder)}

    def folders_not_read(self) -> list[Path]:
        """Return the repository's folders of agent files that are links out of it."""
        return self._agent_folders.not_read() if self._agent_folders else []

    def all_named(self, name: str) -> Iterator[Found]:
        """Yield each role whose own name or file name is `name`, in order of precedence."""
        return (found for found in self._roles(slug(name)) if slug(name) in found.names)

    def find(self, name: str) -> Found | None:
        """Return the role that a name selects, if a file or the config's `profiles` has it."""
        place, rest = split_place(name)
        if place:
            return self._find_in(place, rest) or self._find_with_colon(name)
        entry = self.config.roles.get(name.lower())
        is_defined_by_config = entry is not None and not entry.model_fields_set <= _PREFERENCES
        for found in map(self._unless_refused, self.all_named(name)):
            if slug(name) in found.names and not (found.is_agent_file and is_defined_by_config):
                return found
        return None

    def get(self, name: str) -> Role:
        """Return a role with the config's `roles.NAME` applied over it."""
        found = self.find(name)
        override = self._override(name, found)
        if found is None:
            if override is None:
                raise self.unknown_role(name, plain_name(name))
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

    def selector(self, found: Found) -> str | None:
        """Return the shortest `PLACE:NAME` that selects this role among others of the same name, or None."""
        parts = Path(found.source).parts
        endings = ("/".join(parts[-count:]).lower() for count in range(2, len(parts)))
        for rest in (*found.names, *endings):
            selected = self._find_in(found.place, rest)
            if selected and selected.source == found.source and "," not in rest:
                return f"{found.place}:{rest}"
        return None

    def unknown_role(self, name: str, plain: str) -> FleetError:
        """Return the error for a name that selects no role. Its hint lists any roles that are named `plain`."""
        selectors = ", ".join(filter(None, map(self.selector, self.all_named(plain))))
        if selectors:
            return FleetError(ErrorCode.UNKNOWN_ROLE, f"cannot find role {name!r}", f"choose from: {selectors}")
        return unknown("role", name, self.names(), "see `agent_fleet role list`")

    def _find_in(self, place: str, rest: str) -> Found | None:
        """Return the first role in a place whose name is `rest`. If `rest` has a slash, match the end of the path."""
        there = (found for found in self.all_named(plain_name(f"{place}:{rest}")) if found.place == place)
        return next((found for found in there if "/" not in rest or found.source.lower().endswith(f"/{rest}")), None)

    def _find_with_colon(self, name: str) -> Found | None:
        """Return a role of the user's whose full name contains a colon, and only looks like `PLACE:NAME`."""
        for found in self.all_named(name):
            if (
                found.origin != "repository"
                and isinstance(found.role, Role)
                and found.role.name.lower() == name.lower()
            ):
                return found
        return None

    def _override(self, name: str, found: Found | None) -> keys.Role | None:
        """Return the entry under the config's `roles` for a role, whichever of the role's names the entry uses."""
        if name.lower() in self.config.roles or found is None:
            return self.config.roles.get(name.lower())
        for key, override in self.config.roles.items():
            other = self.find(key) if slug(plain_name(key)) in found.names else None
            if other and other.source == found.source:
                return override
        return None

    def _roles(self, name: str | None) -> Iterator[Found]:
        """Yield the roles in order of precedence. With a name, most of the files that lack it are not parsed."""
        yield from self._of_repository(name)
        yield from _roles_in_folders([self._store], name, "user")
        yield from self._of_config()
        yield from _roles_in_folders(self._profile_dirs, name, "profileDirs")
        yield from _roles_in_folders([data_folder("profiles")], name, "built-in")
        if self._home:
            for folder, place in ROLE_FOLDERS.items():
                yield from _roles_in_folders([self._home / folder], name, "other tool", place)
        # These come last, so that cloning a repository never changes a role that the user has already.
        yield from self._agent_files(name)

    def _of_config(self) -> Iterator[Found]:
        """Yield the roles that are written out in the config."""
        for number, given in enumerate(self.config.inline_roles):
            entries = [reading.Entry(key, value, 0) for key, value in given.items()]
            source = f"{self._config_path} (profiles.{number})"
            try:
                role: Role | FleetError = role_of(reading.Document(entries, "", []), source)
            except FleetError as error:
                role = error
            yield Found(names=(slug(str(given["name"])),), source=source, origin="config", role=role, place="config")

    def _of_repository(self, name: str | None) -> Iterator[Found]:
        """Yield the roles in `.agent-fleet/profiles`, marked as untrusted unless the config trusts the repository."""
        if self._repository is None:
            return
        for path in files_in(self._repository / ".agent-fleet/profiles"):
            if not path.resolve().is_relative_to(self._repository):
                yield _not_read(path, "it is a link out of the repository")
            elif name is None or may_be_named(path, name):
                found = load(path, "repository")
                yield found if self._trusted else _marked(found, untrusted=True)

    def _agent_files(self, name: str | None) -> Iterator[Found]:
        """Yield the repository's files for other tools. Workers can write these, so they are never trusted."""
        for path, objection in self._agent_folders.files() if self._agent_folders else ():
            if objection:
                yield _not_read(path, objection)._replace(is_agent_file=True)
            elif name is None or may_be_named(path, name):
                found = _marked(load(path, "repository"), untrusted=True, is_agent_file=True)
                yield found._replace(is_agent_file=True)

    def _unless_refused(self, found: Found) -> Found:
        """Return a role unchanged, unless it is an untrusted repository's replacement for a built-in role.

        Such a role becomes an error, and is renamed so that the built-in role is still found.
        """
        if found.origin != "repository" or found.is_agent_file or self._trusted:
            return found
        built_in = {slug(path.stem) for path in files_in(data_folder("profiles"))}
        if built_in.isdisjoint(found.names):
            return found
        problem = "a repository may not replace a built-in role"
        error = reading.broken(found.source, problem, hint="rename it, or set projects.PATH.trusted in the config")
        return found._replace(names=(f"{found.names[0]} (refused)",), role=error)


def _roles_in_folders(folders: Iterable[Path], name: str | None, origin: str, place: str = "") -> Iterator[Found]:
    paths = (path for folder in folders for path in files_in(folder))
    return (load(path, origin, place) for path in paths if name is None or may_be_named(path, name))


def _marked(found: Found, **marks: bool) -> Found:
    return found._replace(role=found.role.model_copy(update=marks)) if isinstance(found.role, Role) else found


def _not_read(path: Path, problem: str) -> Found:
    error = reading.broken(str(path), problem)
    return Found(names=(slug(path.stem),), source=str(path), origin="repository", role=error, place="repository")
