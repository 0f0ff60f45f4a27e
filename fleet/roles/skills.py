"""Finds and copies the user's skills that a role names, from the folders of every harness."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.roles.dialects import SKILL_FOLDERS

_MAX_FILE_BYTES = 2**20
_GENERATED_FOLDERS = (".git", "node_modules", ".venv", "__pycache__")
_MOST_NAMED = 5


def matching(patterns: Iterable[str], config: Path, home: Path) -> dict[str, Path]:
    """Return the folder of each skill whose name matches a pattern, except agent-fleet's own skill for managers."""
    found: dict[str, Path] = {}
    for folder in (config / "skills", *(home / name for name in SKILL_FOLDERS)):
        for skill in sorted(path.parent for path in folder.glob("*/SKILL.md")):
            if any(fnmatch.fnmatchcase(skill.name, pattern) for pattern in patterns) and skill.name != "agent-fleet":
                found.setdefault(skill.name, skill)
    return found


def texts(skill: Path, warnings: list[str]) -> dict[str, str]:
    """Return the text of each of a skill's files by relative path, and add a warning for any that are left out.

    A worker gets copies, because its sandbox hides some of the folders that hold skills.
    """
    files = {}
    left_out = []
    for path in _entries(skill):
        name = str(path.relative_to(skill))
        if reason := _why_left_out(path, skill):
            left_out.append(f"{name} ({reason})")
        else:
            files[name] = path.read_bytes().decode(errors="surrogateescape")
    if left_out:
        more = f", and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
        warnings.append(f"the worker gets the skill {skill.name} without {', '.join(left_out[:_MOST_NAMED])}{more}")
    return files


def _entries(skill: Path) -> Iterator[Path]:
    """Yield each file and each link in a skill."""
    for parent, folders, names in os.walk(skill):
        folders[:] = sorted(name for name in folders if name not in _GENERATED_FOLDERS)
        yield from (Path(parent, name) for name in sorted(names))
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())


def _why_left_out(path: Path, skill: Path) -> str | None:
    if not Path(os.path.realpath(path)).is_relative_to(skill.resolve()):
        return "a link out of the skill"
    if not os.path.isfile(path):
        return "a link to a folder" if os.path.isdir(path) else "not a file"
    if path.stat().st_size > _MAX_FILE_BYTES:
        return "over 1 MB"
    return None
