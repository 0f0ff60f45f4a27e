"""Lists and opens the files of the user's checkout that a project's `copy` names.

Workers may have made links in that checkout, so no link is followed.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Literal, NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import harness_folders
from fleet.paths import FleetPaths

_VIRTUAL_ENVIRONMENT = "pyvenv.cfg"
# A folder that holds one of these names has its own absolute path written into its files.
_TIED_TO_ITS_PATH = {
    _VIRTUAL_ENVIRONMENT: "a Python virtual environment",
    "conda-meta": "a conda environment",
    "CMakeCache.txt": "a CMake build folder",
    "meson-private": "a Meson build folder",
}
_INTERPRETER = re.compile(r"(python|pypy|graalpy)[\d.t]*")

# The kinds after `link` are never copied. `nothing` stands for a pattern that has no match.
Kind = Literal["folder", "file", "link", "special", "metadata", "in metadata", "hidden", "behind link", "nothing"]


class Facts(NamedTuple):
    """Describes one path that a pattern of `copy` has matched, or that lies in a folder which it has matched."""

    pattern: str
    # The path from the top of the checkout.
    name: str
    kind: Kind
    # Whether the pattern itself matched the path.
    is_match: bool = False
    # A file has these.
    size: int = 0
    mode: int = 0
    times_ns: tuple[int, int] = (0, 0)
    # A link has its own text, and the text for its copy. That is None if the link leads out of the repository.
    link_text: str = ""
    new_link_text: str | None = None
    # The path in the repository that a link leads to, if something is there.
    link_target: str | None = None
    # For a folder that works only at its own path, these say what it is, such as "a conda environment".
    tied_as: tuple[str, ...] = ()


class Entry(NamedTuple):
    """Holds the facts of one path and, for a file, its content. The content is open until the next entry is read."""

    facts: Facts
    content: IO[bytes] | None = None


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

    def entries(self, source: Path) -> Iterator[Entry]:
        """Yield an entry for each path that the patterns reach in a checkout. A folder comes before its contents."""
        never = [folder.relative_to(source) for folder in self.never if source in folder.parents]
        for pattern in self.patterns:
            try:
                yield from _entries_of(pattern, source, never)
            except OSError as error:
                raise cannot_copy(pattern, error) from None


def cannot_copy(pattern: str, error: OSError) -> FleetError:
    """Return the error for a pattern whose files could not be read or written."""
    message = f"cannot apply `copy: {pattern}` to the workspace: {error}"
    return FleetError(ErrorCode.BAD_WORKSPACE, message, "fix that, or change the project's `copy`")


def has_link(path: Path) -> bool:
    """Say whether a path is a symbolic link, or leads through one."""
    return os.path.realpath(path) != str(path)


def _entries_of(pattern: str, source: Path, never: list[Path]) -> Iterator[Entry]:
    # Pathlib does not match a name that is a link to nothing.
    matches = [source / pattern] if os.path.lexists(source / pattern) else sorted(source.glob(pattern))
    names = [path.relative_to(source) for path in matches]
    names = [name for name in names if name.parts[:1] != (".git",)]
    if not names:
        yield Entry(Facts(pattern, "", "nothing"))
    for name in names:
        if ".git" in name.parent.parts:
            yield Entry(Facts(pattern, str(name), "in metadata"))
        elif has_link(source / name.parent):
            yield Entry(Facts(pattern, str(name), "behind link"))
        else:
            yield from _walk(pattern, source, top=name, never=never)


def _walk(pattern: str, source: Path, *, top: Path, never: list[Path]) -> Iterator[Entry]:
    pending = [top]
    while pending:
        name = pending.pop()
        path = source / name
        mode = os.lstat(path).st_mode
        facts = Facts(pattern, str(name), "special", is_match=name == top)
        if name.name == ".git":
            yield Entry(facts._replace(kind="metadata"))
        elif any(map(name.is_relative_to, never)):
            yield Entry(facts._replace(kind="hidden"))
        elif stat.S_ISDIR(mode):
            children = os.listdir(path)
            tied_as = tuple(kind for marker, kind in _TIED_TO_ITS_PATH.items() if marker in children)
            yield Entry(facts._replace(kind="folder", tied_as=tied_as))
            pending += (name / child for child in children)
        elif stat.S_ISLNK(mode):
            yield Entry(_of_link(facts, source))
        elif stat.S_ISREG(mode):
            yield from _opened(facts, path)
        else:
            yield Entry(facts)


def _opened(facts: Facts, path: Path) -> Iterator[Entry]:
    """Yield the entry of a regular file, and close the file afterwards."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        if os.readlink(f"/proc/self/fd/{file.fileno()}") != str(path):
            raise OSError(f"{path} was moved while it was being copied")
        status = os.fstat(file.fileno())
        times_ns = (status.st_atime_ns, status.st_mtime_ns)
        yield Entry(facts._replace(kind="file", size=status.st_size, mode=status.st_mode, times_ns=times_ns), file)


def _of_link(facts: Facts, source: Path) -> Facts:
    """Describe a link, with the text that leads to the same place in a workspace as the link does in the checkout."""
    link = source / facts.name
    text = os.readlink(link)
    target = Path(os.path.realpath(link))
    facts = facts._replace(kind="link", link_text=text)
    if not target.is_relative_to(source):
        return facts._replace(new_link_text=text if _is_interpreter(link) else None)
    if os.path.isabs(text) or ".." in Path(os.path.normpath(Path(facts.name).parent / text)).parts:
        text = os.path.relpath(target, link.parent)
    existing_target = str(target.relative_to(source)) if os.path.exists(target) else None
    return facts._replace(new_link_text=text, link_target=existing_target)


def _is_interpreter(link: Path) -> bool:
    """Say whether a link is a virtual environment's Python, which always lies elsewhere."""
    return bool(_INTERPRETER.fullmatch(link.name)) and (link.parent.parent / _VIRTUAL_ENVIRONMENT).is_file()
