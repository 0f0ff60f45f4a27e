"""Finds the user's own copy of Nomad, which agent-fleet does not ship."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from fleet.errors import ErrorCode, FleetError

# A reservation's job has a `disconnect` block, which earlier releases lack.
OLDEST_VERSION = (1, 8)
_TESTED_VERSION = "1.11.3"
_SECONDS_TO_ANSWER = 60
_HOW_TO_GET_IT = (
    f"put Nomad {_TESTED_VERSION} on PATH, for example in ~/.local/bin. It is one file, from "
    f"https://developer.hashicorp.com/nomad/install or from conda-forge (nomad={_TESTED_VERSION}). "
    "Nomad is under the Business Source License 1.1, which allows production use except in a paid product that "
    "competes with it"
)


def find(env: Mapping[str, str]) -> str:
    """Return the path of `nomad` on an environment's PATH. Refuse a copy that is too old or does not run."""
    folders = [folder for folder in env.get("PATH", "").split(":") if os.path.isabs(folder)]
    path = shutil.which("nomad", path=":".join(folders))
    if path is None:
        message = "cannot find `nomad` on PATH, and a fleet with several hosts needs it on each machine"
        raise FleetError(ErrorCode.HOST_SETUP, message, _HOW_TO_GET_IT)
    check_version(_stated_version(path, env), path)
    return path


def check_version(version: str, subject: str) -> None:
    """Refuse a version of Nomad that is too old. `subject` names the program or the node that has it."""
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if numbers < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        message = f"{subject} has Nomad {version}, and agent-fleet needs {oldest} or later"
        raise FleetError(ErrorCode.HOST_SETUP, message, _HOW_TO_GET_IT)


def _stated_version(path: str, env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            [path, "version"],
            env={**env, "CHECKPOINT_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FleetError(ErrorCode.HOST_SETUP, f"cannot run {path}: {error}", _HOW_TO_GET_IT) from None
    found = re.search(r"^Nomad v(\d+\.\d+\S*)", done.stdout, re.MULTILINE)
    if found is None:
        output = (done.stdout + done.stderr).strip()[:200]
        message = f"`{path} version` did not print a version of Nomad, but {output!r}"
        raise FleetError(ErrorCode.HOST_SETUP, message, _HOW_TO_GET_IT)
    return found[1]
