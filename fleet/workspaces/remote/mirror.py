"""Keeps a host's copy of the git objects of one of the user's repositories. This runs on the host.

A mirror has no refs, and nothing in it is ever pruned, because its workspaces may borrow any object. It is deleted as
a whole once no workspace uses it. Empty files, called receipts, record what it has been sent.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import Field

from fleet.paths import delete_tree
from fleet.workspaces.git import Git

# `files-COMMIT` stands for all the files of a commit, and `history-DIGEST-COMMIT` for a commit with its ancestors.
# The digest identifies where the user's history was cut off at the time, since a shallow clone can be deepened.
Receipt = Annotated[str, Field(pattern="^(files|history-[0-9a-f]{12})-([0-9a-f]{40}|[0-9a-f]{64})$")]
MOST_RECEIPTS = 200
_RECEIPTS = "agent-fleet-receipts"
# Each transfer adds a pack, and git opens every pack's index for each command.
_MOST_PACKS = 30


def folder_of_submodule(mirror: Path, git_folder: str) -> Path:
    """Return the folder of a submodule's mirror inside its repository's mirror. `git_folder` is a path at home."""
    return mirror / "modules" / f"{hashlib.sha256(os.fsencode(git_folder)).hexdigest()[:16]}.git"


class Mirror:
    """Reads and extends one bare repository. Each method blocks, and the caller lets only one run at a time."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._git = Git(folder, {**env, "GIT_CONFIG_GLOBAL": os.devnull})
        self._git.env["GIT_DIR"] = str(folder)

    def make(self, object_format: str) -> None:
        """Make the repository unless it is there, and note that it has just been used."""
        made = self._folder / f"agent-fleet-{object_format}"
        if not made.exists():
            # An earlier attempt was cut short, or the user's repository was replaced by one with another hash function.
            delete_tree(self._folder)
            (self._folder / _RECEIPTS).mkdir(mode=0o700, parents=True)
            self._git.check_version()
            self._git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
            made.touch()
        self._folder.touch()

    @staticmethod
    def delete(folder: Path) -> None:
        """Delete a mirror. It is first marked as unfinished, so that one which is only half deleted is made anew."""
        for made in [*folder.glob("agent-fleet-sha*"), *folder.glob("modules/*/agent-fleet-sha*")]:
            made.unlink()
        delete_tree(folder)

    def receipts(self) -> list[str]:
        """Return the newest receipts, and delete the others."""
        files = sorted((self._folder / _RECEIPTS).iterdir(), key=lambda file: file.stat().st_mtime_ns, reverse=True)
        for file in files[MOST_RECEIPTS:]:
            file.unlink()
        return [file.name for file in files[:MOST_RECEIPTS]]

    def lacks(self, names: list[str]) -> list[str]:
        """Return those of the named objects that the repository does not have."""
        if not names:
            return []
        answers = self._git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in names)).splitlines()
        return [line.split()[0] for line in answers if line.endswith(" missing")]

    def add(self, pack: BinaryIO, receipts: list[str]) -> None:
        """Store a pack, and then the receipts for what it has brought. Git syncs the pack to the disk first."""
        self._git("index-pack", "--stdin", stdin=pack)
        for receipt in receipts:
            (self._folder / _RECEIPTS / receipt).touch()
        if len(list(self._folder.glob("objects/pack/*.pack"))) > _MOST_PACKS:
            # This form keeps every object, reachable or not. If it fails, the mirror is only slower.
            self._git.attempt("repack", "--quiet", "-d", "-n", "--geometric=2", "--no-write-bitmap-index")
