"""Defines the `config` commands that read the settings. None of them needs a daemon, or starts one."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.config import ConfigChangeResult, ConfigResult, ConfigValidationResult, ConfigValueResult
from fleet.services import config
from fleet.services.local_context import LocalContext

Key = Annotated[str, Arg("The key of the setting, with dots between its parts, such as `routing.preference`.")]


@command("config", where="here", reads=True)
def show(context: LocalContext) -> ConfigResult:
    """Show the settings that are in effect, and where each one came from."""
    return config.show(context)


@command("config get", where="here", served="people", reads=True)
def get(context: LocalContext, key: Key) -> ConfigValueResult:
    """Print the value that is in effect for one setting."""
    return config.get(context, key)


@command("config set", where="here", served="people")
def set_value(
    context: LocalContext,
    key: Key,
    value: Annotated[
        str,
        Arg("The new value. It is read as YAML, so it can be `5`, `true`, `opus` or `[codex, claude]`, for example."),
    ],
) -> ConfigChangeResult:
    """Change one setting in the config file.

    The file is rewritten only if the result is valid.
    """
    return config.set_value(context, key, value)


@command("config unset", where="here", served="people")
def unset(context: LocalContext, key: Key) -> ConfigChangeResult:
    """Remove one setting from the config file, so that its default applies."""
    return config.unset(context, key)


@command("config validate", where="here", reads=True)
def validate(context: LocalContext) -> ConfigValidationResult:
    """Check the config file, your harness files, your permission profiles and the current project's file."""
    return config.validate(context)
