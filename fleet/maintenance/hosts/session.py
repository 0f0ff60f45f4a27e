"""Runs the bootstrap program on a host over one SSH connection, and sends it requests."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import bootstrap, ssh
from fleet.hosts.bootstrap.steps import ANSWER_MARK
from fleet.hosts.registry import Host

Answer = TypeVar("Answer")

HOSTS_AT_ONCE = 8

# Each module comes after those that it imports.
_MODULES = ("problem", "login", "pythons", "installation", "units", "steps")
_READ_PROGRAM = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_LOAD_MODULES = """
import types
for name, source in {modules!r}:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)
module.serve()
"""
_NO_PYTHON = "agent-fleet found no Python"
# The user's login shell parses this, and may be fish or tcsh. So it is one line, without `!` or a backslash.
_FIND_PYTHON = (
    'try() { "$1" -I -S -c "import sys; sys.exit(sys.version_info < (3, 8))" </dev/null >/dev/null 2>&1 '
    '&& exec "$1" -I -S -c "$0"; }; '
    "for name in python3 python3.14 python3.13 python3.12 python3.11 "
    '"$HOME"/.local/bin/python3* "$HOME"/.local/share/uv/python/*/bin/python3; do try "$name"; done; '
    'try "$(timeout 10 "$SHELL" -l -c "command -v python3" </dev/null 2>/dev/null | tail -n 1)"; '
    f"echo {_NO_PYTHON} >&2; exit 127"
)
_ANSWER_SECONDS = 120
_CLOSING_SECONDS = 30
# A host is less trusted than the home, so the output that comes with one answer is bounded.
_MAX_OUTPUT_BYTES = 2**20
_KEPT_ERROR_BYTES = 2000
# A proxy command can keep ssh's standard error open after ssh has ended.
_LAST_ERRORS_SECONDS = 5


class HostSession:
    """Calls the methods of `fleet.hosts.bootstrap.steps.Steps` on a host."""

    def __init__(self, host: Host, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._host = host
        self._process = process
        self._input, self._output = process.stdin, process.stdout
        self._last_errors = b""
        self._error_reader = threading.Thread(target=self._read_errors, args=[process.stderr], daemon=True)
        self._error_reader.start()
        self._unsent = _program()
        self._has_answered = False

    def do(self, method: str, /, **arguments: Any) -> None:
        """Call a method that returns nothing."""
        self.ask(type(None), method, **arguments)

    def ask(
        self,
        kind: type[Answer],
        method: str,
        /,
        *,
        contents: Iterable[bytes] = (),
        seconds: float = _ANSWER_SECONDS,
        **arguments: Any,
    ) -> Answer:
        """Call a method, and return its result as this type. `contents` are sent after the request."""
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            self._process.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            with contextlib.suppress(BrokenPipeError):  # The output says why the host has stopped reading.
                self._input.write(self._unsent + json.dumps([method, arguments]).encode() + b"\n")
                self._unsent = b""
                self._input.writelines(contents)
                self._input.flush()
            line = self._read_answer()
        finally:
            timer.cancel()
        if timed_out.is_set():
            hint = f"check that this command ends by itself: {self._manual_command('true')}"
            raise FleetError(ErrorCode.HOST_UNREACHABLE, f"{self._host.name} did not answer in {seconds:g} s", hint)
        if line is None:
            raise self._connection_error()
        self._has_answered = True
        return self._parse(kind, line)

    def _read_errors(self, errors: IO[bytes]) -> None:
        """Read the errors of ssh and of the host until they end, and keep only the last of them."""
        with errors:
            while chunk := os.read(errors.fileno(), 2**16):
                self._last_errors = (self._last_errors + chunk)[-_KEPT_ERROR_BYTES:]

    def _read_answer(self) -> bytes | None:
        """Return the next answer, or None if the connection has ended. Whatever login files print is skipped."""
        room = _MAX_OUTPUT_BYTES
        while line := self._output.readline(room):
            room -= len(line)
            if room <= 0:
                hint = "make its login files print nothing for a command over SSH"
                raise FleetError(ErrorCode.HOST_SETUP, f"{self._host.name} sent more than 1 MiB of output", hint)
            if line.startswith(ANSWER_MARK.encode()):
                return line[len(ANSWER_MARK) :]
        return None

    def _parse(self, kind: type[Answer], line: bytes) -> Answer:
        try:
            answer = json.loads(line)
            if "problem" in answer:
                raise FleetError(
                    ErrorCode.HOST_SETUP, f"on {self._host.name}: {answer['problem']}", str(answer["hint"])
                )
            return TypeAdapter(kind).validate_python(answer["result"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            problem = f"cannot understand the answer of {self._host.name}: {error}"
            raise FleetError(ErrorCode.HOST_SETUP, problem) from None

    def _connection_error(self) -> FleetError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._error_reader.join(_LAST_ERRORS_SECONDS)
        said = "\n".join(self._last_errors.decode(errors="replace").strip().splitlines()[-8:])
        name = self._host.name
        if _NO_PYTHON in said:
            hint = "install Python 3.11 or later there; on Debian and Ubuntu: sudo apt-get install python3"
            return FleetError(ErrorCode.HOST_SETUP, f"cannot find Python 3.11 or later on {name}", hint)
        said = said or f"ssh ended with status {self._process.returncode}"
        if self._has_answered:
            hint = "it is safe to repeat the command"
            return FleetError(ErrorCode.HOST_UNREACHABLE, f"the connection to {name} was lost: {said}", hint)
        problem = f"cannot run a command on {name} through `ssh {self._host.target}`: {said}"
        return FleetError(ErrorCode.HOST_UNREACHABLE, problem, self._hint_for(said))

    def _hint_for(self, said: str) -> str:
        target = shlex.quote(self._host.target)
        if "Host key verification failed" in said:
            return f"check the host's key and accept it, by connecting once yourself: ssh {target}"
        if "Permission denied" in said:
            return (
                "the daemon has no terminal, so ssh cannot ask for a password or a passphrase. Give the host "
                f"your key with `ssh-copy-id {target}`, and load a key that has a passphrase with `ssh-add`"
            )
        return f"check that this command works without asking anything: {self._manual_command('true')}"

    def _manual_command(self, remote: str) -> str:
        return shlex.join(["ssh", "-o", "BatchMode=yes", self._host.target, remote])


@contextlib.contextmanager
def connect(host: Host) -> Iterator[HostSession]:
    """Yield a session with a host. ssh runs exactly as it does for the daemon, with no terminal."""
    try:
        process = subprocess.Popen(
            ssh.command(host, ["sh", "-c", _FIND_PYTHON, _READ_PROGRAM]),
            env=ssh.environment(host),
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        hint = f"install OpenSSH's client, and run: agent_fleet host add {host.name} {host.target} --execute"
        raise FleetError(ErrorCode.HOST_SETUP, f"cannot run {host.ssh}: {error.strerror}", hint) from None
    assert process.stdin and process.stdout
    try:
        yield HostSession(host, process)
    except KeyboardInterrupt:
        process.kill()
        raise
    finally:
        # At the end of its input, the program deletes its temporary files and exits.
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSING_SECONDS)
        process.kill()
        process.wait()


def open_session(stack: contextlib.ExitStack, host: Host) -> HostSession:
    """Connect to an added host until the stack closes, and have the session use the host's saved variables."""
    session = stack.enter_context(connect(host))
    session.ask(bool, "load_environment", path=str(host.layout.environment_file))
    return session


def _program() -> bytes:
    """Return the bootstrap program, after a line with its length."""
    folder = Path(bootstrap.__file__).parent
    modules = [(f"{bootstrap.__name__}.{name}", (folder / f"{name}.py").read_text("utf-8")) for name in _MODULES]
    program = _LOAD_MODULES.format(modules=modules).encode()
    return b"%d\n%s" % (len(program), program)
