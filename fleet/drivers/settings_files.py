"""Reads a harness's own settings files, and turns a broken file into an error that names it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from fleet.config.syntax import parse_json
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json


def read_json(path: Path) -> Json:
    """Read a harness's JSON settings, which may have comments. A missing file gives no settings."""
    return read_settings(path, parse_json)


def read_settings(path: Path, parse: Callable[[str], object]) -> Json:
    """Read a harness's settings with this parser. A missing file gives none, and a broken one is an error."""
    if not path.exists():
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = parse(text) if text.strip() else {}
        if not isinstance(settings, dict):
            raise ValueError("expected an object at the top")
    except (OSError, ValueError) as error:
        hint = "correct that file; without its settings the worker might use another provider"
        raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot read {path}: {error}", hint) from error
    return settings
