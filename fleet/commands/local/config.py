"""Defines the `config` commands that read the settings. None of them needs a daemon, or starts one."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.config import ConfigChangeResult, ConfigResult, ConfigValidationResult, ConfigValueResult
from fleet.services import config
from fleet.services.local_context import LocalContext

Key = Annotated[str, Arg("A key, with dots between its parts: routing.preference.")]


@command("config", where="here", reads=True)
def show(context: LocalContext) -> ConfigResult:
    """Show the effective settings, and where each came from."""
    return config.show(context)


@command("config get", where="here", served="people", reads=True)
def get(context: LocalContext, key: Key) -> ConfigValueResult:
    """Print one effective setting."""
    return config.get(context, key)


@command("config set", where="here", served="people")
def set_value(
    context: LocalContext, key: Key, value: Annotated[str, Arg("Read as YAML: 5, true, opus, [codex, claude].")]
) -> ConfigChangeResult:
    """Change one setting. The file is rewritten only if the result is valid."""
    return config.set_value(context, key, value)


@command("config unset", where="here", served="people")
def unset(context: LocalContext, key: Key) -> ConfigChangeResult:
    """Take one setting out of the file, so that its default holds."""
    return config.unset(context, key)


@command("config validate", where="here", reads=True)
def validate(context: LocalContext) -> ConfigValidationResult:
    """Check the config file and your harness and permission files."""
    return config.validate(context)
