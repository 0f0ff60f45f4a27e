"""Tells whether an optional part of agent-fleet is installed, and which command would install it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import json
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

_DISTRIBUTION = "agent-fleet"
_MODULES = {
    "bedrock": ("botocore",),
    "vertex": ("google.auth", "requests"),
    "otel": ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http"),
}


def is_installed(extra: str) -> bool:
    """Return whether the libraries of an extra can be imported. This imports none of them."""
    try:
        return all(map(importlib.util.find_spec, _MODULES[extra]))
    except ModuleNotFoundError:
        return False


def install_command(extra: str) -> str:
    """Return the command that adds an extra to this installation, and keeps the extras that it has."""
    wanted = ",".join(name for name in _MODULES if name == extra or is_installed(name))
    requirement = f"{_DISTRIBUTION}[{wanted}]"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, KeyError, ValueError):
        # This file exists only if the package came from a folder or a repository, and not from an index.
        origin = json.loads(importlib.metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "")
        if origin["url"].startswith("file:"):
            requirement = f"{unquote(urlsplit(origin['url']).path)}[{wanted}]"
        else:
            requirement += f" @ {'git+' if 'vcs_info' in origin else ''}{origin['url']}"
    if Path(sys.prefix, "uv-receipt.toml").exists():
        return shlex.join(["uv", "tool", "install", "--force", requirement])
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return shlex.join(["pipx", "install", "--force", requirement])
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", requirement])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, requirement])
