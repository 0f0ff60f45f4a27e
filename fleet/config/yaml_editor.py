"""Changes the values in a YAML text, and keeps its comments, order and quotes."""

from __future__ import annotations

import io
from typing import Any

from fleet.wire import Json


def with_values(text: str, document: Json) -> str:
    """Return the text with only those changes that make it hold the document."""
    stream = io.StringIO()
    _round_trip().dump(_updated(parse(text), document), stream)
    return stream.getvalue()


def parse(text: str) -> Any:
    """Parse a text into maps and lists that remember their layout, or raise a ValueError."""
    from ruamel.yaml.error import YAMLError  # `_round_trip` says why this is imported late.

    try:
        return _round_trip().load(text)
    except (YAMLError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _updated(written: Any, wanted: Any) -> Any:
    """Return the value `wanted`, reusing the unchanged parts of the parsed value `written` to keep their layout."""
    if not (isinstance(written, dict) and isinstance(wanted, dict)):
        is_same = written == wanted and isinstance(written, bool) == isinstance(wanted, bool)
        return written if is_same else wanted
    for key in [key for key in written if key not in wanted]:
        del written[key]
    for key, value in wanted.items():
        updated = _updated(written.get(key), value)
        # Assigning a value that has not changed would copy it out of a `<<` merge.
        if key not in written or updated is not written[key]:
            written[key] = updated
    return written


def _round_trip() -> Any:
    # Importing ruamel takes about 30 ms, which a command that only reads the config should not pay.
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes = True
    return yaml
