"""Drafts a project's settings file, with the setup and test commands of the toolchains that the project uses."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

from fleet.config.yaml_reader import Dumper
from fleet.projects.recipes import FINDERS, Finder, Recipe

# Manifests are looked for this many folders deep, which is enough for `services/api/go.mod`.
MAX_DEPTH = 2
# A manifest in one of these folders belongs to an example or a fixture, and not to the project itself.
_NOT_PARTS = frozenset(
    "bench benchmarks demo doc docs e2e example examples fixtures node_modules samples templates test testdata tests "  # noqa: SIM905
    "third_party vendor".split()
)
_HEADING = "# The settings of agent-fleet for this project. Try them with `agent_fleet doctor --project`.\n"
_OUTLINE = """\
# setup: [make dependencies]  # These run once in each private workspace, in its sandbox.
# integration:
#   checks: [make test]       # Work lands only if these pass, in a new workspace.
"""
_TOP = PurePosixPath()


class Part(NamedTuple):
    """Holds the recipe for one folder of a project, and that folder's path relative to the project's root."""

    folder: PurePosixPath
    recipe: Recipe

    @property
    def found_by(self) -> str:
        """Return the path of the file by which the toolchain was recognised."""
        return str(self.folder / self.recipe.found_by)

    def from_top(self, commands: list[str]) -> list[str]:
        """Return the commands wrapped in a `cd` to this part's folder, so that they run from the project's root."""
        if self.folder == _TOP:
            return commands
        folder = f"./{self.folder}" if str(self.folder).startswith("-") else str(self.folder)
        return [f"(cd {shlex.quote(folder)} && {command})" for command in commands]


def find_parts(root: Path, files: Iterable[str]) -> list[Part]:
    """Return a recipe for each toolchain of a project, given the paths of its files from the top."""
    names_in: dict[PurePosixPath, set[str]] = defaultdict(set)
    for path in map(PurePosixPath, files):
        folders = path.parent.parts
        if len(folders) <= MAX_DEPTH and not any(name in _NOT_PARTS or name.startswith(".") for name in folders):
            names_in[path.parent].add(path.name)
    names_in.setdefault(_TOP, set())
    parts = []
    folders_of: dict[Finder, list[PurePosixPath]] = defaultdict(list)
    for folder in sorted(names_in):
        for find in FINDERS:
            recipe = find(root / folder, names_in[folder])
            is_a_member = any(map(folder.is_relative_to, folders_of[find]))
            if recipe and (recipe.stands_alone or not is_a_member):
                parts.append(Part(folder, recipe))
                folders_of[find].append(folder)
    return parts


def text_of(parts: list[Part], ignored_settings: list[str]) -> str:
    """Return the text of the settings file. `ignored_settings` lists files such as `.env` that a clone would lack."""
    setup = [command for part in parts for command in part.from_top(part.recipe.setup)]
    checks = [command for part in parts for command in part.from_top(part.recipe.checks)]
    sections = [_HEADING] if parts else [_HEADING, _OUTLINE]
    if setup:
        sections.append(_section("These run once in each private workspace, in its sandbox.", {"setup": setup}))
    if ignored_settings:
        advice = "Git ignores these files, so a workspace lacks them. To let workers have them, remove the next #."
        sections.append(f"# {advice}\n# copy: [{', '.join(ignored_settings)}]\n")
    if checks:
        comment = "Work lands only if these pass, in a new workspace."
        sections.append(_section(comment, {"integration": {"checks": checks}}))
    return "\n".join(sections)


def _section(comment: str, settings: object) -> str:
    return f"# {comment}\n" + yaml.dump(settings, Dumper=Dumper, allow_unicode=True, width=2**20)
