"""Finds the paths that a worker's command may have failed on, from the command's text and output. It does no I/O.

A worker controls that text, so every pattern here takes linear time, and the number of results is limited.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_TEXT_CHARS = 20_000
_LINE_CHARS = 1000
_PATHS_PER_COMMAND = 40
_READ_ONLY = r"read-?only file ?system|EROFS|os error 30|readonly database"
_ERROR = re.compile(
    rf"{_READ_ONLY}|no such file|not found|n[o']t exist|nonexistent|not a directory|permission denied|not permitted"
    r"|ENOENT|EACCES|NoSuchFile|FileNotFound|(?:cannot|can't|could not|couldn't|unable to|failed to) \w",
    re.IGNORECASE,
)
_WRITE_ERROR = re.compile(
    rf"{_READ_ONLY}|(?:cannot|can't|not|couldn't|to) (?:create|touch|write|make dir)|for writing|\bmkdir\b",
    re.IGNORECASE,
)
_QUOTES = "'\"`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
# A path with a space in it is in quotes, or is one of the fields in `PROGRAM: PATH: ERROR`.
_QUOTED = re.compile(rf"(?<!\w)[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]")
_WORD = re.compile(rf"[^\s{_QUOTES}()\[\]<>,;:=|&]+")
_REDIRECTED = re.compile(rf""">\s?(?:"([^"]+)"|'([^']+)'|({_WORD.pattern}))""")
_HOME_VARIABLE = re.compile(r"""(?:\$HOME|\$\{HOME\})"?(?=/)""")
_WEB_ADDRESS = re.compile(r"\bhttps?://\S+")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")


class Attempt(NamedTuple):
    """Holds a command or a tool call of a worker, with its output and outcome."""

    # This is empty if only the output is known.
    command: str
    output: str
    # Whether the command is known to have failed. A script or pipeline can succeed although a part of it failed.
    failed: bool
    # Whether this is a call of a tool that writes files, such as an editing tool.
    writes: bool = False


class FailedPath(NamedTuple):
    """Holds a path as it appears in a command or in its output. The path may be relative, or begin with `~/`."""

    written: str
    # Whether the command was trying to write there.
    writes: bool


def failed_paths(attempt: Attempt) -> list[FailedPath]:
    """Return the paths that a command may have failed on, with the likeliest first."""
    if not attempt.failed and not _ERROR.search(attempt.output[-_TEXT_CHARS:]):
        return []
    return list(dict.fromkeys(itertools.islice(_candidates(attempt), _PATHS_PER_COMMAND)))


def _candidates(attempt: Attempt) -> Iterator[FailedPath]:
    lines = _lines(attempt.output)
    commands = _lines(attempt.command)
    if attempt.writes:  # The tool's error may quote the text to be written, with paths that were never touched.
        yield from (FailedPath(path, True) for line in commands for path in _paths_in(line, with_bare_names=False))
        yield from (FailedPath(line, True) for line in commands if _WORD.fullmatch(line))
        return
    errors = [line for line in lines if _ERROR.search(line)]
    # A shell reports a missing folder in the same words, whether it was to read or to write there.
    redirected = {"".join(groups) for line in commands for groups in _REDIRECTED.findall(line)}

    def is_redirected(path: str) -> bool:
        return any(path == target or (target.startswith("~/") and path.endswith(target[1:])) for target in redirected)

    for line in errors:
        writes = bool(_WRITE_ERROR.search(line))
        # In `PROGRAM: PATH: ERROR`, the program may be named by its path too.
        program = line.partition(": ")[0] if line.count(": ") > 1 else None
        for path in _paths_in(line, with_bare_names=True):
            yield FailedPath(path, path != program and (writes or is_redirected(path)))
    # Some errors name no path, some name it on another line, and some are not in English.
    others = [line for line in reversed(lines) if attempt.failed and not _ERROR.search(line)]
    for line in (*commands, *others):
        for path in _paths_in(line, with_bare_names=False):
            yield FailedPath(path, is_redirected(path))


def _lines(text: str) -> list[str]:
    """Return the last lines of a text, without colours and web addresses, and with `~` for `$HOME`."""
    plain = _WEB_ADDRESS.sub("", _COLOUR.sub("", text[-_TEXT_CHARS:]))
    return [line[:_LINE_CHARS] for line in _HOME_VARIABLE.sub("~", plain).splitlines()]


def _paths_in(line: str, *, with_bare_names: bool) -> Iterator[str]:
    """Yield each piece of a line that could be a path.

    With `with_bare_names`, a name without a slash also counts, if it is quoted or stands in `PROGRAM: NAME: ERROR`.
    """
    fields = line.split(": ")
    whole = [*_QUOTED.findall(line), *fields[1:-1][-1:]]
    spaced = list(filter(_is_spaced_path, whole))
    names = [text for text in whole if with_bare_names and _WORD.fullmatch(text) and not text.isdigit()]
    with_slash = [word for word in _WORD.findall(line) if "/" in word]
    words = [word.rstrip(".") for word in with_slash if not any(word in path for path in spaced)]
    unquoted = (text.strip(_QUOTES) for text in whole)
    with_punctuation = [text for text in unquoted if text.startswith(("/", "~/"))]
    # The first or the last field may be one path, but may as well be a program with its arguments.
    for path in dict.fromkeys([*spaced, *names, *words, *with_punctuation, *filter(_is_spaced_path, fields)]):
        if path.strip("/") and path.isprintable():
            yield re.sub("^/+", "/", path)  # `unix:///run/x` and `file:///x` leave three slashes.


def _is_spaced_path(text: str) -> bool:
    return " " in text and text.startswith(("/", "~/", "./", "../"))
