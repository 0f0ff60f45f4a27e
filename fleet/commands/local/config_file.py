"""Defines the `config` commands that do not read the settings. They have their own module so that they start sooner."""

from __future__ import annotations

from fleet.commands.registry import command
from fleet.results.config import ConfigPathResult
from fleet.services import config_file
from fleet.services.local_context import LocalContext
from fleet.wire import Json


@command("config path", where="here", reads=True)
def path(context: LocalContext) -> ConfigPathResult:
    """Print the path of the config file, even if the file does not exist yet."""
    return config_file.locate(context)


@command("config schema", where="here", served="people", reads=True)
def schema(context: LocalContext) -> Json:
    """Print the JSON Schema of the config file."""
    return config_file.schema()
