"""Describes the config file without reading it, so that these commands are quick and work with a broken config."""

from __future__ import annotations

from fleet.config import file as config_file
from fleet.config.keys import Config
from fleet.results.config import ConfigPathResult
from fleet.services.local_context import LocalContext
from fleet.wire import Json


def locate(context: LocalContext) -> ConfigPathResult:
    """Return the path of the config file in use, and whether that file exists."""
    path = config_file.find(context.paths.config, context.env).path
    return ConfigPathResult(path=str(path), exists=path.exists())


def schema() -> Json:
    """Return the JSON Schema of the config file."""
    return Config.model_json_schema()
