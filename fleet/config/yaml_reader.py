"""Reads YAML for the config, profiles, harness files, pipelines and roles.

It is PyYAML's safe loader with the scalars of YAML 1.2, in which the effort `off` is a word and not false.
"""

from __future__ import annotations

import re
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
# Each type of plain scalar, with the characters that it can start with and its form. Any other scalar is text.
_SCALARS = {
    "bool": ("tTfF", r"(?i:true|false)"),
    "int": ("+-0123456789", r"[-+]?(?:[0-9][0-9_]*|0b[01][01_]*|0o[0-7][0-7_]*|0x[0-9a-fA-F][0-9a-fA-F_]*)"),
    "float": (
        "+-.0123456789",
        r"[-+]?(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?"
        r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)",
    ),
    "null": (["~", "n", "N", ""], r"~|null|Null|NULL|"),
    "merge": ("<", "<<"),
}
_MAX_DEPTH = 100
_MAX_NODES = 1_000_000
_CHARACTERS_PER_NODE = 1000


class TooLarge(Exception):
    """Reports that a document is nested too deeply, or its aliases make it too large to build."""


class YamlSyntaxError(ValueError):
    """Reports that a text is not YAML that the parser understands."""


def _resolvers() -> dict[str, list[tuple[str, re.Pattern[str]]]]:
    """Arrange the scalar types by their first character, as PyYAML looks them up."""
    resolvers: dict[str, list[tuple[str, re.Pattern[str]]]] = {}
    for name, (first_characters, form) in _SCALARS.items():
        for character in first_characters:
            resolvers.setdefault(character, []).append((_TAG + name, re.compile(f"(?:{form})$")))
    return resolvers


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Parses one document. Call `check_size` first, because deep nesting crashes the C parser."""

    yaml_implicit_resolvers = _resolvers()

    def __init__(self, text: str | bytes, *, as_yaml_1_1: bool = False) -> None:
        super().__init__(text)
        if as_yaml_1_1:
            self.yaml_implicit_resolvers = yaml.SafeLoader.yaml_implicit_resolvers
            self.yaml_constructors = yaml.SafeLoader.yaml_constructors

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """Build an integer, in which a leading zero does not mean octal."""
        digits = node.value.replace("_", "")
        return int(digits, 10 if digits.lstrip("+-").isdecimal() else 0)


Loader.add_constructor(_TAG + "int", Loader.construct_integer)


class Dumper(yaml.SafeDumper):
    """Writes YAML with quotes around each text that `Loader` would take for another type."""

    yaml_implicit_resolvers = Loader.yaml_implicit_resolvers


def load_yaml(text: str | bytes, *, as_yaml_1_1: bool = False) -> Any:
    """Parse a document into plain values, or raise a ValueError. A key that is given twice is an error.

    With `as_yaml_1_1`, the words `yes`, `no`, `on` and `off` are booleans.
    """
    try:
        check_size(text, max_depth=_MAX_DEPTH, max_nodes=_MAX_NODES)
        loader = Loader(text, as_yaml_1_1=as_yaml_1_1)
        root = loader.get_single_node()
        if root is None:
            return None
        if key := repeated_key(root):
            raise ValueError(f"the key {key.value!r} is given twice, the second time on line {key.start_mark.line + 1}")
        return loader.construct_document(root)
    except TooLarge as error:
        raise ValueError(f"its YAML {error}") from None
    except yaml.YAMLError as error:
        raise YamlSyntaxError(re.sub(r'\s+in "<\w+ string>",', " at", str(error))) from error


def repeated_key(node: yaml.Node) -> yaml.ScalarNode | None:
    """Return a key that comes twice in one mapping, at any depth. The parser would keep only its last value."""
    if isinstance(node, yaml.SequenceNode):
        return next(filter(None, map(repeated_key, node.value)), None)
    if not isinstance(node, yaml.MappingNode):
        return None
    seen = set()
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                return key
            seen.add(key.value)
        if nested := repeated_key(value):
            return nested
    return None


def check_size(text: str | bytes, *, max_depth: int, max_nodes: int) -> None:
    """Raise `TooLarge` if a document is over a limit. An alias counts as all the nodes that it stands for.

    This reads only the parser's stream of events, so nothing has been built yet.
    """
    brackets = rf"[\[{{]{{{max_depth}}}"
    # The parser gives up on a long run of brackets before its first event.
    if isinstance(text, str) and re.search(brackets, text):
        raise TooLarge("is nested too deeply")
    size_of_anchor: dict[str, float] = {}
    open_collections: list[tuple[str, float]] = []
    count = 0.0
    for event in yaml.parse(text, Loader):
        anchor = getattr(event, "anchor", None) or ""
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((anchor, count))
            size_of_anchor[anchor] = max_nodes  # Until the collection ends, an alias to it is a loop.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before = open_collections.pop()
            size_of_anchor[anchor] = count - count_before
        elif isinstance(event, yaml.ScalarEvent):
            extra = len(event.value) / _CHARACTERS_PER_NODE
            count += extra
            size_of_anchor[anchor] = 1 + extra
        count += size_of_anchor.get(anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > max_nodes:
            raise TooLarge("grows too large")
        if len(open_collections) > max_depth:
            raise TooLarge("is nested too deeply")
