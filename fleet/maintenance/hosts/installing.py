"""Copies the agent-fleet that runs at home to a host, with its dependencies."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.errors import ErrorCode, FleetError
from fleet.hosts.build import build_id, package_files
from fleet.hosts.layout import HostLayout
from fleet.maintenance.hosts import dependencies
from fleet.maintenance.hosts.session import HostSession

# These are compiled, and so may need libraries that a host lacks even though it has the same platform as the home.
_COMPILED_MODULES = (
    "_cffi_backend",
    "cryptography.hazmat.bindings._rust",
    "dbus_fast",
    "psutil",
    "pydantic_core",
    "rpds",
    "yaml",
)
_SLOW_STEP_SECONDS = 3600


class Python(BaseModel):
    """Describes the Python that agent-fleet runs with on a host."""

    path: str
    version: tuple[int, int, int]
    # The ending of compiled modules' names, which says the version, the processor and the C library.
    abi: str

    @property
    def matches_home(self) -> bool:
        """Return whether this Python can load the compiled packages of the home's Python."""
        return self.abi == _home_abi()


def choose_python(session: HostSession) -> Python:
    """Return the Python of a host that is most like the home's."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return session.ask(Python, "choose_python", home_abi=_home_abi(), home_name=name)


class Installer:
    """Installs this build on one host. Each build has a folder of its own, so running code is never replaced."""

    def __init__(self, session: HostSession, layout: HostLayout, python: Python, inform: Callable[[str], None]) -> None:
        self._session = session
        self._layout = layout
        self._python = python
        self._inform = inform
        self._dependencies = dependencies.find()
        # This identifies the dependencies, so that a later build with the same ones can share their files.
        described = repr([self._dependencies.pins, python.path, python.abi])
        self._libraries = hashlib.sha256(described.encode()).hexdigest()[:8]
        self.folder = layout.installations / f"{build_id()}-{self._libraries}"

    def is_installed(self) -> bool:
        """Return whether the host has an intact copy of this build. If it has, the session runs that copy."""
        return self._session.ask(bool, "select", folder=str(self.folder))

    def install(self, folder: Path) -> None:
        """Install this build in a folder of the host, and have the session run that copy."""
        session = self._session
        session.ask(bool, "select", folder=str(folder))
        session.do("install", step="begin", base_python=self._python.path)
        self._send("code", {f"fleet/{name}": path for name, path in package_files().items()})
        earlier = str(self._layout.installations)
        if session.ask(bool, "install", step="borrow_libraries", installations=earlier, libraries=self._libraries):
            self._finish()
        elif not self._copy_libraries():
            self._inform("installing its dependencies with the host's pip, at the versions that the home has")
            session.ask(
                type(None),
                "install",
                seconds=_SLOW_STEP_SECONDS,
                step="download_libraries",
                base_python=self._python.path,
                requirements=self._dependencies.requirements,
                pins=self._dependencies.pins,
            )
            self._finish()

    def _copy_libraries(self) -> bool:
        """Copy the home's own dependencies if they suit the host, and return whether they work there."""
        files = self._dependencies.files() if self._python.matches_home else None
        if files is None:
            return False
        self._send("libraries", files)
        try:
            self._finish()
        except FleetError as error:
            if error.code != ErrorCode.HOST_SETUP:
                raise
            self._inform(f"the home's own packages do not work there: {error.message.splitlines()[-1]}")
            return False
        return True

    def _finish(self) -> None:
        modules = [name for name in _COMPILED_MODULES if importlib.util.find_spec(name.partition(".")[0])]
        self._session.do("install", step="finish", libraries=self._libraries, modules=["fleet", *modules])

    def _send(self, part: str, files: Mapping[str, str]) -> None:
        """Send files to the host, with the bytecode that the home has, so that the host need not compile them."""
        listing, contents = [], []
        for name, path in _with_bytecode(files) if self._python.matches_home else files.items():
            with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                found = os.fstat(file.fileno())
                contents.append(file.read())
                listing.append([name, len(contents[-1]), int(found.st_mtime), found.st_mode & 0o100 | 0o600])
        self._session.ask(
            type(None),
            "install",
            contents=contents,
            seconds=_SLOW_STEP_SECONDS,
            step="receive",
            part=part,
            files=listing,
        )


def _with_bytecode(files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, path in files.items():
        yield name, path
        if name.endswith(".py"):
            folder, _, module = name.rpartition("/")
            cached = importlib.util.cache_from_source(path)
            yield os.path.join(folder, "__pycache__", f"{module[:-3]}.{sys.implementation.cache_tag}.pyc"), cached


def _home_abi() -> str:
    return str(sysconfig.get_config_var("EXT_SUFFIX"))
