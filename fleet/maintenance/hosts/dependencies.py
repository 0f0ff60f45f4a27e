"""Finds the Python packages that agent-fleet needs, as they are installed at home."""

from __future__ import annotations

import csv
import importlib.metadata
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fleet.drivers import extras
from fleet.errors import ErrorCode, FleetError
from fleet.paths import PACKAGE

# A host's gateway uses these extras. Traces are exported only at home.
_EXTRAS_FOR_HOSTS = ("bedrock", "vertex")
_REQUIREMENT = re.compile(r"\s*(?P<name>[\w.-]+)\s*(\[(?P<extras>[^]]*)\])?")
_EXTRA_MARKER = re.compile(r"""extra\s*==\s*["']([^"']+)["']""")


class Dependencies(NamedTuple):
    """Describes the packages that agent-fleet needs, without agent-fleet itself."""

    # The requirements of agent-fleet, as pip takes them.
    requirements: list[str]
    # Every package that those requirements lead to.
    installed: list[importlib.metadata.Distribution]

    @property
    def pins(self) -> list[str]:
        """Return the name and the exact version of each package, as pip takes them."""
        return sorted(f"{each.name}=={each.version}" for each in self.installed)

    def files(self) -> dict[str, str] | None:
        """Return the path of each file by its name in site-packages, or None if some package cannot be copied."""
        files = {}
        for package in self.installed:
            # A system's package manager removes the list of files, and an editable package's files are elsewhere.
            record = package.read_text("RECORD")
            if not record or re.search(r'"editable":\s*true', package.read_text("direct_url.json") or ""):
                return None
            site = str(package.locate_file(""))
            for name, *_ in filter(None, csv.reader(record.splitlines())):
                if not name.startswith(("../", "/")) and not name.endswith(".pyc"):
                    files[name] = os.path.join(site, name)
        return files


def find() -> Dependencies:
    """Return the packages that this installation's requirements lead to."""
    requirements = _own_requirements([extra for extra in _EXTRAS_FOR_HOSTS if extras.is_installed(extra)])
    installed = {}
    seen = set()
    waiting = list(requirements)
    while waiting:
        parts = _REQUIREMENT.match(waiting.pop())
        if parts is None or parts[0].lower() in seen:
            continue
        seen.add(parts[0].lower())
        try:
            package = importlib.metadata.distribution(parts["name"])
        except importlib.metadata.PackageNotFoundError:
            continue  # The requirement is for another platform or another Python.
        installed[package.name] = package
        waiting += _applicable(package.requires or [], (parts["extras"] or "").replace(" ", "").split(","))
    return Dependencies(requirements, list(installed.values()))


def _own_requirements(wanted_extras: Collection[str]) -> list[str]:
    # A checkout's own file is newer than the metadata that was written when the checkout was installed.
    project_file = PACKAGE.parent / "pyproject.toml"
    project = tomllib.loads(project_file.read_text("utf-8")).get("project", {}) if project_file.exists() else {}
    if project.get("name") == "agent-fleet":
        optional = [each for extra in wanted_extras for each in project["optional-dependencies"][extra]]
        return [*project["dependencies"], *optional]
    try:
        return list(_applicable(importlib.metadata.requires("agent-fleet") or [], wanted_extras))
    except importlib.metadata.PackageNotFoundError:
        problem = f"cannot tell which packages the agent-fleet in {PACKAGE} needs"
        raise FleetError(ErrorCode.UNKNOWN_INSTALLATION, problem, "install it with uv, pipx or pip") from None


def _applicable(requirements: list[str], wanted_extras: Collection[str]) -> Iterator[str]:
    """Yield the requirements that belong to no extra, or to a wanted one."""
    for requirement in requirements:
        named_extras = _EXTRA_MARKER.findall(requirement)
        if not named_extras:
            yield requirement
        elif any(extra in wanted_extras for extra in named_extras):
            yield requirement.partition(";")[0]
