"""Finds the native program behind Codex's npm launcher, so that a worker does not have to start Node first.

The launcher only finds that program and tells it which package manager to suggest for updates. Starting Node for this
takes about a fifth of Codex's whole start.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

_PLATFORMS = {"x86_64": "x64", "aarch64": "arm64"}
# The launchers of packages with other layouts also changed the PATH, or may do more in the future.
_KNOWN_LAYOUT = 1


def behind_launcher(command: Path) -> Path | None:
    """Return the program that a command would start, if the command is npm's launcher in a layout that we know."""
    launcher, machine = Path(os.path.realpath(command)), os.uname().machine
    if launcher.parts[-4:] != ("@openai", "codex", "bin", "codex.js") or machine not in _PLATFORMS:
        return None
    package = launcher.parents[1]
    name = f"codex-linux-{_PLATFORMS[machine]}"
    # Node looks first among the package's own dependencies, and then beside the package.
    for folder in (package / "node_modules/@openai" / name, package.with_name(name)):
        if folder.exists():
            return _program_in(folder / f"vendor/{machine}-unknown-linux-musl", package)
    return None


def _program_in(vendor: Path, package: Path) -> Path | None:
    """Return the program in a platform's folder, if the folder describes itself as belonging to this package."""
    try:
        layout = json.loads((vendor / "codex-package.json").read_bytes())
        version = json.loads((package / "package.json").read_bytes())["version"]
        is_known = layout["layoutVersion"] == _KNOWN_LAYOUT and layout["version"] == version
        program = vendor / layout["entrypoint"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return program if is_known and os.access(program, os.X_OK) else None
