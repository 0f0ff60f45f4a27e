"""Calls the daemon over its socket, and puts the daemon's units in place when it is missing or out of date.

Only that set-up needs asyncio, D-Bus and `pathlib`. They are imported where it happens, so that other calls start
quickly. For the same reason, the sockets come from `_socket`, which `socket` only wraps.
"""

from __future__ import annotations

import _socket
import contextlib
import functools
import json
import math
import os
import time
from collections.abc import Callable, Mapping

from fleet import locations
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.quick_typing import TYPE_CHECKING
from fleet.wire import MAX_LINE_BYTES, Json, encode, is_on_another_host

if TYPE_CHECKING:
    from pathlib import Path

    from fleet.paths import FleetPaths
    from fleet.systemd.locate import UserManager

# A daemon that works sends heartbeats. This is how long it may be silent before the client gives up or warns.
_SILENCE_SECONDS = 20
# The daemon may be silent for this long once the command's own --timeout has passed.
_GRACE_SECONDS = 5
_ATTEMPTS = 4
# A daemon that held our request for this long was working, so its death doesn't count as a failed attempt.
_HEALTHY_SECONDS = 0.5


class _DaemonOutdated(Exception):
    """Says that the daemon runs another build, and must be replaced before the next attempt."""


class _AnswerReader:
    """Reads the daemon's messages. Unlike a buffered file, it can be read again after a timeout."""

    def __init__(self, connection: _socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()
        self._searched = 0

    def read(self, silence_seconds: float | None) -> Json:
        """Return the next message. Raise TimeoutError if no byte arrives for this long."""
        self._connection.settimeout(silence_seconds)
        while (end := self._unread.find(b"\n", self._searched)) < 0:
            self._searched = len(self._unread)
            if not (chunk := self._connection.recv(2**16)):
                raise ConnectionResetError
            self._unread += chunk
        line = self._unread[:end]
        del self._unread[: end + 1]
        self._searched = 0
        return dict(json.loads(line))


class _Request:
    """Holds the state of one call, over all of its attempts."""

    def __init__(self, document: Json, is_open_ended: bool) -> None:
        self.command: str = document["command"]
        self.is_open_ended = is_open_ended
        self.line = encode(document)
        self.was_sent = False
        self.was_accepted = False
        timeout = document["arguments"].get("timeout")
        self.timeout = float(timeout) if isinstance(timeout, int | float) and 0 <= timeout < 1e9 else math.inf
        self._deadline = time.monotonic() + self.timeout

    @property
    def is_overdue(self) -> bool:
        """Return whether the command's own timeout has passed."""
        return time.monotonic() >= self._deadline

    @property
    def silence_seconds(self) -> float:
        """Return how long to wait for the daemon's next sign of life."""
        return min(_SILENCE_SECONDS, max(_GRACE_SECONDS, self._deadline - time.monotonic()))


class Client:
    """Makes calls to the daemon for one caller, and passes on the notes that come before each result."""

    def __init__(
        self,
        env: Mapping[str, str],
        on_note: Callable[[Json], None],
        manager: str | None = None,
        worker_socket: str | None = None,
    ) -> None:
        """Make a client that acts as `manager` or, inside a worker, reaches the daemon at `worker_socket`."""
        self.env = env
        self.worker_socket = worker_socket
        # Whether this client's calls are an agent's tool calls.
        self.as_tool = False
        # This is set for a caller that acts in another folder than the process's own.
        self.folder: str | None = None
        self._connection: _socket.socket | None = None
        self._hung_up = False
        self._name, self._state, self._config = locations.fleet_of(env)
        self.manager = manager or env.get("AGENT_FLEET_MANAGER") or None
        self.on_note = on_note
        # Whether a person is there to see progress.
        self.watched = False
        # The daemon resends its notes when a request is repeated. These two record which notes were already passed on.
        self._last_entry_seq = 0
        self._seen_notes: set[str] = set()

    @property
    def paths(self) -> FleetPaths:
        """Return the paths of the fleet that this client calls."""
        from pathlib import Path

        from fleet.paths import FleetPaths

        return FleetPaths(self._name, Path(self._state), Path(self._config))

    @paths.setter
    def paths(self, paths: FleetPaths) -> None:
        self._name, self._state, self._config = paths.name, str(paths.state), str(paths.config)

    @property
    def user_manager(self) -> UserManager:
        """Return the systemd user manager that this fleet runs under."""
        from pathlib import Path

        from fleet.systemd.locate import UserManager

        runtime, private = self._manager
        return UserManager(Path(runtime), private)

    @user_manager.setter
    def user_manager(self, manager: UserManager) -> None:
        self._manager = str(manager.runtime), manager.private

    @functools.cached_property
    def _manager(self) -> tuple[str, bool]:
        """Return the user manager's runtime folder, and whether the manager is private."""
        return locations.user_manager(self._name, self.env)

    @property
    def _owner_socket(self) -> str:
        return locations.owner_socket(self._name, self._manager[0])

    def call(self, command: str, arguments: Json, *, is_open_ended: bool = False) -> Json | None:
        """Run a command in the daemon and return its result.

        If the daemon dies meanwhile, the request goes to the next one, which picks up where it was. A call that
        `is_open_ended` waits for as long as its user says, even for a silent daemon, since giving up on `run` would
        stop its worker.
        """
        request = _Request(self._request_document(command, arguments), is_open_ended)
        if len(request.line) > MAX_LINE_BYTES:
            problem = f"the request has {len(request.line):,} bytes; the limit is {MAX_LINE_BYTES:,}"
            hint = "put the text in a file in the workspace, and name that file"
            raise FleetError(ErrorCode.TOO_LARGE, problem, hint)
        failures = 0
        while failures < _ATTEMPTS:
            failures += 1
            accepted_at = tried_socket = None
            try:
                with contextlib.closing(self._connect()) as connection:
                    tried_socket = self._socket_identity()
                    self._connection = connection
                    answers = _AnswerReader(connection)
                    if self._hung_up:
                        raise ConnectionAbortedError
                    self._send(connection, answers, request)
                    accepted_at = time.monotonic()
                    return self._read_result(connection, answers, request)
            except _DaemonOutdated:
                self.set_up(replace=True, failed_socket=tried_socket)
            except ConnectionError:
                if self._hung_up:
                    raise FleetError(
                        ErrorCode.INTERRUPTED, "the call was cancelled, or a repeat of it took its place"
                    ) from None
                if accepted_at and time.monotonic() - accepted_at > _HEALTHY_SECONDS:
                    failures = 0
                elif self.worker_socket:
                    time.sleep(_HEALTHY_SECONDS * failures)
                elif 1 < failures < _ATTEMPTS:  # This ends the daemon, and only another attempt would start the next.
                    self.set_up(replace=True, failed_socket=tried_socket)
        raise self._no_result_error(request, "the daemon keeps failing")

    def hang_up(self, *, waiting: bool = False) -> None:
        """End the current call from another thread. The daemon then undoes whatever was tied to the call.

        With `waiting`, the call lasts until the daemon has done so.
        """
        self._hung_up = True
        with contextlib.suppress(OSError):
            if self._connection:
                self._connection.shutdown(_socket.SHUT_WR if waiting else _socket.SHUT_RDWR)

    @property
    def cwd(self) -> str | None:
        """Return the caller's working folder, or None if it has been deleted."""
        try:
            return self.folder or os.getcwd()
        except FileNotFoundError:
            return None

    @property
    def set_up_lock(self) -> Path:
        """Return the file that a client locks while it puts the daemon's units in place."""
        runtime = self.user_manager.runtime
        folder = runtime.parent if self.user_manager.private else runtime
        return folder / f"{self.paths.name}.lock"

    def daemon_is_running(self) -> bool:
        """Return whether a daemon holds its lock. This does not start one."""
        import fcntl

        try:
            with open(locations.daemon_lock(self._name, self._manager[0])) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (OSError, FleetError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_set_up(self) -> bool:
        """Return whether this fleet's daemon units, or its private user manager, are in place."""
        if self.user_manager.private:
            runtime = self.user_manager.runtime
            return locations.is_own_folder(runtime.parent) and _listens(str(runtime / "bus"))
        return (self.user_manager.runtime / "systemd/user" / f"{self.paths.name}.socket").exists()

    def take_down(self, *, with_timer: bool = True) -> None:
        """Remove our units, and end the private manager if there is one."""
        import asyncio

        from fleet.paths import delete_tree
        from fleet.systemd import install, ownership, private

        asyncio.run(install.uninstall(self.paths, self.user_manager, with_timer=with_timer))
        if self.user_manager.private:
            private.wait_until_gone(self.paths)
        else:
            ownership.release(self.paths, private=False)
        delete_tree(self.user_manager.runtime / self.paths.name)
        self.set_up_lock.unlink(missing_ok=True)

    def _request_document(self, command: str, arguments: Json) -> Json:
        """Build the JSON of a new request. A worker sends no identity, since the daemon knows it by its cgroup."""
        document = {
            "command": command,
            "arguments": arguments,
            "id": os.urandom(6).hex(),
            "sentAt": time.time(),
            "build": locations.build_stamp(),
            "cwd": self.cwd,
            "asTool": self.as_tool,
            "heartbeat": True,
        }
        if not self.worker_socket:
            document |= {
                "manager": self.manager,
                "ancestors": _ancestors(),
                "env": dict(self.env),
                "watched": self.watched,
            }
            _, is_private = self._manager
            if is_private and command in COMMANDS and "process_list" in COMMANDS[command].needs:
                document["processes"] = {
                    pid: locations.start_ticks(int(pid)) or 0 for pid in os.listdir("/proc") if pid.isdigit()
                }
        return document

    def _connect(self) -> _socket.socket:
        if self.worker_socket:
            if connection := _try_to_connect(self.worker_socket):
                return connection
            raise ConnectionRefusedError
        path = self._owner_socket
        runtime, is_private = self._manager
        if is_private:
            _claim_folder(os.path.dirname(runtime))
        if connection := _try_to_connect(path):
            return connection
        self.set_up(replace=False)
        if connection := _try_to_connect(path):
            return connection
        raise self._daemon_error(f"cannot connect to the daemon at {path}")

    def _send(self, connection: _socket.socket, answers: _AnswerReader, request: _Request) -> None:
        """Send a request, and return once the daemon has accepted it."""
        seconds = request.silence_seconds
        request.was_sent = True
        try:
            connection.settimeout(seconds)
            with contextlib.suppress(BrokenPipeError):  # The daemon may have sent an error before it stopped reading.
                connection.sendall(request.line)
            answer = answers.read(seconds)
        except TimeoutError:
            # The daemon runs a request only after it has sent its acceptance, which the shutdown now prevents. So
            # unless the acceptance has already arrived, the request will never run.
            connection.shutdown(_socket.SHUT_RDWR)
            with contextlib.suppress(OSError):
                request.was_accepted |= "accepted" in answers.read(0)
            raise self._silence_error(request, seconds) from None
        if "outdated" in answer:
            raise _DaemonOutdated
        if "error" in answer:
            raise FleetError.from_json(answer)
        request.was_accepted = True

    def _next_answer(self, answers: _AnswerReader, request: _Request) -> Json:
        """Return the daemon's next message that is not a heartbeat, or give up if the daemon stays silent."""
        while True:
            seconds = request.silence_seconds
            try:
                answer = answers.read(seconds)
            except TimeoutError:
                if request.is_overdue or not request.is_open_ended:
                    raise self._silence_error(request, seconds) from None
                self._note_once({"warning": f"the daemon has been silent for {_SILENCE_SECONDS} s; still waiting"})
            else:
                if "alive" not in answer:
                    return answer

    def _note_once(self, note: Json) -> None:
        key = json.dumps(note)
        if key not in self._seen_notes:
            self._seen_notes.add(key)
            self.on_note(note)

    def _read_result(self, connection: _socket.socket, answers: _AnswerReader, request: _Request) -> Json | None:
        """Return the request's result.

        Notes that come before it go to `on_note`, unless an earlier attempt got them.
        """
        try:
            while True:
                answer = self._next_answer(answers, request)
                if "error" in answer:
                    raise FleetError.from_json(answer)
                if "result" in answer:
                    return answer["result"]  # type: ignore[no-any-return]
                if "entry" not in answer:
                    self._note_once(answer)
                elif answer["entry"]["seq"] > self._last_entry_seq:
                    self._last_entry_seq = answer["entry"]["seq"]
                    self.on_note(answer)
        except KeyboardInterrupt:
            # Hang up, and wait until the daemon has cleaned up after this call. A second Ctrl-C exits at once.
            with contextlib.suppress(OSError):
                connection.shutdown(_socket.SHUT_WR)
                connection.settimeout(_SILENCE_SECONDS)
                while connection.recv(2**16):
                    pass
            raise

    def _socket_identity(self) -> tuple[int, int]:
        """Return the inode and ctime of the daemon's socket, which change whenever the daemon's units are replaced."""
        try:
            found = os.stat(self.worker_socket or self._owner_socket)
        except OSError:
            return 0, 0  # Another client is replacing it just now.
        return found.st_ino, found.st_ctime_ns

    def set_up(self, *, replace: bool, failed_socket: tuple[int, int] | None = None) -> None:
        """Install the daemon's systemd units, or with `replace`, reinstall them.

        `failed_socket` identifies the socket on which a call failed. If another client has replaced that socket since,
        its new units are kept.
        """
        import asyncio
        import fcntl

        from fleet.systemd import install, private

        user_manager, paths = self.user_manager, self.paths
        with open(self.set_up_lock, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several first commands may come at once.
            if failed_socket not in (None, self._socket_identity()):
                replace = False  # Otherwise two clients would go on ending each other's daemons.
            if not replace and _listens(str(paths.owner_socket(user_manager.runtime))):
                return
            if user_manager.private and not self.is_set_up():
                private.start(paths, user_manager.runtime)
                started = "this machine was not booted with systemd, so a private systemd --user was started"
                self.on_note({"info": f"{started}. It stays until `agent_fleet shutdown`"})
            asyncio.run(install.install(paths, user_manager))

    def _silence_error(self, request: _Request, seconds: float) -> FleetError:
        if request.is_overdue:
            problem = f"the timeout of {request.timeout:g} s has passed, and the daemon does not answer"
            return self._no_result_error(request, problem, code=ErrorCode.TIMEOUT)
        return self._no_result_error(request, f"the daemon did not answer in {seconds:.0f} s")

    def _no_result_error(self, request: _Request, problem: str, *, code: ErrorCode = ErrorCode.DAEMON) -> FleetError:
        """Return the error for a request that has no result, which says whether the request may have an effect."""
        if self.worker_socket and is_on_another_host(self.worker_socket):
            return _cut_off_error(request)
        if request.was_accepted:
            outcome = "was accepted, and may still be carried out: check its effect before you repeat it"
        else:
            outcome = "was not carried out, and will not be"
        error = self._daemon_error(f"{problem}. `{request.command}` {outcome}")
        return FleetError(code, error.message, error.hint, mayBeCarriedOut=request.was_accepted)

    def _daemon_error(self, problem: str) -> FleetError:
        if self.worker_socket:
            return FleetError(ErrorCode.DAEMON, problem, "try again later")
        from fleet.paths import tail

        log = tail(self.paths.daemon_log)
        hint = f"see {self.paths.daemon_log}. `agent_fleet stop` and `agent_fleet shutdown` work without a daemon"
        return FleetError(ErrorCode.DAEMON, f"{problem}\n{log}".rstrip(), hint)


def _cut_off_error(request: _Request) -> FleetError:
    """Return the error for a worker on another host. Its request may have arrived although the acceptance has not."""
    outcome = "may still be carried out" if request.was_sent else "was not carried out, and will not be"
    problem = f"this host is cut off from the agent-fleet daemon at the fleet's home. `{request.command}` {outcome}"
    hint = "check its effect before you repeat it" if request.was_sent else "try again later"
    return FleetError(ErrorCode.HOST_UNREACHABLE, problem, hint, mayBeCarriedOut=request.was_sent)


def _try_to_connect(path: str) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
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


def _claim_folder(folder: str) -> None:
    """Make the private manager's folder, and refuse it if another user could reach into it.

    Anyone can make a folder in /tmp, and a request holds the caller's whole environment.
    """
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, mode=0o700)
    if not locations.is_own_folder(folder) or os.lstat(folder).st_mode & 0o077:
        raise FleetError(
            ErrorCode.NO_SYSTEMD, f"cannot use {folder}: it is not yours alone", "remove it, or have it removed"
        )


def _ancestors() -> list[Json]:
    """Return this process's ancestors, nearest first, so that the daemon can find the caller's harness among them."""
    ancestors = []
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid > 0:
            with open(f"/proc/{pid}/stat", errors="replace") as stat, open(f"/proc/{pid}/cmdline", "rb") as cmdline:
                name, _, fields = stat.read().partition("(")[2].rpartition(")")
                program, script, *_ = map(os.path.basename, os.fsdecode(cmdline.read(8192) + b"\0").split("\0"))
            is_interpreter = program.startswith(("node", "bun", "python"))
            names = [name, program, script] if is_interpreter else [name, program]
            ancestors.append({"pid": pid, "startTicks": int(fields.split()[19]), "names": names})
            pid = int(fields.split()[1])
    return ancestors
