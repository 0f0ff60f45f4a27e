"""Keeps a field's stored name when the field is renamed, so that every release reads the same records."""

from __future__ import annotations

from typing import Any

from pydantic import ConfigDict, Field

# A model that has a field with `stored_as` needs this as its `model_config`.
KEEPS_STORED_NAMES = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def stored_as(name: str) -> Any:
    """Name the key under which a field is stored, in the field's `Annotated` type."""
    return Field(alias=name)
