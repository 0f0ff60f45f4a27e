"""Stops and removes one fleet's units on a host. This works even if the installation there is old or damaged."""

from __future__ import annotations

import glob
import os
import shutil
import subprocess
import time
from collections.abc import Mapping

from fleet.hosts.bootstrap.problem import Problem

_JOB_SECONDS = 60


def folders(env: Mapping[str, str]) -> list[str]:
    """Return the folders in which the user's manager may have unit files of ours."""
    configs = dict.fromkeys([f"{env['HOME']}/.config", env.get("XDG_CONFIG_HOME") or f"{env['HOME']}/.config"])
    runtime = [f"{env['XDG_RUNTIME_DIR']}/systemd/{name}" for name in ("user", "user.control", "transient")]
    return [*(f"{config}/systemd/user" for config in configs), *runtime]


def is_running(unit: str, env: Mapping[str, str]) -> bool:
    """Return whether a unit is running. A start or a restart that systemd has queued is waited for."""
    deadline = time.monotonic() + _JOB_SECONDS
    while _systemctl(env, "show", "--value", "--property=Job", unit).strip() and time.monotonic() < deadline:
        time.sleep(0.1)
    return _systemctl(env, "is-active", unit, may_fail=True).strip() == "active"


def stop(name: str, env: Mapping[str, str]) -> None:
    """Stop every unit whose name begins with the fleet's name, and end the processes that those units leave."""
    if not _has_manager(env):
        return
    patterns = _patterns(name)
    services = _systemctl(env, "list-units", "--all", "--plain", "--no-legend", f"{name}*.service").splitlines()
    _systemctl(env, "stop", *patterns)
    # The tasks of Nomad's client outlive its unit on purpose.
    for line in services:
        _systemctl(env, "kill", "--signal=KILL", line.split()[0], may_fail=True)
    _systemctl(env, "reset-failed", *patterns, may_fail=True)


def remove(name: str, env: Mapping[str, str]) -> None:
    """Stop the fleet's units, and delete their files and the fleet's runtime folder."""
    stop(name, env)
    paths = [f"{env['XDG_RUNTIME_DIR']}/{name}"]
    for folder in map(glob.escape, folders(env)):
        for pattern in _patterns(name):
            paths += [*glob.glob(f"{folder}/{pattern}"), *glob.glob(f"{folder}/*.wants/{pattern}")]
    for path in paths:
        delete(path)
    if _has_manager(env):
        _systemctl(env, "daemon-reload")


def delete(path: str) -> None:
    """Delete a file or a folder, even where a worker has taken away our permissions. No link is followed."""
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    elif os.path.isdir(path):
        os.chmod(path, 0o700)
        for parent, subfolders, _ in os.walk(path):
            for subfolder in (os.path.join(parent, name) for name in subfolders):
                if not os.path.islink(subfolder):
                    os.chmod(subfolder, 0o700)
        shutil.rmtree(path)


def _patterns(name: str) -> list[str]:
    # The second pattern matches the fleet's slice.
    return [f"{name}*", name.replace("-", "_") + "*"]


def _has_manager(env: Mapping[str, str]) -> bool:
    return os.path.exists(f"{env['XDG_RUNTIME_DIR']}/systemd/private")


def _systemctl(env: Mapping[str, str], *arguments: str, may_fail: bool = False) -> str:
    command = ["systemctl", "--user", *arguments]
    finished = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if finished.returncode != 0 and not may_fail:
        raise Problem(f"`{' '.join(command)}` failed: {finished.stderr.strip()}")
    return finished.stdout
