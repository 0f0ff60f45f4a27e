"""Works out what a sandbox must show and set so that the programs on the user's PATH run in it."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.model.launch import Launch
from fleet.mountinfo import MountTable
from fleet.runner.local import key_files, tool_settings
from fleet.sandbox import programs, toolchains, wsl
from fleet.sandbox.installations import PROGRAM_FOLDERS
from fleet.sandbox.links import LinkFollower
from fleet.sandbox.search_path import search_path
from fleet.sandbox.survey import Bounds

# Each shown path is a mount, and the time that systemd takes to make mounts grows with the square of their number.
_MAX_PATHS = 150
_NO_SANDBOX = "--permission-profile trusted"
_MOVE = "copy to another folder on your PATH"


class Secrets(NamedTuple):
    """Holds the toolchains' paths that a sandbox hides, and the text of the files that it shows in a cleaned form."""

    logins: list[Path]
    # These files seem to hold keys, and lie in the same folders as programs.
    key_files: list[Path]
    cleaned: dict[Path, str]


class UserPrograms:
    """Holds the PATH of one run, and the paths and variables that its programs and its harness need.

    `writable` has the project's folders and the granted ones. A worker may have written there, so nothing in them adds
    to what is shown outside them. `readable` has the paths that were granted for reading, and `covered` has the
    folders that the sandbox hides besides the homes.
    """

    def __init__(
        self,
        launch: Launch,
        home: Path,
        caller_env: Mapping[str, str],
        *,
        path: str,
        readable: list[Path],
        writable: list[Path],
        covered: list[Path],
    ) -> None:
        self._links = LinkFollower(writable)
        self._toolchains = toolchains.Toolchains(home, caller_env)
        self._source = Path(launch.checkout.source) if launch.checkout else None
        self.path = search_path(path, Path(launch.cwd), home, writable)
        self._finder = programs.ProgramFinder(self.path, home, writable, readable=readable, covered=covered)

        # A link is left out, because another worker may have had that folder as its workspace.
        version_files = [file for file in toolchains.version_files(Path(launch.cwd).parents) if not file.is_symlink()]
        version_files = [file for file in version_files if not self._links.is_writable(str(file))]
        self._find(Path(launch.command), version_files)
        granted = tuple(f"{each}/" for each in (*readable, *writable) if each != self._source)
        needed = [each for each in self._finder.shown.needed() if not f"{each}/".startswith(granted)]
        self._crowded = _most_crowded(needed, home) if len(needed) > _MAX_PATHS else None
        needed.sort(key=lambda each: self._crowded in each.parents if self._crowded else False)
        self.shown, self._left_out = needed[:_MAX_PATHS], needed[_MAX_PATHS:]
        self._mounted = list(self.shown)
        self.shown += self._finder.shown.elsewhere()
        self._version_files = version_files

    def secrets(self, granted: list[Path]) -> Secrets:
        """Return the toolchains' credentials, except those that the user has granted with one of these paths."""
        settings = [file for file in self._toolchains.settings() if not toolchains.is_granted(file, granted)]
        # A grant of a folder above the project is no sign that the user knows of the version files in it.
        settings += [
            file for file in (*self._version_files, *self._finder.installations.settings) if file not in granted
        ]
        cleaned = dict(self._without_credentials(settings))
        logins = [path for path in self._toolchains.credentials() if not toolchains.is_granted(path, granted)]
        keys = key_files.beside_programs(self._finder, self.path.split(":"), list(self._toolchains.roots.values()))
        keys = [file for file in keys if not any(map(file.is_relative_to, granted))]
        return Secrets(logins, [file for file in keys if file not in cleaned], cleaned)

    def variables(self) -> dict[str, str]:
        """Return the variables that point version managers to the user's folders, since a worker's HOME differs."""
        return {name: str(folder.resolve()) for name, folder in self._toolchains.roots.items()}

    def reached_from_home(self) -> list[Path]:
        """Return the shown paths that a program looks for under `$HOME`."""
        # A link would stop the worker from installing into its own folder of that name, such as ~/go/bin.
        on_path = self.path.split(":")
        named = [path for path in self._finder.named_by_scripts if os.path.realpath(path) not in on_path]
        return [*self._toolchains.folders(), *named]

    def warnings(self, is_shown: Callable[[Path], bool]) -> Iterator[str]:
        """Warn of the programs on the PATH that will not run."""
        if self._left_out:
            folder = self._crowded or self._left_out[0]
            yield (
                f"the programs on your PATH are spread over too many places, so {len(self._left_out)} paths are not "
                f"shown, such as {self._left_out[0]}; add --read {shlex.quote(str(folder))}, or shorten the PATH"
            )
        by_folder: dict[Path, Path] = {}
        for link in self._finder.refused_programs():
            target = link.resolve()
            if not is_shown(target):
                by_folder.setdefault(target.parents[1] if target.parent.name == "bin" else target, link)
        for folder, link in by_folder.items():
            yield (
                f"{link} will not run: it is a link out of the project, which a worker could have made; "
                f"if it is yours, add --read {shlex.quote(str(folder))}"
            )

    def left_behind(self, secrets: Secrets, is_shown: Callable[[Path], bool], bounds: Bounds) -> dict[str, str]:
        """Return the files and programs that the sandbox keeps from the user's tools, each mapped to a fix."""
        items = {}
        program_by_file = dict.fromkeys(map(str, secrets.key_files), "") | self._finder.withheld
        for name, program in sorted(program_by_file.items()):
            used_by = f"which {program} uses and " if program else ""
            items[f"{name}, {used_by}which may hold a key"] = Path(name)
        for file in self._toolchains.variable_files(self._version_files):
            if not self._links.is_writable(str(file)):
                items[f"the variables in {file}"] = file
        items = {what: path for what, path in items.items() if not is_shown(path)}
        items |= {f"the keys in {file}": file for file in secrets.cleaned if is_shown(file)}
        fixes = {
            what: _NO_SANDBOX if bounds.objection(path.resolve()) else f"--read {shlex.quote(str(path))}"
            for what, path in items.items()
        }
        for path in self._mounted:
            hidden = [] if is_shown(path) else self._hidden_programs(path, is_shown)
            if hidden:
                what = f"the program {path}" if hidden == [path] else f"the programs in {path}"
                fixes[f"{what}, which the permission profile hides"] = f"{_MOVE}, or use {_NO_SANDBOX}"
        return fixes

    def readable_keys(self, is_shown: Callable[[Path], bool]) -> list[str]:
        """Return a notice for each program that a worker can read although it seems to hold a key."""
        return [
            f"{program} seems to hold a key, and workers can read it because it is on your PATH; "
            "move the key to another file, or add the program to `inaccessiblePaths`"
            for program in self._finder.with_keys
            if is_shown(Path(program))
        ]

    def _hidden_programs(self, path: Path, is_shown: Callable[[Path], bool]) -> list[Path]:
        """Return the programs at a path that is needed for the PATH, but that the permission profile hides."""
        is_folder = path.name in PROGRAM_FOLDERS or str(path) in self.path.split(":")
        files = list(path.glob("*")) if is_folder else [path]
        return [file for file in files if os.path.isfile(file) and os.access(file, os.X_OK) and not is_shown(file)]

    def _find(self, harness: Path, version_files: list[Path]) -> None:
        """Collect the paths that the harness and the programs on the PATH need, with the most important first."""
        finder = self._finder
        finder.add_required(str(harness))
        # A harness may load any file that is beside it.
        beside_harness = [Path(name).parent for name in self._links.names(str(harness))]
        # WSL adds the whole PATH of Windows, whose programs cannot start in a sandbox.
        drives = wsl.find_folders(MountTable.read()).drives
        folders = [Path(folder) for folder in self.path.split(":") if folder]
        folders = [folder for folder in folders if not any(map(folder.is_relative_to, drives))]
        named = self._outside_source(self._toolchains.paths_in_variables())
        known = [*self._toolchains.folders(), *self._toolchains.links(), *version_files]
        for path in (*beside_harness, *folders, *known, *named):
            finder.shown.add(str(path))
        for folder in folders:
            finder.add_folder(str(folder))
        for folder in self._outside_source(self._toolchains.library_folders()):
            finder.add_library_folder(str(folder))

    def _outside_source(self, paths: list[Path]) -> list[Path]:
        """Drop the paths in the user's checkout, because a private workspace's variables are redirected from there."""
        return [path for path in paths if not (self._source and path.is_relative_to(self._source))]

    def _without_credentials(self, files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        """Yield each settings file that holds a credential, together with its text with the credentials removed."""
        for file in dict.fromkeys(Path(os.path.realpath(file)) for file in files):
            if self._links.is_writable(str(file)):
                continue
            cleaned = tool_settings.cleaned(file)
            if cleaned is not None:
                yield file, cleaned


def _most_crowded(paths: list[Path], home: Path) -> Path | None:
    """Return the folder that contains the most of these paths. If two folders tie, return the deeper one."""
    counts = Counter(folder for path in paths for folder in path.parents if not home.is_relative_to(folder))
    return max(counts, key=lambda folder: (counts[folder], len(folder.parts)), default=None)
