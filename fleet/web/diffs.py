"""Turns the text of a git diff into files, hunks and highlighted lines, for the review page."""

from __future__ import annotations

import codecs
import functools
import hashlib
import re
import unicodedata
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

import pygments
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from fleet.display.text import harmless

# A page shows this many lines at most. The files beyond that are listed, and each can be opened alone.
_MOST_LINES, _MOST_LINES_OF_ONE_FILE = 10_000, 30_000
# A lexer can take very long on a generated file, so such a file is shown without colours.
_HIGHLIGHTED_LINE_CHARS, _HIGHLIGHTED_FILE_CHARS = 1000, 400_000
# Besides the format characters, these are drawn as nothing: fillers, variation selectors and line separators.
_BLANK = re.compile("[\u034f\u115f\u1160\u2028\u2029\u3164\uffa0\ufe00-\ufe0e\U000e0100-\U000e01ef]")
_FORMATTER = HtmlFormatter(nowrap=True)


class Line(NamedTuple):
    """Holds one line of a hunk, with its numbers in the old file and the new one."""

    kind: Literal["added", "removed", "context"]
    old: int | None
    new: int | None
    html: Markup


class Hunk(NamedTuple):
    """Holds the lines of one changed place in a file."""

    heading: str
    lines: list[Line]

    def pairs(self) -> list[tuple[Line | None, Line | None]]:
        """Return the rows of the split view, in which each removed line stands beside the line that replaces it."""
        rows: list[tuple[Line | None, Line | None]] = []
        for is_context, group in groupby(self.lines, lambda line: line.kind == "context"):
            lines = list(group)
            if is_context:
                rows += [(line, line) for line in lines]
            else:
                removed, added = ([each for each in lines if each.kind == kind] for kind in ("removed", "added"))
                rows += zip_longest(removed, added)
        return rows


@dataclass(frozen=True)
class ChangedFile:
    """Describes the change to one file."""

    path: str
    # A hash of the file's whole diff. A "reviewed" mark is kept under it, and so lapses when the file changes.
    digest: str
    added: int = 0
    removed: int = 0
    # These say what the lines do not, such as that the file is new, binary or renamed.
    notes: list[str] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)
    is_left_out: bool = False


def parse(diff: str, *, only_path: str | None = None) -> list[ChangedFile]:
    """Return every file of a diff. With `only_path`, the lines of the other files are left out."""
    files, room = [], _MOST_LINES_OF_ONE_FILE if only_path else _MOST_LINES
    # Every line of a file's content starts with a space, `+` or `-`, so none can be taken for this header.
    for text in filter(None, re.split(r"^(?=diff --git )", diff, flags=re.MULTILINE)):
        summary, line_count = _summary(text), text.count("\n")
        if line_count <= room and only_path in (None, summary.path):
            files.append(replace(summary, hunks=_hunks(text, summary.path)))
            room -= line_count
        else:
            files.append(replace(summary, is_left_out=True))
    return files


def _patched_file(text: str) -> PatchedFile | None:
    """Return the parsed diff of one file, or None if the text is cut short or is no diff."""
    try:
        return next(iter(PatchSet(line + "\n" for line in text.removesuffix("\n").split("\n"))), None)
    except UnidiffParseError:
        return None


def _summary(text: str) -> ChangedFile:
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
    parsed = _patched_file(text)
    if parsed is None:
        heading = harmless(text.partition("\n")[0].removeprefix("diff --git ")[:300])
        return ChangedFile(heading, digest, notes=["this part cannot be shown; read it with `agent_fleet diff`"])
    old_path, new_path = _unquoted(parsed.source_file), _unquoted(parsed.target_file)
    header = text.partition("\n@@")[0]
    is_new, is_deleted = "\nnew file mode " in header, "\ndeleted file mode " in header
    modes = re.findall(r"^(?:old|new) mode (\d+)$", header, re.MULTILINE)
    notes = {
        "new": is_new,
        "deleted": is_deleted,
        f"renamed from {old_path}": "\nrename from " in header,
        "binary, so its content is not shown": parsed.is_binary_file,
        "symbolic link": parsed.is_symlink,
        "submodule": parsed.is_submodule,
        "executable": "\nnew file mode 100755" in header,
        f"mode {' to '.join(modes)}": bool(modes),
        "no newline at the end": text.endswith("\n\\ No newline at end of file\n"),
    }
    path = old_path if is_deleted else new_path
    return ChangedFile(path, digest, parsed.added, parsed.removed, [note for note, applies in notes.items() if applies])


def _unquoted(name: str) -> str:
    """Return a path without its `a/` or `b/`, and without the quotes and escapes that git gives an odd name."""
    if name.startswith('"') and name.endswith('"'):
        name = codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")
    return _visible(name[2:]).replace("\n", "\\n")


@functools.lru_cache(maxsize=256)
def _hunks(text: str, path: str) -> list[Hunk]:
    lexer = _lexer_for(path) if len(text) <= _HIGHLIGHTED_FILE_CHARS else None
    hunks = []
    for hunk in _patched_file(text) or []:
        old_side = iter(_highlighted([line.value for line in hunk.source_lines()], lexer if hunk.removed else None))
        new_side = iter(_highlighted([line.value for line in hunk.target_lines()], lexer))
        lines = []
        for line in hunk:
            if line.is_context:
                next(old_side)
                lines.append(Line("context", line.source_line_no, line.target_line_no, next(new_side)))
            elif line.is_removed:
                lines.append(Line("removed", line.source_line_no, None, next(old_side)))
            elif line.is_added:
                lines.append(Line("added", None, line.target_line_no, next(new_side)))
        hunks.append(Hunk(harmless(f"Line {hunk.target_start or hunk.source_start}  {hunk.section_header}"), lines))
    return hunks


def _visible(text: str) -> str:
    """Return a text with an escape, such as `\\u200b`, in place of each character that a reviewer could not see."""
    text = harmless(text)
    if text.isascii():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) == "Cf" or _BLANK.match(char) else char for char in text
    )


def _lexer_for(path: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(path, stripnl=False)
    except ClassNotFound:
        return None


def _highlighted(raw_lines: list[str], lexer: Lexer | None) -> list[Markup]:
    """Return each line as HTML. The lines are coloured together, since a string or a comment may span several."""
    lines = [_visible(line).removesuffix("\n") for line in raw_lines]
    if lexer and lines and max(map(len, lines)) <= _HIGHLIGHTED_LINE_CHARS:
        coloured = pygments.highlight("\n".join(lines) + "\n", lexer, _FORMATTER).removesuffix("\n").split("\n")
        if len(coloured) == len(lines):
            return [Markup(line) for line in coloured]  # Pygments has escaped the text.
    return [escape(line) for line in lines]
