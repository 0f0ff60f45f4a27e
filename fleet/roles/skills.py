"""The user's skills that a role names, from the folders of whichever harness."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

_FOLDERS = (
    *(".agents/skills", ".claude/skills", ".codex/skills", ".pi/agent/skills", ".config/opencode/skills"),
    *(".config/opencode/skill", ".hermes/skills", ".aws/cli-agent-orchestrator/skills"),
)
_MAX_FILE_BYTES = 2**20


def matching(patterns: Iterable[str], config: Path, home: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in (config / "skills", *(home / name for name in _FOLDERS)):
        for skill in sorted(path.parent for path in folder.glob("*/SKILL.md")):
            if any(fnmatch.fnmatchcase(skill.name, pattern) for pattern in patterns) and skill.name != "agent-fleet":
                found.setdefault(skill.name, skill)
    return found


def texts(skill: Path) -> Iterator[tuple[str, str]]:
    """Each of its files, to be copied: a sandbox hides some of those folders whole."""
    for parent, folders, names in os.walk(skill):
        folders[:] = [name for name in folders if name not in (".git", "node_modules", ".venv", "__pycache__")]
        for path in (Path(parent, name) for name in names):
            if (
                path.is_file()
                and path.resolve().is_relative_to(skill.resolve())
                and path.stat().st_size <= _MAX_FILE_BYTES
            ):
                yield str(path.relative_to(skill)), path.read_bytes().decode(errors="surrogateescape")
