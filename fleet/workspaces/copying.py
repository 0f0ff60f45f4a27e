"""Copies the files that a project's `copy` names into a new workspace, and names whatever it leaves out.

Workers may have made links in the user's checkout and in the commit, so no link is followed on either side.
"""

from __future__ import annotations

import filecmp
import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import harness_folders
from fleet.paths import FleetPaths
from fleet.shim.snapshot.ignored import digest_of_link
from fleet.workspaces.git import Git

_VIRTUAL_ENVIRONMENT = "pyvenv.cfg"
# A folder that holds one of these names has its own absolute path written into its files.
_TIED_TO_ITS_PATH = {
    _VIRTUAL_ENVIRONMENT: "a Python virtual environment",
    "conda-meta": "a conda environment",
    "CMakeCache.txt": "a CMake build folder",
    "meson-private": "a Meson build folder",
}
_INTERPRETER = re.compile(r"(python|pypy|graalpy)[\d.t]*")
_BLOCK_BYTES = 2**20

# Each of these says what happened to some paths, after `copy: PATTERN`.
_LINK_LEADS_OUT = (
    "leaves out {count} symbolic link(s), such as {example}, which leads out of the repository; "
    "have `setup` make the link, and show its target with --read"
)
_LINK_LACKS_TARGET = "keeps {count} link(s) whose target the workspace lacks, such as {example}; add that to `copy`"
_BEHIND_LINK = "leaves out {count} path(s) behind a symbolic link, such as {example}; name the real path instead"
_IS_TRACKED = "leaves out {count} file(s) of which the commit has another version, such as {example}"
_IS_METADATA = "leaves out the git metadata of {count} nested repository(s), such as {example}"
_IS_HIDDEN = "leaves out {count} path(s) of a harness's own folder or of the fleet's, such as {example}"
_IS_SPECIAL = "leaves out {count} socket(s), pipe(s) or device(s), such as {example}"


class Copies(NamedTuple):
    """Says what a new workspace is to get from the user's checkout."""

    patterns: list[str]
    # These folders hold logins. One may really lie in the checkout, as it does in a repository of dotfiles.
    never: list[Path]

    @classmethod
    def of(cls, patterns: list[str], paths: FleetPaths, env: Mapping[str, str]) -> Copies:
        """Return the copies for a project's `copy`. This reads files, so the daemon calls it in a thread."""
        folders = [paths.state, paths.config, *harness_folders(env, paths)] if patterns else []
        return cls(patterns, never=[Path(os.path.realpath(folder)) for folder in folders])


class Copier:
    """Copies files from the user's checkout into a clone that no worker has had yet."""

    def __init__(self, source: Path, clone: Git, *, never: Iterable[Path]) -> None:
        self._source = source
        self._never = [folder.relative_to(source) for folder in never if source in folder.parents]
        self._clone = clone
        # The SHA-256 of each file and link that was copied, by its path.
        self.digests: dict[str, str] = {}
        self._new_folders: list[str] = []
        # Each link that was made, with its pattern and the path in the repository that it leads to.
        self._links: list[tuple[str, Path, Path]] = []
        self._notes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: list[str] = []

    def copy(self, patterns: Iterable[str]) -> list[str]:
        """Copy all that the patterns match, keep it out of git, and return the warnings."""
        for pattern in patterns:
            try:
                self._copy_matches(pattern)
            except OSError as error:
                message = f"cannot apply `copy: {pattern}` to the workspace: {error}"
                raise FleetError(ErrorCode.BAD_WORKSPACE, message, "fix that, or change the project's `copy`") from None
        for pattern, name, target in self._links:
            if os.path.exists(self._source / target) and not os.path.exists(self._clone.folder / name):
                self._notes[pattern, _LINK_LACKS_TARGET].append(f"{name} -> {target}")
        self._exclude()
        for (pattern, text), paths in self._notes.items():
            self._warnings.append(f"`copy: {pattern}` {text.format(count=len(set(paths)), example=min(paths))}")
        return [os.fsencode(warning).decode(errors="replace") for warning in dict.fromkeys(self._warnings)]

    def _copy_matches(self, pattern: str) -> None:
        names = [path.relative_to(self._source) for path in self._matches(pattern)]
        names = [name for name in names if name.parts[:1] != (".git",)]
        if not names:
            self._warnings.append(f"nothing to copy into the workspace matches {pattern}")
        for name in names:
            if ".git" in name.parent.parts:
                self._notes[pattern, _IS_METADATA].append(str(name).partition("/.git/")[0])
            elif _has_link(self._source / name.parent) or _has_link(self._clone.folder / name.parent):
                self._notes[pattern, _BEHIND_LINK].append(str(name))
            elif all(self._make_folder(pattern, folder) for folder in reversed(name.parents)):
                self._copy_tree(pattern, name)

    def _matches(self, pattern: str) -> list[Path]:
        # Pathlib does not match a name that is a link to nothing.
        if os.path.lexists(self._source / pattern):
            return [self._source / pattern]
        return sorted(self._source.glob(pattern))

    def _copy_tree(self, pattern: str, top: Path) -> None:
        pending = [top]
        while pending:
            name = pending.pop()
            mode = os.lstat(self._source / name).st_mode
            is_present = os.path.lexists(self._clone.folder / name)
            if name.name == ".git":
                if not is_present:
                    self._notes[pattern, _IS_METADATA].append(str(name.parent))
            elif any(map(name.is_relative_to, self._never)):
                self._notes[pattern, _IS_HIDDEN].append(str(name))
            elif stat.S_ISDIR(mode):
                if self._make_folder(pattern, name):
                    children = os.listdir(self._source / name)
                    self._warn_if_tied(pattern, name, children)
                    pending += (name / child for child in children)
            elif is_present:
                if str(name) not in self.digests and not _are_alike(self._source / name, self._clone.folder / name):
                    self._notes[pattern, _IS_TRACKED].append(str(name))
            elif stat.S_ISLNK(mode):
                self._copy_link(pattern, name)
            elif stat.S_ISREG(mode):
                self.digests[str(name)] = _copy_file(self._source / name, self._clone.folder / name)
            else:
                self._notes[pattern, _IS_SPECIAL].append(str(name))

    def _make_folder(self, pattern: str, name: Path) -> bool:
        """Make sure that the clone has a real folder of this name. Return False if something else is there."""
        folder = self._clone.folder / name
        if not os.path.lexists(folder):
            folder.mkdir()
            self._new_folders.append(str(name))
        elif folder.is_symlink() or not folder.is_dir():
            self._notes[pattern, _IS_TRACKED].append(str(name))
            return False
        return True

    def _copy_link(self, pattern: str, name: Path) -> None:
        """Make a link that leads to the same place in the workspace as the user's does in the checkout."""
        link = self._source / name
        text = os.readlink(link)
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self._source):
            if os.path.isabs(text) or ".." in Path(os.path.normpath(name.parent / text)).parts:
                text = os.path.relpath(target, link.parent)
            self._links.append((pattern, name, target.relative_to(self._source)))
        elif not _is_interpreter(link):
            self._notes[pattern, _LINK_LEADS_OUT].append(str(name))
            return
        os.symlink(text, self._clone.folder / name)
        self.digests[str(name)] = digest_of_link(str(self._clone.folder / name))

    def _warn_if_tied(self, pattern: str, folder: Path, children: list[str]) -> None:
        for marker, kind in _TIED_TO_ITS_PATH.items():
            if marker in children:
                self._warnings.append(
                    f"`copy: {pattern}` copies {folder}, {kind}, which cannot work in another folder because its files "
                    "name paths in your checkout; take it out of `copy`, and have `setup` make it"
                )

    def _exclude(self) -> None:
        """Add a rule to the clone's `info/exclude` for each copy.

        Git tries every rule on every file, so a folder that is ignored already gets one rule for all that it holds.
        """
        if not self.digests:
            return
        asked = "".join(f"./{folder}/\0" for folder in self._new_folders)
        _, answer, _ = self._clone.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
        ignored = {os.path.normpath(folder) for folder in answer.split("\0") if folder}
        names = [*sorted(ignored), *self.digests]
        with open(self._clone.folder / ".git/info/exclude", "a", encoding="utf-8", errors="surrogateescape") as rules:
            rules.writelines(_rule_for(name) for name in names if os.path.dirname(name) not in ignored)


def _rule_for(name: str) -> str:
    escaped = re.sub(r"[*?[\\ ]", r"\\\g<0>", name)
    return "/" + re.sub(r"[\r\n]", "?", escaped) + "\n"  # A rule cannot hold a line break.


def _has_link(path: Path) -> bool:
    return os.path.realpath(path) != str(path)


def _is_interpreter(link: Path) -> bool:
    """Say whether a link is a virtual environment's Python, which always lies elsewhere."""
    return bool(_INTERPRETER.fullmatch(link.name)) and (link.parent.parent / _VIRTUAL_ENVIRONMENT).is_file()


def _are_alike(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)


def _copy_file(path: Path, target: Path) -> str:
    """Copy one file with its mode and its times, by which caches tell that they are fresh. Return its SHA-256."""
    digest = hashlib.sha256()
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        if os.readlink(f"/proc/self/fd/{file.fileno()}") != str(path):
            raise OSError(f"{path} was moved while it was being copied")
        status = os.fstat(file.fileno())
        with open(target, "xb") as copy:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
                copy.write(block)
    os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    return digest.hexdigest()
