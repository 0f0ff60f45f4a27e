"""Finds the agent files that a repository keeps for other tools. A worker may have written any of them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.roles.dialects import REPOSITORY_FOLDERS
from fleet.roles.files import files_in, is_role_file

# A link can make a folder of agent files as large as the whole repository.
_MOST_FILES = 2000


class AgentFile(NamedTuple):
    """Describes one agent file of a repository."""

    path: Path
    # This is the reason why the file must not be read, or None if it may be.
    objection: str | None


class AgentFolders:
    """Lists the other tools' agent folders, such as `.claude/agents`, from a working folder up to the checkout's top.

    `main_checkout` is given for a linked worktree, which lacks the files that git ignores.
    """

    def __init__(self, root: Path, folder: Path, *, home: Path | None, main_checkout: Path | None) -> None:
        below_root = folder.relative_to(root) if folder.is_relative_to(root) else Path()
        self._levels = [below_root, *below_root.parents]
        # In the home, these folders are the user's own.
        self._roots = [each for each in dict.fromkeys([root, main_checkout]) if each and each != home]

    def files(self) -> Iterator[AgentFile]:
        """Yield the agent files.

        If a worktree and the main checkout both have a file, only the worktree's is yielded.
        """
        seen = set()
        for root, folder in self._folders():
            for path in itertools.islice(files_in(folder), _MOST_FILES) if _lies_in(folder, root) else ():
                if path.relative_to(root) not in seen:
                    seen.add(path.relative_to(root))
                    yield AgentFile(path, _objection(path, root))

    def not_read(self) -> list[Path]:
        """Return the folders that are links out of the repository."""
        return [folder for root, folder in self._folders() if not _lies_in(folder, root)]

    def _folders(self) -> Iterator[tuple[Path, Path]]:
        for root, level, name in itertools.product(self._roots, self._levels, REPOSITORY_FOLDERS):
            if os.path.isdir(root / level / name):
                yield root, root / level / name


def _lies_in(path: Path, root: Path) -> bool:
    return _target(path).is_relative_to(_target(root))


def _target(path: Path) -> Path:
    """Resolve a path. `Path.resolve` raises an error for a loop of links, before Python 3.13."""
    return Path(os.path.realpath(path))


def _objection(path: Path, root: Path) -> str | None:
    """Return why an agent file must not be read, or None. A link could turn a file such as `.env` into a prompt."""
    if not _lies_in(path, root):
        return "it is a link out of the repository"
    return None if is_role_file(_target(path)) else "it is a link to a file that is not an agent file"
