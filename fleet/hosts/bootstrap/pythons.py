"""Finds the Python with which agent-fleet runs on a host."""

from __future__ import annotations

import glob
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from fleet.hosts.bootstrap.problem import Problem

_OLDEST = [3, 11]
# A virtual environment is passed over for the Python behind it, since its owner may delete it at any time.
_DESCRIBE = (
    "import json, os, sys, sysconfig, venv;"
    "print(json.dumps({'path': os.path.realpath(getattr(sys, '_base_executable', sys.executable)),"
    "'version': sys.version_info[:3], 'abi': sysconfig.get_config_var('EXT_SUFFIX')}))"
)
_HOW_TO_INSTALL = "install Python 3.11 or later there; without root: uv python install 3.13"


def choose(env: Mapping[str, str], home_abi: str, home_name: str) -> dict[str, Any]:
    """Return the path, version and ABI of a usable Python. Prefer one that can load the home's compiled packages."""
    usable, too_old = [], []
    for path in sorted(dict.fromkeys(_candidates(env)), key=lambda each: os.path.basename(each) != home_name):
        python = _describe(path, env)
        if python is None:
            continue
        if python["version"] < _OLDEST:
            too_old.append(".".join(map(str, python["version"])))
        elif python["abi"] == home_abi:
            return python
        else:
            usable.append(python)
    if not usable:
        found = f"it has only Python {', '.join(sorted(set(too_old)))}" if too_old else "none was found"
        raise Problem(f"agent-fleet needs Python 3.11 or later with its venv module, and {found}", _HOW_TO_INSTALL)
    return usable[0]


def _candidates(env: Mapping[str, str]) -> Iterator[str]:
    # The system's Python comes first, because a version manager deletes its own when the user upgrades.
    folders = ["/usr/bin", *env["PATH"].split(":"), f"{env['HOME']}/.local/bin"]
    folders += glob.glob(glob.escape(env["HOME"]) + "/.local/share/uv/python/*/bin")
    for folder in filter(os.path.isabs, folders):
        for path in sorted(glob.glob(glob.escape(folder) + "/python3*")):
            if re.fullmatch(r"python3(\.\d+)?", os.path.basename(path)):
                yield path


def _describe(path: str, env: Mapping[str, str]) -> dict[str, Any] | None:
    try:
        command = [path, "-I", "-c", _DESCRIBE]
        finished = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return dict(json.loads(finished.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
