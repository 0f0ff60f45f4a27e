"""Finds the paths and variables that a guard uses, by reading its command and the scripts that the command runs.

A guard is a user's hook, plugin or extension that can refuse a tool call.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.drivers import command_paths, guard_data
from fleet.drivers.code_uses import code_uses
from fleet.drivers.linked_paths import is_within
from fleet.drivers.script_uses import ScriptUses, Use
from fleet.drivers.shell_uses import shell_uses
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import read_small_file
from fleet.sandbox import scripts

_MAX_SCRIPTS = 50
_MAX_MATCHES = 100
_SHELL_SUFFIXES = ("", ".bash", ".sh", ".zsh")
_INLINE_CODE = re.compile(r"\b(python[\d.]*|node|bun) +(-[ce]\b|- *<<|<<)")
_RESOLVES_LINKS = re.compile(r"realpath|readlink|\.resolve\(\)|pwd -P|import\.meta|__dirname")
# These programs keep caches and settings in the home, so they need the worker's own, writable home.
_USES_HOME = re.compile(r"""(?m)(^|[|;&(]|#!.*|exec|run\(\[)[ "']*(bunx?|deno|git|npm|npx|pipx|pnpm|uvx?|yarn)\b""")


class NamedPath(NamedTuple):
    """Describes one path that a guard names."""

    path: Path
    uses: set[Use]
    # Whether the guard builds the path from `~`, which is the worker's private home in a sandbox.
    is_from_home: bool
    # This is the script that names the path, if a worker may have written that script.
    editable_origin: Path | None


class GuardScan:
    """Collects the paths and the variables that one guard's command and scripts use.

    `variables` is the environment that the worker will have, and `callers` is the caller's environment. The caller's
    values are used only for scripts that no worker can write, since a path built from a value would reveal it.
    """

    def __init__(self, setup: WorkerSetup, variables: Mapping[str, str], callers: Mapping[str, str]) -> None:
        self.named: list[NamedPath] = []
        # This has each variable that is used. If only worker-editable scripts use it, it maps to such a script.
        self.variables: dict[str, Path | None] = {}
        self.resolves_links = False
        self.runs_tools = False
        self._setup = setup
        self._environment = {**variables, "HOME": "~", command_paths.GIT_ROOT: str(setup.project.root)}
        self._callers = callers
        self._scanned: set[Path] = set()
        self._commands: list[str] = []

    def add_command(self, command: str, editable_origin: Path | None) -> None:
        """Scan a shell command, and the scripts that it runs."""
        self._commands.append(command)
        self._add_shell(command, ".", editable_origin)

    def repeat_with(self, project_values: Mapping[str, str]) -> None:
        """Scan the commands again with the variables that the project's settings set, and add any new paths.

        A worker may have chosen those values, so the new paths are marked as coming from an editable file.
        """
        if self.variables.keys().isdisjoint(project_values):
            return
        first = list(self.named)
        self._environment |= {name: value for name, value in project_values.items() if name != "HOME"}
        self._scanned.clear()
        for command in self._commands:
            self._add_shell(command, ".", self._setup.project.users_root)
        known = [(each.path, each.uses) for each in first]
        self.named = [*first, *(each for each in self.named if (each.path, each.uses) not in known)]

    def add_script(self, written: str, editable_origin: Path | None) -> None:
        """Scan a script and the scripts that it loads.

        `written` is the path as the guard spells it, so it may start with `~`.
        """
        setup = self._setup
        path = self._path(written)
        if path in self._scanned or len(self._scanned) >= _MAX_SCRIPTS:
            return
        self._scanned.add(path)
        if path.is_relative_to(setup.files_folder):
            text = setup.files.get(str(path.relative_to(setup.files_folder)), "")
            editable_origin = setup.project.users_root.joinpath(*path.relative_to(setup.files_folder).parts[1:])
        elif not self._may_read(path, editable_origin):
            return
        else:
            text = read_small_file(path)
            editable_origin = setup.project.for_user(path) if setup.is_editable(path) else editable_origin
        interpreter = scripts.interpreter(text)
        if text.startswith("\x7fELF") or (not interpreter and path.suffix and not _has_code_suffix(path)):
            return
        if _RESOLVES_LINKS.search(text) and re.search(r"__file__|\$\{?(0|BASH_SOURCE)|import\.meta|__dirname", text):
            written = os.path.realpath(path)
        is_shell = scripts.is_shell(interpreter) if interpreter else path.suffix in _SHELL_SUFFIXES
        if is_shell:
            with_own_path = re.sub(r"""\$\((?:readlink -f|realpath) "?\$\{?(0|BASH_SOURCE)[^()]*\)""", "$0", text)
            self._add_shell(with_own_path, os.path.dirname(written), editable_origin)
            return
        self._add(code_uses(text, written, self._variables_for(editable_origin)), text, editable_origin)
        imports = [*(f"{name}.py" for name in scripts.python_imports(text)), *scripts.javascript_imports(text)]
        for name in sorted(imports):
            self.add_script(os.path.normpath(Path(os.path.realpath(path)).parent / name), editable_origin)

    def _add_shell(self, text: str, folder: str, editable_origin: Path | None) -> None:
        self._add(shell_uses(text, folder, self._variables_for(editable_origin)), text, editable_origin)
        if _INLINE_CODE.search(text):
            for code in (text, *re.findall(r"""-[ce] +(?:'([^']*)'|"([^"]*)")""", text)):
                uses = code_uses("".join(code), ".", self._variables_for(editable_origin))
                # Much of the text is shell and not inline code, so a path counts only if its use is clear.
                uses.paths = {path: kinds for path, kinds in uses.paths.items() if kinds != {Use.UNCLEAR}}
                self._add(uses, "", editable_origin)
        for _, inner in re.findall(r"""\b\w*sh -\w*c (["'])(.*?)\1""", text):
            self._add(shell_uses(inner, folder, self._variables_for(editable_origin)), inner, editable_origin)

    def _add(self, uses: ScriptUses, text: str, editable_origin: Path | None) -> None:
        self.resolves_links |= bool(_RESOLVES_LINKS.search(text))
        self.runs_tools |= bool(_USES_HOME.search(text))
        for name in uses.variables:
            self.variables[name] = editable_origin and self.variables.get(name, editable_origin)
        for pattern, of_pattern in uses.paths.items():
            for written in self._matches(pattern, of_pattern):
                path = self._path(written)
                is_runnable = path.is_relative_to(self._setup.files_folder) or command_paths.is_code(path)
                # A line of a list in a string or a here-document looks like a command.
                is_listed = of_pattern == {Use.RUNS} and not is_runnable
                kinds = {Use.COMPARES} if is_listed else of_pattern
                self.named.append(NamedPath(path, kinds, written.startswith("~"), editable_origin))
                if _is_installed(path):
                    continue
                if Use.RUNS in kinds or (kinds & {Use.READS, Use.UNCLEAR} and _has_code_suffix(path)):
                    self.add_script(written, editable_origin)
                    continue
                may_hold_rules = Use.READS in kinds or guard_data.looks_like_rules(path)
                if may_hold_rules and self._may_read(path, editable_origin):
                    self._add_protected_paths(path)

    def _add_protected_paths(self, file: Path) -> None:
        """Record the paths in the home that a guard's rules file names, since the guard probably expands their `~`."""
        for name in re.findall(r"(?:~|\$HOME)/([\w.@+-][\w./@+-]*)", read_small_file(file))[:_MAX_MATCHES]:
            self.named.append(NamedPath(self._path(f"~/{name}"), {Use.COMPARES}, True, file))

    def _variables_for(self, editable_origin: Path | None) -> Mapping[str, str]:
        """Return the variables to expand in a script. A script that workers can edit does not get the caller's."""
        return self._environment if editable_origin else {**self._callers, **self._environment}

    def _may_read(self, path: Path, editable_origin: Path | None) -> bool:
        """Return whether a file is safe to scan, given that paths found in it may become visible to the worker."""
        setup = self._setup
        if not os.path.isfile(path) or is_within(path.resolve(), setup.credentials):
            return False
        visible = [*setup.untrusted_folders, *setup.granted_reads, *setup.shown]
        is_harness_script = path.is_relative_to(setup.source) and command_paths.is_code(path)
        return not editable_origin or is_harness_script or is_within(path.resolve(), visible)

    def _matches(self, pattern: str, kinds: set[Use]) -> Iterator[str]:
        """Yield the files that a path or a glob pattern stands for.

        A folder such as `hooks.d` stands for the scripts and rules files in it.
        """
        path = self._path(pattern)
        is_listed = bool(kinds & {Use.RUNS, Use.UNCLEAR}) and re.search(r"\.d$|hook|guard|rules", path.name)
        if is_listed and os.path.isdir(path) and path != self._setup.home:
            found = (
                each for each in path.glob("[!.]*") if command_paths.is_code(each) or guard_data.looks_like_rules(each)
            )
            yield from (f"{pattern}/{each.name}" for each in sorted(found)[:_MAX_MATCHES])
        elif glob.has_magic(pattern) and not os.path.lexists(path):
            base = self._setup.home if pattern.startswith("~/") else self._setup.workspace
            names = itertools.islice(glob.iglob(pattern.removeprefix("~/"), root_dir=base), _MAX_MATCHES)
            yield from (f"~/{name}" if pattern.startswith("~/") else name for name in sorted(names))
        else:
            yield pattern

    def _path(self, written: str) -> Path:
        return self._setup.home if written == "~" else self._setup.path(written, self._setup.workspace)


def _is_installed(path: Path) -> bool:
    """Return whether a path belongs to a general tool, such as a formatter, and so not to the guard that runs it."""
    return bool(re.search(r"/(node_modules|site-packages|shims)/|^/(usr/)?s?bin/", os.path.realpath(path)))


def _has_code_suffix(path: Path) -> bool:
    return path.suffix in command_paths.CODE_SUFFIXES
