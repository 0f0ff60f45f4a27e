"""Calling the daemon. Only a first call, or a repair, needs more than a socket."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from fleet.errors import FleetError
from fleet.paths import Home, build_stamp, delete_tree, start_ticks, tail
from fleet.systemd.locate import Seat, is_own_folder, locate
from fleet.wire import Json, encode

_ACCEPT_SECONDS = 20
_ATTEMPTS = 4
# A daemon that held our request for this long was working, so its death doesn't count as a failed attempt.
_HEALTHY_SECONDS = 0.5


class _Broken(Exception):
    """The daemon must be put in place again before another try."""


class Client:
    def __init__(
        self,
        env: Mapping[str, str],
        on_note: Callable[[Json], None],
        manager: str | None = None,
        gateway: str | None = None,
    ) -> None:
        """`gateway` is the worker socket, for a client inside a worker."""
        self.env, self.gateway = env, gateway
        self.as_tool = False
        self._connection: socket.socket | None = None
        self._hung_up = False
        self.home = Home.from_environment(env)
        self.manager = manager or env.get("AGENT_FLEET_MANAGER") or None
        self.on_note = on_note
        self.watched = False
        # A request that is repeated gets its notes again.
        self._last_entry = 0
        self._told: list[Json] = []

    @functools.cached_property
    def seat(self) -> Seat:
        return locate(self.home, self.env)

    def call(self, command: str, arguments: Json) -> Json | None:
        """If the daemon dies meanwhile, the request goes to the next one, which picks up where it was."""
        request = {
            "command": command,
            "arguments": arguments,
            "id": os.urandom(6).hex(),
            "sentAt": time.time(),
            "build": build_stamp(),
            "cwd": self.cwd,
            "asTool": self.as_tool,
        }
        if not self.gateway:
            request |= {
                "manager": self.manager,
                "ancestors": _ancestors(),
                "env": dict(self.env),
                "watched": self.watched,
            }
            if self.seat.private and command in ("list", "adopt", "overview"):
                request["processes"] = {pid: start_ticks(int(pid)) or 0 for pid in os.listdir("/proc") if pid.isdigit()}
        failures = 0
        while failures < _ATTEMPTS:
            failures += 1
            accepted_at = None
            try:
                with self._connect() as connection, connection.makefile("rb") as answers:
                    self._connection = connection
                    if self._hung_up:
                        raise ConnectionAbortedError
                    self._send(connection, answers, request)
                    accepted_at = time.monotonic()
                    return self._read_result(connection, answers)
            except _Broken:
                self.set_up(replace=True)
            except ConnectionError:
                if self._hung_up:
                    raise FleetError("interrupted", "the call was cancelled, or made again") from None
                if accepted_at and time.monotonic() - accepted_at > _HEALTHY_SECONDS:
                    failures = 0
                elif self.gateway:
                    time.sleep(_HEALTHY_SECONDS * failures)
                elif failures > 1:
                    self.set_up(replace=True)
        raise self._daemon_error("the daemon keeps failing")

    def hang_up(self, *, waiting: bool = False) -> None:
        """From another thread. The daemon undoes what was tied to the call, which with `waiting` lasts until then."""
        self._hung_up = True
        with contextlib.suppress(OSError):
            if self._connection:
                self._connection.shutdown(socket.SHUT_WR if waiting else socket.SHUT_RDWR)

    @property
    def cwd(self) -> str | None:
        try:
            return os.getcwd()
        except FileNotFoundError:
            return None

    @property
    def set_up_lock(self) -> Path:
        return (self.seat.runtime.parent if self.seat.private else self.seat.runtime) / f"{self.home.name}.lock"

    def daemon_is_running(self) -> bool:
        try:
            with open(self.home.daemon_lock(self.seat.runtime)) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (OSError, FleetError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_set_up(self) -> bool:
        """Whether there is anything to shut down."""
        if self.seat.private:
            return is_own_folder(self.seat.runtime.parent) and _listens(str(self.seat.runtime / "bus"))
        return (self.seat.runtime / "systemd/user" / f"{self.home.name}.socket").exists()

    def take_down(self, *, with_timer: bool = True) -> None:
        """Remove our units, and end the private manager if there is one."""
        import asyncio

        from fleet.systemd import install, ownership, private

        asyncio.run(install.uninstall(self.home, self.seat, with_timer=with_timer))
        if self.seat.private:
            private.wait_until_gone(self.home)
        else:
            ownership.release(self.home, private=False)
        delete_tree(self.seat.runtime / self.home.name)
        self.set_up_lock.unlink(missing_ok=True)

    def _connect(self) -> socket.socket:
        if self.gateway:
            if connection := _try_to_connect(self.gateway):
                return connection
            raise ConnectionRefusedError
        path = str(self.home.owner_socket(self.seat.runtime))
        if self.seat.private:
            _claim_folder(self.seat)
        if connection := _try_to_connect(path):
            return connection
        self.set_up(replace=False)
        if connection := _try_to_connect(path):
            return connection
        raise self._daemon_error(f"cannot connect to the daemon at {path}")

    def _send(self, connection: socket.socket, answers: BinaryIO, request: Json) -> None:
        connection.settimeout(_ACCEPT_SECONDS)
        try:
            with contextlib.suppress(BrokenPipeError):  # It may have said why it won't read on.
                connection.sendall(encode(request))
            answer = _read(answers)
        except TimeoutError:
            raise self._daemon_error(f"the daemon did not answer in {_ACCEPT_SECONDS} s") from None
        if "outdated" in answer:
            raise _Broken
        if "error" in answer:
            raise FleetError.from_json(answer)
        connection.settimeout(None)

    def _read_result(self, connection: socket.socket, answers: BinaryIO) -> Json | None:
        try:
            while True:
                answer = _read(answers)
                if "error" in answer:
                    raise FleetError.from_json(answer)
                if "result" in answer:
                    return answer["result"]  # type: ignore[no-any-return]
                if "entry" in answer:
                    if answer["entry"]["seq"] <= self._last_entry:
                        continue
                    self._last_entry = answer["entry"]["seq"]
                elif answer in self._told:
                    continue
                else:
                    self._told.append(answer)
                self.on_note(answer)
        except KeyboardInterrupt:
            # Hang up, and stay until the daemon has undone what was tied to us. A second Ctrl-C leaves at once.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
                connection.settimeout(_ACCEPT_SECONDS)
                while connection.recv(2**16):
                    pass
            raise

    def set_up(self, *, replace: bool) -> None:
        import asyncio

        from fleet.systemd import install, private

        seat, home = self.seat, self.home
        with open(self.set_up_lock, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several first commands may come at once.
            if not replace and _listens(str(home.owner_socket(seat.runtime))):
                return
            if seat.private and not self.is_set_up():
                private.start(home, seat.runtime)
                started = "this machine was not booted with systemd, so a private systemd --user was started"
                self.on_note({"info": f"{started}. It stays until `agent_fleet shutdown`"})
            asyncio.run(install.install(home, seat))

    def _daemon_error(self, problem: str) -> FleetError:
        log = tail(self.home.daemon_log)
        hint = f"see {self.home.daemon_log}. `agent_fleet stop` and `agent_fleet shutdown` work without it"
        return FleetError("daemon", f"{problem}\n{log}".rstrip(), hint)


def _read(answers: BinaryIO) -> Json:
    line = answers.readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError
    return dict(json.loads(line))


def _try_to_connect(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _listens(path: str) -> bool:
    connection = _try_to_connect(path)
    if connection:
        connection.close()
    return connection is not None


def _claim_folder(seat: Seat) -> None:
    """Anyone can make a folder in /tmp, and a request holds the caller's whole environment."""
    folder = seat.runtime.parent
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    if not is_own_folder(folder) or folder.lstat().st_mode & 0o077:
        raise FleetError("no_systemd", f"cannot use {folder}: it is not yours alone", "remove it, or have it removed")


def _ancestors() -> list[Json]:
    """This process's ancestors, nearest first. The daemon knows which of the names are harnesses."""
    ancestors = []
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid > 0:
            with open(f"/proc/{pid}/stat", errors="replace") as stat, open(f"/proc/{pid}/cmdline", "rb") as cmdline:
                name, _, fields = stat.read().partition("(")[2].rpartition(")")
                program, script, *_ = map(os.path.basename, os.fsdecode(cmdline.read(8192) + b"\0").split("\0"))
            names = [name, program, *([script] if program.startswith(("node", "bun", "python")) else [])]
            ancestors.append({"pid": pid, "startTicks": int(fields.split()[19]), "names": names})
            pid = int(fields.split()[1])
    return ancestors
