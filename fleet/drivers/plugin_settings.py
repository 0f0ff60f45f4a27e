"""Gives a worker the files in which a harness's plugins keep their own settings, such as a guard's rules."""

from __future__ import annotations

import re
from collections.abc import Collection

from fleet.drivers.worker_setup import WorkerSetup

_SUFFIXES = (".json", ".jsonc", ".toml", ".yaml", ".yml")
# Logins, and the MCP servers' definitions with their keys, are not settings of a plugin.
_PRIVATE_NAME = re.compile(r"account|auth|cred|key|mcp|secret|token", re.I)
_BACKUP_MARK = re.compile(r"\.|[-_ ](?:\d|backup|bak|copy|old|orig)")
_MAX_BYTES = 2**18


def carry_plugin_settings(setup: WorkerSetup, harness_files: Collection[str]) -> None:
    """Show the settings files at the top of the user's harness folder, except `harness_files` and any logins."""
    own_stems = {name.partition(".")[0] for name in harness_files}
    for path in sorted(setup.source.glob("[!.]*")):
        is_private = _PRIVATE_NAME.search(path.name) or _PRIVATE_NAME.search(path.resolve().name)
        # A backup such as `models.old.json` has the same keys in it as the harness's own file.
        is_harness_file = _BACKUP_MARK.split(path.name)[0] in own_stems
        is_settings = path.suffix in _SUFFIXES and not is_harness_file and not is_private
        if is_settings and path.is_file() and path.stat().st_size <= _MAX_BYTES:
            setup.show(path)
