"""Makes a worker in a private workspace run and import the workspace's code, and not that of the user's checkout.

The user's PATH and Python environments often point into the checkout, so they have to be redirected.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.model.launch import Checkout, Launch
from fleet.paths import read_small_file
from fleet.sandbox import python_environments, toolchains

_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# Where the interpreter's path is long or has a space, installers write the second form.
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*python|#!/bin/sh\n'''exec'")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")


class Redirection:
    """Holds the variables and files that redirect one run from the user's checkout to its workspace.

    A Python environment that has the checkout installed as editable gets a stand-in, which is made in `folder`. The
    stand-in uses the environment's packages, but imports the project from the workspace. PYTHONPATH would be simpler,
    but would also change what every other Python program imports.
    """

    def __init__(self, checkout: Checkout | None, env: Mapping[str, str], folder: Path) -> None:
        self.env = dict(env)
        self.files: dict[str, str] = {}
        # These are in the form that a shim's plan has: a folder, a name in that folder, and a target.
        self.links: list[list[str]] = []
        if checkout is None:
            return
        self._source = Path(checkout.source)
        self._root = Path(checkout.root)
        self._folder = folder
        self._replaced: list[Path] = []

        path = ":".join(dict.fromkeys(new for entry in env["PATH"].split(":") for new in self._path_entries(entry)))
        self.env |= {name: path for name in ("PATH", "AGENT_FLEET_PATH") if name in env}
        # Installers write to the environment that VIRTUAL_ENV names, and must not change the user's.
        active = Path(os.path.realpath(env.get("VIRTUAL_ENV") or "/"))
        if active.is_relative_to(self._source) or active in self._replaced:
            del self.env["VIRTUAL_ENV"]
        for name in toolchains.path_variables():
            if name in self.env and name.endswith(("PATH", "LIB")):
                self.env[name] = ":".join(self._in_workspace(entry) or entry for entry in env[name].split(":"))

    def _path_entries(self, entry: str) -> Iterator[str]:
        """Yield the workspace's counterparts of one entry of the PATH, if it has any, and then the entry itself."""
        if own := self._in_workspace(entry):
            yield own  # It may not exist until the project's setup has run.
        prefix = Path(os.path.realpath(entry)).parent
        is_environment = entry.startswith("/") and any(os.path.exists(prefix / s) for s in _SIGNS_OF_AN_ENVIRONMENT)
        # A worker may have made a link out of the checkout, to get a copy of the files at its target.
        leaves_source = Path(entry).is_relative_to(self._source) and not prefix.is_relative_to(self._source)
        if is_environment and not leaves_source and not Path(entry).is_relative_to(self._root):
            for packages in python_environments.site_packages(prefix):
                if prefix not in self._replaced and _imports_from(packages, self._source):
                    yield str(self._make_stand_in(prefix, packages) / "bin")
        yield entry

    def _in_workspace(self, entry: str) -> str | None:
        """Return the workspace's counterpart of a path in the user's checkout, or None for any other path."""
        for path in (Path(entry), Path(os.path.realpath(entry))) if entry.startswith("/") else ():
            if path.is_relative_to(self._source):
                return None if path.is_relative_to(self._root) else str(self._root / path.relative_to(self._source))
        return None

    def _make_stand_in(self, prefix: Path, packages: Path) -> Path:
        stand_in = self._folder / f"python-{len(self._replaced)}"
        self._replaced.append(prefix)
        settings = "" if (prefix / "pyvenv.cfg").is_symlink() else read_small_file(prefix / "pyvenv.cfg")
        self.files[f"{stand_in}/pyvenv.cfg"] = (
            settings or f"home = {prefix}/bin\ninclude-system-site-packages = false\n"
        )

        # Python ignores .pth files in a folder that another .pth file added, so the stand-in has a copy of each.
        own_packages = stand_in / "lib" / packages.parent.name / packages.name
        self.files[f"{own_packages}/0-packages.pth"] = f"{packages}\n"
        for name, text in python_environments.path_files(packages).items():
            if name.endswith(".pth"):
                text = "".join(f"{_absolute(line, packages)}\n" for line in text.splitlines())
            self.files[f"{own_packages}/{name}"] = self._redirected(text, prefix)

        for program in (prefix / "bin").glob("*"):
            if _PYTHON.fullmatch(program.name):
                self.links.append([str(stand_in), f"bin/{program.name}", str(program)])
            elif _is_python_script(program):
                command = shlex.join([f"{stand_in}/bin/python", str(program)])
                self.files[f"{stand_in}/bin/{program.name}"] = f'#!/bin/sh\nexec {command} "$@"\n'
        return stand_in

    def _redirected(self, text: str, prefix: Path) -> str:
        """Return a text with paths in the user's checkout moved to the workspace, except those under `prefix`."""
        end = r"""(?=[/"'\s]|$)"""
        unless_in_environment = f"(?!{re.escape(str(prefix))}{end})" if prefix.is_relative_to(self._source) else ""
        pattern = rf"(?<![\w./-]){unless_in_environment}{re.escape(str(self._source))}{end}"
        return re.sub(pattern, lambda _: str(self._root), text)


def _imports_from(packages: Path, folder: Path) -> bool:
    """Return whether a site-packages folder has something in this folder installed as editable."""
    return any(path.is_relative_to(folder) for path in python_environments.editable_paths([packages]))


def warnings(launch: Launch, home: Path, caller_env: Mapping[str, str]) -> Iterator[str]:
    """Warn if a shared Python has the user's checkout installed as editable, which cannot be redirected."""
    if launch.checkout is None:
        return
    source, root = Path(launch.checkout.source), Path(launch.checkout.root)
    for packages in toolchains.Toolchains(home, caller_env).shared_site_packages():
        if _imports_from(packages, source) and not (root / ".venv").exists():
            yield (
                f"{packages} has your checkout installed as editable, so that Python does not import the workspace's "
                "code; make a virtual environment in the project's `setup`"
            )


def left_behind(launch: Launch, home: Path) -> dict[str, str]:
    """Return the version managers' files that apply in the user's checkout and not in a workspace, each with a fix."""
    if launch.checkout is None:
        return {}
    source, root = Path(launch.checkout.source), Path(launch.checkout.root)
    fixes = {}
    in_source = source / Path(launch.cwd).relative_to(root)
    for file in toolchains.version_files(each for each in (in_source, *in_source.parents) if each not in root.parents):
        if file.parent == home:
            continue  # Version managers read this one wherever they run.
        if not file.is_relative_to(source):
            fixes[f"the settings in {file}, in a private workspace"] = "commit such a file to the project"
        elif not os.path.lexists(root / file.relative_to(source)):
            name = file.relative_to(source)
            # A local file is personal by design, and often has keys in it.
            fix = "add it to the project's `copy`" + ("" if ".local." in file.name else ", or commit it")
            fixes[f"the settings in {name}, in a private workspace"] = fix
    return fixes


def _absolute(line: str, packages: Path) -> str:
    """Return a line of a .pth file as it must be written in another folder."""
    is_path = line.strip() and not line.startswith(("#", "import ", "import\t"))
    return os.path.normpath(packages / line.rstrip()) if is_path else line


def _is_python_script(program: Path) -> bool:
    try:
        # A worker may have left a link or a FIFO here.
        with open(
            program, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
        ) as file:
            return _PYTHON_SCRIPT.match(file.read(512) or b"") is not None
    except OSError:
        return False
