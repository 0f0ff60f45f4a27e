"""Says where a fleet keeps its files and what it calls its units, and has the helpers for reading and writing files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet import locations
from fleet.locations import build_stamp as build_stamp
from fleet.locations import start_ticks as start_ticks

TEMPORARY = "agent-fleet-temporary-"
PACKAGE = Path(locations.PACKAGE)
_MAX_LOG_BYTES = 2**20


def data_folder(name: str) -> Path:
    """Return a folder of data files, which is inside the package in a wheel and beside it in a checkout."""
    packaged = PACKAGE / "data" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name


def account_home() -> Path:
    """Return the home folder of this process's account, whatever HOME says."""
    return Path(locations.account_home())


def user_home(env: Mapping[str, str]) -> Path:
    """Return the home folder that an environment names."""
    return Path(env.get("HOME") or account_home()).resolve()


def expand(paths: Iterable[str], home: Path) -> list[Path]:
    """Turn texts into paths, with a leading `~` as this home folder."""
    return [home / path[2:] if f"{path}/".startswith("~/") else Path(path) for path in paths]


def read_small_file(path: Path) -> str:
    """Return the start of a file that a worker may have made, or "" if it cannot be read."""
    try:
        # Opening a FIFO would hang.
        with open(path, errors="replace", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return file.read(2**20).replace("\0", "") if os.path.isfile(file.fileno()) else ""
    except OSError:
        return ""


def decode_file(raw: bytes) -> str:
    """Decode a file as UTF-8, or as UTF-16 if it has the byte-order mark that Windows tools write."""
    return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def tail(path: Path, lines: int = 10) -> str:
    """Return the end of a log file, for an error message."""
    try:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])
    except OSError:
        return ""


def trim_log(log: Path) -> None:
    """Cut a log file that has grown past its limit back to its last lines."""
    try:
        if log.stat().st_size > _MAX_LOG_BYTES:
            log.write_text(tail(log, 50) + "\n")  # The file is not replaced, since its writer has it open.
    except OSError:
        pass  # The log may have gone with its run.


def write_atomically(path: Path, text: str, *, sync: bool = True) -> None:
    """Replace a file whole, so that even a power cut leaves the old text or the new. Only its owner can read it.

    Pass `sync=False` for a file that need not survive a power cut, which saves waiting for the disk.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The name is random, since two threads may write one file, and so may two processes in different PID namespaces.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def delete_tree(folder: Path) -> None:
    """Delete a folder, even where a worker or systemd has taken away our permissions. No link is followed."""
    import contextlib
    import shutil

    with contextlib.suppress(OSError):
        if folder.is_symlink() or folder.is_file():
            return folder.unlink()
        os.chmod(folder, 0o700)
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    return shutil.rmtree(folder, ignore_errors=True)


class FleetPaths(NamedTuple):
    """Names the folders, files and units of one fleet."""

    name: str
    state: Path
    config: Path

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> FleetPaths:
        """Return the paths of the fleet that an environment selects."""
        name, state, config = locations.fleet_of(env)
        return cls(name, Path(state), Path(config))

    @property
    def database(self) -> Path:
        """Return the path of the state database."""
        return self.state / "state.db"

    @property
    def daemon_log(self) -> Path:
        """Return the path of the daemon's log."""
        return self.state / "daemon.log"

    @property
    def web_settings(self) -> Path:
        """Return the file with the options and variables of the web server's unit, if that unit is installed."""
        return self.state / "web/unit.json"

    @property
    def launcher(self) -> Path:
        """Return the script through which our own units start. It waits while an upgrade replaces the package."""
        return self.state / "launcher.py"

    @property
    def worker_units(self) -> str:
        """Return a pattern that matches the unit of every worker."""
        return self.worker_units_of("*")

    def worker_units_of(self, worker_id: str) -> str:
        """Return a pattern for one worker's units. That of `api` does not match the units of `api-2`."""
        return self.worker_unit(worker_id, "[0-9a-f]" * 12)

    def worker_unit(self, worker_id: str, run_id: str) -> str:
        """Return the name of a run's unit."""
        return f"{self.name}-worker-{worker_id}-{run_id}.service"

    @property
    def proxy_units(self) -> str:
        """Return a pattern that matches the unit of every network proxy."""
        return self.proxy_unit("*")

    def proxy_unit(self, run_id: str) -> str:
        """Return the name of the unit of a run's network proxy."""
        return f"{self.name}-proxy-{run_id}.service"

    @property
    def slice(self) -> str:
        """Return the name of the slice that holds the fleet's workers."""
        # To systemd a dash means "inside", which would put every fleet inside the usual one.
        return f"{self.name.replace('-', '_')}.slice"

    def worker_of_unit(self, unit: str) -> str:
        """Return the id of the worker that a unit belongs to."""
        return unit.removeprefix(f"{self.name}-worker-").rpartition("-")[0]

    def run_of_unit(self, unit: str) -> str:
        """Return the id of the run that a worker's unit is for."""
        return unit.removesuffix(".service").rpartition("-")[2]

    def conversation_folder(self, worker_id: str, conversation: str) -> Path:
        """Return the folder that holds a conversation's home, role and artifacts."""
        return self.state / "workers" / worker_id / conversation

    def artifact_folder(self, worker_id: str, conversation: str) -> Path:
        """Return the folder in which a worker can leave files for its manager."""
        return self.conversation_folder(worker_id, conversation) / "artifacts"

    def cache_folder(self, repository: str) -> Path:
        """Return the folder of the package caches that a repository's workers share."""
        import hashlib

        return self.state / "caches" / hashlib.sha256(os.fsencode(repository)).hexdigest()[:16]

    @property
    def workspaces(self) -> Path:
        """Return the folder that holds every private workspace."""
        return self.state / "workspaces"

    def spawn_folder(self, spawn_id: str) -> Path:
        """Return the folder that keeps a spawn's variables for its later runs. It is deleted when the worker ends."""
        return self.state / "spawns" / spawn_id

    @property
    def is_temporary(self) -> bool:
        """Return whether this fleet is in a folder of its own, and ends with the command that made it."""
        return (self.state / "temporary").exists() and self.state.parent.name.startswith(TEMPORARY)

    def run_folder(self, run_id: str) -> Path:
        """Return the folder that holds a run's secrets. It is deleted when the run ends."""
        return self.state / "runs" / run_id

    def run_runtime_dir(self, runtime: Path, run_id: str) -> Path:
        """Return the folder for what a run needs at a short and plain path. Its sandbox shows it read-only."""
        return runtime / self.name / "runs" / run_id

    def daemon_lock(self, runtime: Path) -> Path:
        """Return the lock that a running daemon holds. Connecting to its socket to find out would start one."""
        return Path(locations.daemon_lock(self.name, str(runtime)))

    def owner_socket(self, runtime: Path) -> Path:
        """Return the socket on which the daemon serves the user's commands."""
        return Path(locations.owner_socket(self.name, str(runtime)))

    def worker_socket(self, runtime: Path) -> Path:
        """Return the socket on which the daemon serves shims and workers' commands."""
        # Live sandboxes have this folder mounted, so its name never changes.
        return runtime / self.name / "gateway" / "worker.sock"
