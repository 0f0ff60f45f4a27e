"""Where a fleet keeps its files, and what it calls its units."""

from __future__ import annotations

import os
import pwd
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet import __version__

TEMPORARY = "agent-fleet-temporary-"
PACKAGE = Path(__file__).resolve().parent


def data_folder(name: str) -> Path:
    """One of the folders that a wheel holds inside the package, and a checkout beside it."""
    packaged = PACKAGE / "data" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name


def build_stamp() -> list[int]:
    """Orders two installations. The file time tells apart two builds of one version."""
    release = [int(part) for part in __version__.split(".")[:3] if part.isdigit()]
    return [*release, int((PACKAGE / "__init__.py").stat().st_mtime)]


def account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:  # Containers often run as a uid that has no account.
        return Path("/nonexistent")


def start_ticks(pid: int) -> int | None:
    """With its PID, this tells a process from every other. None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else int(fields[19])


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or account_home()).resolve()


def expand(paths: Iterable[str], home: Path) -> list[Path]:
    return [home / path[2:] if f"{path}/".startswith("~/") else Path(path) for path in paths]


def read_small_file(path: Path) -> str:
    """The start of a file that a worker may have made, or "" if it can't be read."""
    try:
        # Opening a FIFO would hang.
        with open(path, errors="replace", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return file.read(2**20).replace("\0", "") if os.path.isfile(file.fileno()) else ""
    except OSError:
        return ""


def decode_file(raw: bytes) -> str:
    """UTF-8, or UTF-16 where it has the byte-order mark that Windows tools write."""
    return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def tail(path: Path, lines: int = 10) -> str:
    """The end of a log file, for an error message."""
    try:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])
    except OSError:
        return ""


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
    """Delete a folder, even where a worker or systemd has taken away our permissions. Follows no link."""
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
    """One fleet: its folders, and the name that its units start with."""

    name: str
    state: Path
    config: Path

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> FleetPaths:
        if folder := env.get("AGENT_FLEET_HOME"):
            state = config = Path(folder).expanduser().resolve()
        else:
            state = _xdg_folder(env, "XDG_STATE_HOME", ".local/state")
            config = _xdg_folder(env, "XDG_CONFIG_HOME", ".config")
        # The name follows the state, so that no two databases ever claim the same units.
        usual = state == (account_home() / ".local/state/agent-fleet").resolve()
        return cls("agent-fleet" if usual else f"agent-fleet-{zlib.crc32(bytes(state)):08x}", state, config)

    @property
    def database(self) -> Path:
        return self.state / "state.db"

    @property
    def daemon_log(self) -> Path:
        return self.state / "daemon.log"

    @property
    def launcher(self) -> Path:
        """The script through which our own units start. It waits while an upgrade replaces the package."""
        return self.state / "launcher.py"

    @property
    def worker_units(self) -> str:
        return self.worker_units_of("*")

    def worker_units_of(self, worker_id: str) -> str:
        """A pattern that is exact about the run's id, so that those of `api` are not those of `api-2`."""
        return self.worker_unit(worker_id, "[0-9a-f]" * 12)

    def worker_unit(self, worker_id: str, run_id: str) -> str:
        return f"{self.name}-worker-{worker_id}-{run_id}.service"

    @property
    def proxy_units(self) -> str:
        return self.proxy_unit("*")

    def proxy_unit(self, run_id: str) -> str:
        return f"{self.name}-proxy-{run_id}.service"

    @property
    def slice(self) -> str:
        # To systemd a dash means "inside", which would put every fleet inside the usual one.
        return f"{self.name.replace('-', '_')}.slice"

    def worker_of_unit(self, unit: str) -> str:
        return unit.removeprefix(f"{self.name}-worker-").rpartition("-")[0]

    def conversation_folder(self, worker_id: str, conversation: str) -> Path:
        return self.state / "workers" / worker_id / conversation

    def artifact_folder(self, worker_id: str, conversation: str) -> Path:
        return self.conversation_folder(worker_id, conversation) / "artifacts"

    def cache_folder(self, repository: str) -> Path:
        import hashlib

        return self.state / "caches" / hashlib.sha256(os.fsencode(repository)).hexdigest()[:16]

    @property
    def workspaces(self) -> Path:
        return self.state / "workspaces"

    def spawn_folder(self, spawn_id: str) -> Path:
        """Holds the caller's variables, for each run to come. It is deleted when the worker ends."""
        return self.state / "spawns" / spawn_id

    @property
    def is_temporary(self) -> bool:
        """The mark of a fleet that has the folder above its state to itself, and ends with the command that made it."""
        return (self.state / "temporary").exists() and self.state.parent.name.startswith(TEMPORARY)

    def run_folder(self, run_id: str) -> Path:
        """Holds a run's secrets, and is deleted when the run ends."""
        return self.state / "runs" / run_id

    def run_runtime_dir(self, runtime: Path, run_id: str) -> Path:
        """What one run's unit needs at a short and plain path. Its sandbox shows this, read-only."""
        return runtime / self.name / "runs" / run_id

    def daemon_lock(self, runtime: Path) -> Path:
        """Held while a daemon is serving. Connecting to its socket would not tell, since that starts one."""
        return runtime / self.name / "daemon.lock"

    def owner_socket(self, runtime: Path) -> Path:
        return runtime / self.name / "owner.sock"

    def worker_socket(self, runtime: Path) -> Path:
        return runtime / self.name / "gateway" / "worker.sock"


def _xdg_folder(env: Mapping[str, str], variable: str, default: str) -> Path:
    base = env.get(variable, "")
    return ((Path(base) if base.startswith("/") else user_home(env) / default) / "agent-fleet").resolve()
