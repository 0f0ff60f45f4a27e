"""Installs one build of agent-fleet on a host, in a virtual environment of its own."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, Any

from fleet.hosts.bootstrap.problem import Problem

# This file is written last, so a folder without it is an installation that was interrupted.
_RECORD = "installed.json"
# An earlier runner may still start workers for a while after an installation is complete.
_SWITCH_SECONDS = 900
_PIP_HINT = "give the host pip and a way to a package index, or the same Python and platform as the home"


class Installation:
    """Makes and checks one virtual environment, with our package in `code` and its dependencies in site-packages."""

    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        self.folder = folder
        self.python = os.path.join(folder, "bin/python")
        self._env = env

    def intact_record(self) -> dict[str, Any] | None:
        """Return what was recorded when the installation was finished, or None if any file is missing or cut short."""
        try:
            with open(os.path.join(self.folder, _RECORD)) as file:
                record = dict(json.load(file))
            sizes = record["sizes"].items()
            return record if all(os.path.getsize(f"{self.folder}/{name}") == size for name, size in sizes) else None
        except (OSError, ValueError, KeyError):
            return None

    def begin(self, base_python: str) -> None:
        """Make an empty virtual environment, in place of whatever an interrupted installation left."""
        shutil.rmtree(self.folder, ignore_errors=True)
        os.makedirs(os.path.dirname(self.folder), mode=0o700, exist_ok=True)
        self._run([base_python, "-I", "-m", "venv", "--without-pip", self.folder], "make a virtual environment")

    def receive(self, part: str, files: Sequence[Sequence[Any]], stream: IO[bytes]) -> None:
        """Write the files of the `code` or the `libraries`, whose contents follow each other in a stream."""
        root = os.path.join(self.folder, "code") if part == "code" else self._site_packages()
        folders = set()
        for name, size, modified, mode in files:
            path = os.path.join(root, name)
            if os.path.dirname(path) not in folders:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                folders.add(os.path.dirname(path))
            content = stream.read(size)
            if len(content) != size:
                raise EOFError
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                file.write(content)
            # Python uses a module's bytecode only if the source still has the time at which it was compiled.
            os.utime(path, (modified, modified))

    def borrow_libraries(self, installations: str, libraries: str) -> bool:
        """Link the dependencies of an earlier installation that has the same ones. Return whether there was one."""
        for folder in glob.glob(glob.escape(installations) + "/*"):
            other = Installation(folder, self._env)
            if (other.intact_record() or {}).get("libraries") == libraries:
                with contextlib.suppress(OSError):  # Some file systems have no hard links.
                    source, target = other._site_packages(), self._site_packages()
                    shutil.copytree(source, target, copy_function=os.link, dirs_exist_ok=True)
                    return True
                self._empty_site_packages()
        return False

    def download_libraries(self, base_python: str, requirements: Sequence[str], pins: Sequence[str]) -> None:
        """Install the dependencies with the host's own pip or uv, and so from the index that its user has chosen."""
        self._empty_site_packages()
        constraints = os.path.join(self.folder, "constraints.txt")
        with open(constraints, "w") as file:
            file.write("\n".join(pins))
        arguments = ["--target", self._site_packages(), "--constraint", constraints, *requirements]
        self._run([*self._install_command(base_python), *arguments], "install agent-fleet's dependencies", _PIP_HINT)

    def finish(self, libraries: str, modules: Sequence[str]) -> None:
        """Check that these modules can be imported, and record the installation as complete."""
        link = os.path.join(self._site_packages(), "agent_fleet.pth")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(link)  # The file may be shared with an earlier installation.
        with open(link, "w") as file:
            file.write("../../../code\n")
        self._run([self.python, "-I", "-c", f"import {', '.join(modules)}"], "load agent-fleet's dependencies")
        sizes = {}
        for folder, subfolders, names in os.walk(self.folder):
            # Python rewrites bytecode, and `bin` holds links to a Python that the system may update.
            subfolders[:] = [name for name in subfolders if name not in ("__pycache__", "bin")]
            for path in (f"{folder}/{name}" for name in names):
                sizes[path[len(self.folder) + 1 :]] = os.path.getsize(path)
        with open(os.path.join(self.folder, _RECORD), "w") as file:
            json.dump({"libraries": libraries, "sizes": sizes}, file)

    def _install_command(self, base_python: str) -> list[str]:
        options = ["--disable-pip-version-check", "--no-cache-dir", "--no-input", "--no-user"]
        with contextlib.suppress(Problem):
            self._run([base_python, "-c", "import pip"], "find pip")
            return [base_python, "-m", "pip", "install", *options]
        if uv := shutil.which("uv", path=self._env["PATH"]):
            return [uv, "pip", "install", "--no-cache", "--python", self.python]
        hint = "install pip or uv there; on Debian and Ubuntu: sudo apt-get install python3-pip"
        self._run([self.python, "-I", "-m", "ensurepip"], "find pip, which the host's Python or platform needs", hint)
        return [self.python, "-m", "pip", "install", *options]

    def _site_packages(self) -> str:
        return glob.glob(glob.escape(self.folder) + "/lib/*/site-packages")[0]

    def _empty_site_packages(self) -> None:
        folder = self._site_packages()
        shutil.rmtree(folder)
        os.mkdir(folder)

    def _run(self, command: Sequence[str], purpose: str, hint: str = "") -> None:
        env = {name: value for name, value in self._env.items() if name not in ("PYTHONHOME", "PYTHONPATH")}
        env["PIP_REQUIRE_VIRTUALENV"] = "false"
        finished = subprocess.run(command, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        if finished.returncode != 0:
            output = (finished.stderr or finished.stdout).decode(errors="replace").strip()
            raise Problem(f"cannot {purpose}:\n" + "\n".join(output.splitlines()[-6:]), hint)


def delete_unused(installations: str, current: str, unit_prefix: str, unit_folders: Sequence[str]) -> None:
    """Delete each earlier installation that no process and no unit file names. A gateway may still need an old one.

    Nothing is deleted while a worker from before the current installation runs, since its plan may name any file.
    """
    units = [path for folder in unit_folders for path in glob.glob(f"{glob.escape(folder)}/{unit_prefix}*.service")]
    installed_at = os.path.getmtime(os.path.join(current, _RECORD))
    texts = []
    for path in (*units, *glob.glob("/proc/[0-9]*/cmdline")):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            if "-worker-" in os.path.basename(path) and os.path.getmtime(path) < installed_at + _SWITCH_SECONDS:
                return
            texts.append(file.read())
    for name in os.listdir(installations):
        if name != os.path.basename(current) and not any(f"/{name}/" in text for text in texts):
            shutil.rmtree(os.path.join(installations, name), ignore_errors=True)
