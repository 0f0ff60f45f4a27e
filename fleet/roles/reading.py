"""From a file's bytes to its keys and prompt: strict YAML, then a recovery that never drops a restriction."""

from __future__ import annotations

import json
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from fleet.errors import ErrorCode, FleetError
from fleet.paths import decode_file
from fleet.roles.keys import is_known, is_restriction

MAX_BYTES = 2**20
_MAX_DEPTH, _MAX_NODES = 20, 20_000
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[ \t]*:""")


class Entry(NamedTuple):
    key: str
    value: Any
    line: int


class Document(NamedTuple):
    # In order. A key may come twice.
    entries: list[Entry]
    prompt: str
    warnings: list[str]
    is_recovered: bool = False


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """As in YAML 1.2, `on`, `off` and a date are text."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {
        first: [(tag, form) for tag, form in forms if not re.search(":(timestamp|bool|value)$", tag)]
        + ([("tag:yaml.org,2002:bool", re.compile("(?i)(true|false)$"))] if first in tuple("tTfF") else [])
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class _Explodes(Exception):
    pass


def broken(source: str, problem: str, line: int | None = None, hint: str = "") -> FleetError:
    return FleetError(ErrorCode.BAD_ROLE, f"{source}{f':{line}' if line else ''}: {problem}", hint or "mend that file")


def is_toml(source: str) -> bool:
    return source.lower().endswith(".toml")


def read(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise broken(str(path), "there is no such file")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise broken(str(path), f"cannot read it: {error.strerror}") from None


def parse(raw: bytes, source: str) -> Document:
    if len(raw) > MAX_BYTES:
        raise broken(source, "it is over the limit of 1 MB", hint="shorten it")
    try:
        text = re.sub("\r\n?", "\n", decode_file(raw))
    except UnicodeDecodeError as error:
        raise broken(
            source, f"byte {error.start} is not valid {error.encoding.upper()}", hint="save it as UTF-8"
        ) from None
    if "\0" in text:
        raise broken(source, "it is not text", hint="save it as UTF-8")
    if not text.strip():
        raise broken(source, "it is empty, so it would set no limits", hint="write the role in it, or delete it")
    if is_toml(source):
        try:
            return Document([Entry(key, _plain(value), 0) for key, value in tomllib.loads(text).items()], "", [])
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise broken(source, f"it is not valid TOML: {error}") from None
    lines = text.split("\n")
    start = next((number for number, line in enumerate(lines) if line.strip()), 0)
    if not re.fullmatch(r"-{3,}(yaml)?", lines[start].strip()):
        for number, line in enumerate(lines[: start + 20], 1):
            if (
                (found := _KEY.match(line.strip().replace("=", ":", 1)))
                and found[1][0].islower()
                and is_restriction(found[1])
            ):
                raise broken(
                    source, f"`{found[1]}` is outside any frontmatter", number, "start the file with a line ---"
                )
        return Document([], text.strip(), ["it has no frontmatter, so all of it is the prompt"])
    end = next((n for n in range(start + 1, len(lines)) if re.fullmatch(r"-{3,}|\.\.\.", lines[n].rstrip())), None)
    if end is None:
        raise broken(
            source, "its frontmatter is never closed, so it may be cut short", start + 1, "end it with a line ---"
        )
    head, prompt = lines[start + 1 : end], "\n".join(lines[end + 1 :]).strip()
    try:
        try:
            entries = _entries("\n".join(head), start + 2)
            _check_nothing_swallowed(head, start + 2, entries)
            return Document(entries, prompt, [])
        except (yaml.YAMLError, ValueError) as error:
            faulty = start + 2 + getattr(getattr(error, "problem_mark", None), "line", 0)
            warning = f"line {faulty} is not valid YAML, so the frontmatter was read key by key"
            return Document(_recovered(head, start + 2, source), prompt, [warning], is_recovered=True)
    except _Explodes as error:
        raise broken(source, f"its YAML {error}", hint="write it out plainly") from None


def _entries(text: str, first_line: int) -> list[Entry]:
    _check_size(text)
    loader = _Loader(text)
    if (root := loader.get_single_node()) is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("not keys and values")
    loader.flatten_mapping(root)
    for key, value in root.value:
        if is_restriction(str(key.value)) and (repeated := _repeated_key(value)):
            raise _Explodes(f"has the key `{repeated}` twice under `{key.value}`, and one would be lost")
    return [
        Entry(str(key.value), _plain(loader.construct_object(value, deep=True)), first_line + key.start_mark.line)
        for key, value in root.value
    ]


def _repeated_key(node: yaml.Node) -> str | None:
    """Return a key that comes twice in one mapping, at any depth. The parser would keep only the last value."""
    if isinstance(node, yaml.SequenceNode):
        return next(filter(None, map(_repeated_key, node.value)), None)
    if not isinstance(node, yaml.MappingNode):
        return None
    counts = Counter(str(key.value) for key, _ in node.value)
    own = (name for name, count in counts.items() if count > 1)
    return next(own, None) or next(filter(None, (_repeated_key(value) for _, value in node.value)), None)


def _check_nothing_swallowed(head: list[str], first_line: int, entries: list[Entry]) -> None:
    """The parser lets a stray quote or bracket run on over the keys below it."""
    starts = {entry.line for entry in entries}
    for number, line in enumerate(head):
        if first_line + number not in starts and (found := _KEY.match(line)) and is_restriction(found[1]):
            raise yaml.MarkedYAMLError(problem_mark=yaml.Mark("", 0, number, 0, None, 0))


def _check_size(text: str) -> None:
    """From the stream of events, before anything is built: each alias counts as all that it stands for."""
    if re.search(rf"[\[{{]{{{_MAX_DEPTH}}}", text):  # The parser gives up on these before its first event.
        raise _Explodes("is nested too deeply")
    sizes: dict[str, float] = {}
    open_nodes: list[tuple[str | None, float]] = []
    count = 0.0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            sizes[event.anchor or ""] = _MAX_NODES  # Until it ends, an alias to it is a loop.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor or ""] = count - before
        elif isinstance(event, yaml.ScalarEvent):
            count += len(event.value) / 1000
            sizes[event.anchor or ""] = 1 + len(event.value) / 1000
        count += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > _MAX_DEPTH or count > _MAX_NODES:
            raise _Explodes("is nested too deeply" if count <= _MAX_NODES else "grows too large")


def _recovered(head: list[str], first_line: int, source: str) -> list[Entry]:
    chunks: list[tuple[str, int, list[str]]] = [("", first_line, [])]
    for number, line in enumerate(head, first_line):
        found = _KEY.match(line)
        # A description may run on over lines that look like keys, as `user: "tidy up"` does.
        if found and (chunks[-1][0] != "description" or is_known(found[1])):
            chunks.append((found[1], number, []))
        chunks[-1][2].append(line)
    if len(chunks) > _MAX_NODES / 20:
        raise _Explodes("has too many keys")
    return [entry for chunk in chunks for entry in _recovered_chunk(*chunk, source)]


def _recovered_chunk(key: str, line: int, lines: list[str], source: str) -> list[Entry]:
    try:
        if len(entries := _entries("\n".join(lines), line)) == bool(key):
            return entries
    except (yaml.YAMLError, ValueError):
        pass
    for number, later in enumerate(lines[bool(key) :], line + bool(key)):
        if (found := _KEY.match(later.lstrip(" \t-"))) and is_restriction(found[1]):
            raise broken(source, f"cannot tell what `{found[1]}` belongs to", number, "check its indentation")
    text = "\n".join([lines[0].partition(":")[2], *lines[1:]]).strip() if key else ""
    if is_restriction(key):
        # Only a list of names is plain enough, such as `*` or `[@builtin, fs_read]`.
        items = re.sub(r"(?m)(^|\s)#.*$", "", text)
        if not re.fullmatch(r"""[\w\s@*,."'/\[\]-]*""", items) or re.search(r"\n(?!\s*(- |$))", items):
            raise broken(source, f"cannot read `{key}`, and without it the role would have more rights", line)
        return [Entry(key, ",".join(re.findall(r"[\w@*][\w@*./-]*", items)), line)]
    return [Entry(key, text, line)] if key else []


def _plain(value: Any) -> Any:
    """With only what JSON has, and no half of a surrogate pair."""
    text = json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)
    return json.loads(text.encode(errors="replace"), parse_constant=str)
