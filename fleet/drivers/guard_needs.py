"""Gives a guard the files and variables that it uses, or warns that it may not work in a worker.

A guard is a user's hook, plugin or extension that can refuse a tool call. A guard that lacks one of its files or
variables usually allows everything, and reports no error.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.drivers import command_paths, guard_data, guard_home
from fleet.drivers.guard_scan import GuardScan, NamedPath
from fleet.drivers.linked_paths import is_within, link_chain
from fleet.drivers.script_uses import Use
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import read_small_file

# The worker has its own values for these variables, or they describe a desktop or terminal that it cannot reach.
_SESSION_VARIABLE = re.compile(
    r"_|\d+|AGENT_FLEET_\w+|(BASH|DBUS|ITERM|KITTY|LC|LD|SSH|TERM|TMUX|WEZTERM)(_\w+)?|(WAYLAND_)?DISPLAY|COLORTERM|COLUMNS"
    r"|EDITOR|HOME|HOSTNAME|LANG|LINES|LOGNAME|(OLD)?PWD|PAGER|PATH|SHELL|SHLVL|TE?MP(DIR)?|TZ|USER|VISUAL"
    r"|XDG_(RUNTIME|SESSION|CURRENT)_\w+|\w+_(PROXY|proxy)"
)
# These variables would change how the harness and its commands run, so only a hook's own shell may get them.
_SETS_UP_TOOLS = re.compile(r"CI|(BUN|GIT|NODE|NPM|PYTHON|XDG)\w*|\w+_(DIR|HOME)")
_BASE_FOLDERS = {"CACHE": ".cache", "CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state"}
_USUAL_VALUES = {f"XDG_{kind}_HOME": f"~/{name}" for kind, name in _BASE_FOLDERS.items()}
_SCRATCH = tuple(map(Path, ("/dev", "/proc", "/tmp", "/var/tmp")))
_MAX_DATA_BYTES = 2**20
_MAX_FLAG_BYTES = 16


class ProjectVariables(NamedTuple):
    """Holds the variables that a project's settings set for hooks."""

    # `workers` are set in the worker's checkout, where the harness reads them. `only_users` are set only in the user's.
    workers: Mapping[str, str]
    only_users: Mapping[str, str]


NO_VARIABLES = ProjectVariables({}, {})


class GuardNeeds:
    """Provides the files and variables that one guard uses, as found by its `scan`.

    `guard` is the guard's name in warnings, and `variables` are the variables that the harness sets for it.
    """

    def __init__(
        self,
        setup: WorkerSetup,
        guard: str,
        *,
        variables: Mapping[str, str] = {},
        project_env: ProjectVariables = NO_VARIABLES,
    ) -> None:
        self._setup = setup
        self._guard = guard
        self._settings_env = project_env.only_users
        set_by_harness = {*variables, *project_env.workers} - self._settings_env.keys()
        self._given = {*setup.granted_env, *set_by_harness}
        self._wanted = {**setup.caller_env, **self._settings_env}
        self.project_values = {**project_env.workers, **self._without_secrets(self._settings_env)}
        given = {name: self._from_home(name, value) for name, value in {**setup.granted_env, **variables}.items()}
        self.scan = GuardScan(setup, given, self._without_secrets(setup.caller_env))

    def meet_in_process(self) -> None:
        """Provide the files and variables of a guard whose command cannot be changed, such as a plugin.

        The variables go into the environment of the whole harness.
        """
        setup = self._setup
        for name, value in self._passable_variables().items():
            if self._from_home(name, value) == _USUAL_VALUES.get(name) or value == str(setup.source):
                continue
            if _SETS_UP_TOOLS.fullmatch(name) and not guard_data.looks_like_rules(Path(name)):
                self._withhold(name, "would also change the worker's tools")
            elif name in self._settings_env:
                self._withhold(name, "is set only in your checkout")
            else:
                setup.env[name] = value
        self._meet_paths()
        guard_home.warn_of_comparisons(setup, self._guard, guard_home.compared_paths(self.scan))

    def meet_in_shell(self, command: str) -> str:
        """Provide the files and variables of a hook that runs in its own shell.

        Return the hook's command, changed to export those variables.
        """
        exports = ""
        for name, value in self._passable_variables().items():
            written = self._from_home(name, value)
            if value != str(self._setup.source):  # The worker has that variable, for its own folder.
                word = f'"$HOME"{shlex.quote(written[1:])}' if written != value else shlex.quote(value)
                exports += f"export {name}={word}; "
        self._meet_paths()
        return guard_home.with_users_paths(self._setup, self._guard, self.scan, exports + command)

    def _without_secrets(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {
            name: self._from_home(name, value)
            for name, value in variables.items()
            if not _SESSION_VARIABLE.fullmatch(name) and not guard_data.is_secret_variable(name, value)
        }

    def _from_home(self, name: str, value: str) -> str:
        """Return a variable's value. For an XDG folder or the harness's folder, write the user's home as `~`.

        The worker has its own version of those folders, in its private home.
        """
        home = self._setup.home
        is_replaced = name in _USUAL_VALUES or value == str(self._setup.source)
        return f"~/{Path(value).relative_to(home)}" if is_replaced and home in Path(value).parents else value

    def _passable_variables(self) -> dict[str, str]:
        """Return the guard's variables that are safe to pass on. For each of the others, warn and suggest `--env`."""
        passable = {}
        for name, editable_origin in sorted(self.scan.variables.items()):
            if name not in self._wanted or name in self._given or _SESSION_VARIABLE.fullmatch(name):
                continue
            value = self._wanted[name]
            is_callers = name not in self._settings_env
            if is_callers and not self._setup.has_sandbox:
                continue
            is_chosen_by_worker = editable_origin is not None and is_callers
            if guard_data.is_secret_variable(name, value):
                self._withhold(name, "may be a secret")
            elif not is_chosen_by_worker or self._from_home(name, value) == _USUAL_VALUES.get(name):
                passable[name] = value
            else:
                self._withhold(name, f"is not passed on because workers can edit {editable_origin}")
        return passable

    def _withhold(self, name: str, why: str) -> None:
        """Record a warning that the guard does not get this variable, with the flag that would pass it."""
        flag = f"--env {name}=VALUE" if name in self._settings_env else f"--env {name}"
        warning = f"{self._guard} may not hold, because it uses the variable {name}, which {why}: add {flag}"
        self._setup.guard_variables.setdefault(name, warning)

    def _meet_paths(self) -> None:
        """Make each path that the guard uses available to it, or warn that the path is missing."""
        setup = self._setup
        written = {each.path for each in self.scan.named if Use.WRITES in each.uses}
        for named in self.scan.named:
            if named.path.is_relative_to(setup.files_folder):
                self._check_beside_copy(named)
            elif is_within(named.path, setup.project):
                self._check_in_project(named, is_written=named.path in written)
            elif not setup.has_sandbox:
                continue
            elif named.uses & {Use.WRITES, Use.MAKES_FOLDER}:
                self._let_write(named)
            elif named.path not in written and named.uses != {Use.COMPARES} and os.path.isfile(named.path):
                self._let_read(named)

    def _check_beside_copy(self, named: NamedPath) -> None:
        """Warn if a script that was copied from the user's checkout needs a neighbouring file that was not copied."""
        setup = self._setup
        name = named.path.relative_to(setup.files_folder)
        users = setup.project.users_root.joinpath(*name.parts[1:])
        if named.uses & {Use.RUNS, Use.READS} and str(name) not in setup.files and os.path.isfile(users):
            self._warn(
                f"it runs from a copy, which lacks {users}", "commit the hook, or add both to the project's `copy`"
            )

    def _check_in_project(self, named: NamedPath, *, is_written: bool) -> None:
        """Warn if a private workspace lacks a file that the guard reads, or has another version of its rules."""
        setup, project = self._setup, self._setup.project
        own, users = project.for_worker(named.path), project.for_user(named.path)
        is_rules = guard_data.looks_like_rules(users)
        if is_written:
            setup.guard_writes.setdefault(own, self._guard)
            is_made = any(Use.MAKES_FOLDER in each.uses for each in self.scan.named)
            if os.path.isdir(users.parent) and not os.path.isdir(own.parent) and not is_made:
                self._warn(f"it writes in {users.parent}, which a private workspace lacks", "have it make that folder")
        elif not (named.uses & {Use.RUNS, Use.READS} or is_rules) or not os.path.isfile(users):
            return
        elif not os.path.lexists(own):
            self._warn(f"a private workspace has no {users}", "add it to the project's `copy`")
        elif (is_rules or Use.RUNS in named.uses) and setup.read_project_file(own) != setup.read_project_file(users):
            self._warn(f"the private workspace has another version of {users}", "commit your changes")

    def _let_read(self, named: NamedPath) -> None:
        """Show a file that the guard reads if that is safe. Otherwise, have the spawn suggest `--read` for the file."""
        setup, path = self._setup, named.path
        target = path.resolve()
        is_code = command_paths.is_code(path)
        is_flag = Use.PROBES in named.uses and target.stat().st_size <= _MAX_FLAG_BYTES
        is_read = bool(named.uses & {Use.RUNS, Use.READS}) or is_flag or guard_data.looks_like_rules(path)
        is_read = is_read or (is_code and Use.COMPARES not in named.uses)
        if guard_home.has_own_version(setup, path):
            return
        if is_within(target, [*setup.granted_reads, *setup.untrusted_folders]):
            setup.show(path)  # The guard may know it by the name of a link.
        elif not is_read:
            # The guard may name this file only to protect it. Warn only if the file could be its settings.
            if Use.COMPARES not in named.uses and not self._is_private(path, is_code=is_code):
                setup.expect_shown(path, f"{self._guard} may not hold if it reads that file")
        elif named.editable_origin or self._is_private(path, is_code=is_code):
            setup.expect_shown(path, f"{self._guard} may not hold")
        else:
            (setup.show_program if is_code else setup.show)(path)
            setup.expect_shown(path, f"{self._guard} may not hold")

    def _is_private(self, path: Path, *, is_code: bool) -> bool:
        """Return whether a file must not be shown without a grant, because it may hold secrets or private data."""
        setup = self._setup
        names = link_chain(path, setup.untrusted_folders)
        if not names or any(is_within(name, setup.credentials) for name in names):
            return True
        if any(guard_data.has_private_name(name, setup.home) for name in names):
            return True
        is_large = not is_code and names[-1].stat().st_size > _MAX_DATA_BYTES
        return is_large or guard_data.holds_secret(read_small_file(path), is_code=is_code)

    def _let_write(self, named: NamedPath) -> None:
        """Redirect a path that the guard writes in the home to a private copy. Record other paths for a warning."""
        setup, path = self._setup, named.path
        is_in_home = setup.home in path.parents
        is_granted = is_within(Path(os.path.realpath(path)), setup.granted_folders)
        if is_granted or path == setup.home or (not is_in_home and is_within(path, _SCRATCH)):
            return
        # An empty file in place of a rule or a script would turn a guard off.
        is_log = guard_data.looks_like_log(path) and os.path.isfile(path)
        may_replace = not named.editable_origin or Use.WRITES not in named.uses or is_log or not os.path.exists(path)
        if not (named.is_from_home and is_in_home and may_replace):
            setup.guard_writes.setdefault(path, self._guard)
            return
        path = path if Use.WRITES in named.uses else path / ".agent-fleet"
        name = f"written-by-hooks/{path.relative_to(setup.home)}"
        setup.private_paths[path] = setup.files_folder / name
        setup.files[os.path.join(os.path.dirname(name), ".agent-fleet")] = ""
        if os.path.isfile(path):
            is_read = any(each.path == path and Use.READS in each.uses for each in self.scan.named)
            if is_read and not named.editable_origin and not self._is_private(path, is_code=False):
                setup.files[name] = read_small_file(path)
            elif path.suffix != ".json":  # A missing file is handled more often than an empty one.
                setup.files[name] = ""
        if not any(named.path in each.path.parents for each in self.scan.named if Use.WRITES in each.uses):
            setup.leave_behind(f"the right to write {named.path}, so a hook writes a private copy that is then deleted")

    def _warn(self, why: str, fix: str) -> None:
        self._setup.warn_once(f"{self._guard} may not hold, because {why}: {fix}")


def carry_script_needs(setup: WorkerSetup, script: Path, guard: str, *, origin: Path | None = None) -> list[Path]:
    """Provide the files and variables that a plugin or an extension uses. Return the paths that are shown for it.

    Such a script runs in the harness's own process. `origin` is the settings file that names the script, if a worker
    may have written that file.
    """
    needs = GuardNeeds(setup, guard)
    for file in _entry_points(script):
        needs.scan.add_script(os.path.realpath(file), origin or (file if _is_editable(setup, file) else None))
    needs.meet_in_process()
    return [named.path for named in needs.scan.named if named.path in setup.shown]


def _is_editable(setup: WorkerSetup, file: Path) -> bool:
    return os.path.exists(file) and setup.is_editable(file)


def _entry_points(path: Path) -> list[Path]:
    """Return the files at which a plugin may start: the path itself, or the likely main scripts if it is a folder."""
    if not os.path.isdir(path):
        return [path]
    found = [
        file
        for pattern in ("index.[jt]s", "extensions/*.[jt]s", "extensions/*/index.[jt]s")
        for file in path.glob(pattern)
    ]
    package = read_small_file(path / "package.json")
    found += [path / name for name in re.findall(r'"([\w./-]+\.m?[jt]s)"', package) if ".." not in name]
    return [file for file in found if file.is_relative_to(path)]
