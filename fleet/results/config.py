"""Defines the results of the `config` commands."""

from __future__ import annotations

from typing import Any

from fleet.results.base import Result


class SettingView(Result):
    """Shows one effective setting. Its source is the path of the config file, or "default"."""

    key: str
    value: Any
    source: str
    in_effect: bool


class ConfigResult(Result):
    """Lists every effective setting."""

    path: str
    settings: list[SettingView]
    warnings: list[str]


class ConfigValueResult(Result):
    """Gives one effective setting, or a whole section of them."""

    key: str
    value: Any


class ConfigChangeResult(Result):
    """Names the config file that was rewritten."""

    path: str
    warnings: list[str]


class ConfigPathResult(Result):
    """Names the config file in use."""

    path: str
    exists: bool


class ConfigValidationResult(Result):
    """Reports that the config is valid. An invalid config is an error instead."""

    path: str
    valid: bool
    warnings: list[str]
