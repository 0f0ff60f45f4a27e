"""Parses a role file into its keys and its prompt.

Frontmatter that is not valid YAML is recovered key by key. If that could lose a restriction, the file is refused.
"""

from __future__ import annotations

import contextlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from frontmatter.default_handlers import YAMLHandler

from fleet.config.yaml_reader import Loader, TooLarge, check_size, repeated_key
from fleet.errors import ErrorCode, FleetError
from fleet.paths import decode_file
from fleet.roles import lookalikes
from fleet.roles.keys import is_known, is_restriction

MAX_BYTES = 2**20
_MAX_DEPTH = 20
_MAX_NODES = 20_000
_MAX_RECOVERED_KEYS = 1000
# How many lines of a file without frontmatter are searched for a restriction that was meant to be in one.
_LEADING_LINES = 20
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[ \t]*:""")
# The opening line may be indented or say `---yaml`, and the closing one may be YAML's `...`.
_FRONTMATTER = YAMLHandler(re.compile(r"\A\s*-{3,}(?:yaml)?[^\S\n]*$|(?<=\n)(?:-{3,}|\.\.\.)[^\S\n]*$", re.MULTILINE))


class Entry(NamedTuple):
    """Describes one key of a role file, with its value and the number of its line. The number is 0 if it is unknown."""

    key: str
    value: Any
    line: int


class Document(NamedTuple):
    """Describes a parsed role file, whose keys have not been interpreted yet."""

    # These are in the file's order, and a key may come twice.
    entries: list[Entry]
    prompt: str
    warnings: list[str]
    is_recovered: bool = False


class _Chunk(NamedTuple):
    """Holds the lines of broken frontmatter that belong to one key. For the lines before any key, `key` is empty."""

    key: str
    first_line: int
    lines: list[str]


class _RepeatedKey(Exception):
    """Reports that a key comes twice inside a restriction, which no recovery can put right."""


def broken(source: str, problem: str, line: int | None = None, hint: str = "") -> FleetError:
    """Make the error for a role file that cannot be used."""
    place = f"{source}:{line}" if line else source
    return FleetError(ErrorCode.BAD_ROLE, f"{place}: {problem}", hint or "correct that file")


def is_toml(source: str) -> bool:
    """Say whether a role file is TOML. Any other is Markdown."""
    return source.lower().endswith(".toml")


def read(path: Path) -> bytes:
    """Return a role file's bytes. At most one byte over the size limit is read, which is enough to detect that."""
    try:
        if not path.is_file():
            raise broken(str(path), "there is no such file")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise broken(str(path), f"cannot read it: {error.strerror}") from None


def parse(raw: bytes, source: str) -> Document:
    """Parse a role file's bytes. `source` is the file's path or address."""
    text = _decoded(raw, source)
    if is_toml(source):
        document = _parse_toml(text, source)
    elif _FRONTMATTER.detect(text):
        document = _parse_markdown(text, source)
    else:
        document = _parse_plain_text(text, source)
    if not document.entries and not document.prompt:
        raise broken(source, "it is empty, so it would set no limits", hint="write the role in it, or delete it")
    return document


def _decoded(raw: bytes, source: str) -> str:
    """Return a file's text, with Unix line endings."""
    if len(raw) > MAX_BYTES:
        raise broken(source, "it is over the limit of 1 MB", hint="shorten it")
    try:
        text = re.sub("\r\n?", "\n", decode_file(raw))
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {error.encoding.upper()}"
        raise broken(source, problem, hint="save it as UTF-8") from None
    if "\0" in text:
        raise broken(source, "it is not text", hint="save it as UTF-8")
    return text


def _parse_toml(text: str, source: str) -> Document:
    try:
        return Document([Entry(key, _plain(value), 0) for key, value in tomllib.loads(text).items()], "", [])
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise broken(source, f"it is not valid TOML: {error}") from None


def _parse_plain_text(text: str, source: str) -> Document:
    """Take a file without frontmatter as a prompt, unless it starts with what looks like a restriction."""
    first_line = _first_line_with_text(text)
    for number, line in enumerate(text.split("\n")[: first_line - 1 + _LEADING_LINES], 1):
        key = _restriction_at_start(line.strip().replace("=", ":", 1))
        if key and key[0].islower():
            raise broken(source, f"`{key}` is outside any frontmatter", number, "start the file with a line ---")
    return Document([], text.strip(), ["it has no frontmatter, so all of it is the prompt"])


def _parse_markdown(text: str, source: str) -> Document:
    opening_line = _first_line_with_text(text)
    try:
        head, body = _FRONTMATTER.split(text)
    except ValueError:
        problem = "its frontmatter is never closed, so it may be cut short"
        raise broken(source, problem, opening_line, "end it with a line ---") from None
    lines = head.split("\n")[1:-1]
    first_line = opening_line + 1
    try:
        try:
            entries = _entries(lines, first_line)
            _check_nothing_swallowed(lines, first_line, entries)
            return Document(entries, body.strip(), [])
        except (yaml.YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            faulty_line = first_line + mark.line if mark else first_line
            warning = f"line {faulty_line} is not valid YAML, so the frontmatter was read key by key"
            return Document(_recovered(lines, first_line, source), body.strip(), [warning], is_recovered=True)
    except (TooLarge, _RepeatedKey) as error:
        raise broken(
            source, f"its YAML {error}", hint="simplify the frontmatter, and write it without YAML aliases"
        ) from None


def _first_line_with_text(text: str) -> int:
    return text.count("\n", 0, len(text) - len(text.lstrip())) + 1


def _restriction_at_start(line: str) -> str | None:
    """Return the key with which a line starts, if that key takes rights away or is meant to."""
    found = _KEY.match(line)
    if found and (is_restriction(found[1]) or any(lookalikes.intents(found[1], line[found.end() :]))):
        return found[1]
    return None


def _entries(lines: list[str], first_line: int) -> list[Entry]:
    """Parse frontmatter lines as strict YAML. The parser's nodes are used, since they keep lines and repeated keys."""
    text = "\n".join(lines)
    check_size(text, max_depth=_MAX_DEPTH, max_nodes=_MAX_NODES)
    loader = Loader(text)
    root = loader.get_single_node()
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("not keys and values")
    loader.flatten_mapping(root)
    for key, value in root.value:
        repeated = repeated_key(value) if is_restriction(str(key.value)) else None
        if repeated:
            raise _RepeatedKey(f"has the key `{repeated.value}` twice under `{key.value}`, and one would be lost")
    return [
        Entry(str(key.value), _plain(loader.construct_object(value, deep=True)), first_line + key.start_mark.line)
        for key, value in root.value
    ]


def _check_nothing_swallowed(lines: list[str], first_line: int, entries: list[Entry]) -> None:
    """Raise a YAML error if a stray quote or bracket has made a restriction part of the value above it."""
    starts = {entry.line for entry in entries}
    for number, line in enumerate(lines):
        if first_line + number not in starts and _restriction_at_start(line):
            raise yaml.MarkedYAMLError(problem_mark=yaml.Mark("", 0, number, 0, None, 0))


def _recovered(lines: list[str], first_line: int, source: str) -> list[Entry]:
    """Split broken frontmatter at each line that starts with a key, and read each part by itself."""
    chunks = [_Chunk("", first_line, [])]
    for number, line in enumerate(lines, first_line):
        found = _KEY.match(line)
        # A description may run on over lines that look like keys, as `user: "tidy up"` does.
        if found and (chunks[-1].key != "description" or is_known(found[1]) or lookalikes.is_lookalike(found[1])):
            chunks.append(_Chunk(found[1], number, []))
        chunks[-1].lines.append(line)
    if len(chunks) > _MAX_RECOVERED_KEYS:
        raise TooLarge("has too many keys")
    return [entry for chunk in chunks for entry in _recovered_chunk(chunk, source)]


def _recovered_chunk(chunk: _Chunk, source: str) -> list[Entry]:
    """Read one key as YAML or else as plain text. Refuse the file if that could lose a restriction."""
    key, first_line, lines = chunk
    key_count = 1 if key else 0
    with contextlib.suppress(yaml.YAMLError, ValueError):
        entries = _entries(lines, first_line)
        if len(entries) == key_count:
            return entries
    for number, line in enumerate(lines[key_count:], first_line + key_count):
        if buried := _restriction_at_start(line.lstrip(" \t-")):
            raise broken(source, f"cannot tell what `{buried}` belongs to", number, "check its indentation")
    if not key:
        return []
    text = "\n".join([lines[0].partition(":")[2], *lines[1:]]).strip()
    if not is_restriction(key):
        return [Entry(key, text, first_line)]
    # Only a list of names is plain enough, such as `*` or `[@builtin, fs_read]`.
    items = re.sub(r"(?m)(^|\s)#.*$", "", text)
    if not re.fullmatch(r"""[\w\s@*,."'/\[\]-]*""", items) or re.search(r"\n(?!\s*(- |$))", items):
        raise broken(source, f"cannot read `{key}`, and without it the role would have more rights", first_line)
    return [Entry(key, ",".join(re.findall(r"[\w@*][\w@*./-]*", items)), first_line)]


def _plain(value: Any) -> Any:
    """Return a value in the types that JSON has, with any half of a surrogate pair replaced."""
    text = json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)
    return json.loads(text.encode(errors="replace"), parse_constant=str)
