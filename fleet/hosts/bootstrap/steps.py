"""Carries out the home's requests on a host, one at a time, until the SSH connection ends.

A request is a line of JSON that names a method of `Steps` and its arguments. Each answer is a line that begins with
`ANSWER_MARK`, which tells it from whatever the user's login files print.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from typing import Any

from fleet.hosts.bootstrap.installation import Installation, delete_unused
from fleet.hosts.bootstrap.login import capture, completed
from fleet.hosts.bootstrap.problem import Problem
from fleet.hosts.bootstrap.pythons import choose
from fleet.hosts.bootstrap.units import delete, folders, is_running, remove, stop

ANSWER_MARK = "agent-fleet-answer:"


def account() -> dict[str, Any]:
    """Return the facts that tell this machine and account from others."""
    machine_id = ""
    with contextlib.suppress(OSError), open("/etc/machine-id") as file:
        machine_id = file.read().strip()
    # Copies of one virtual machine often share an id, so the name counts too.
    machine = f"{socket.gethostname()} {machine_id[:8]}"
    home = os.path.realpath(os.path.expanduser("~"))
    return {"system": os.uname().sysname, "machine": machine, "home": home, "uid": os.getuid()}


class Steps:
    """Carries out, on a host, the steps that check it and install or remove agent-fleet there.

    The user's variables, which may hold keys, are never part of an answer.
    """

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._env = completed(dict(os.environ))
        self._installation = Installation("", self._env)

    def account(self) -> dict[str, Any]:
        """Return the facts that tell this machine and account from others."""
        return account()

    def read(self, path: str) -> str:
        """Return the text of a file, which is empty if the file is missing."""
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()
        except FileNotFoundError:
            return ""

    def write(self, path: str, text: str, mode: int = 0o600) -> None:
        """Replace a file whole, so that even a power cut leaves the old text or the new."""
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(os.open(f"{path}.draft", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.draft", path)

    def lock(self, folder: str) -> None:
        """Wait until no other session changes the fleet's files. An interrupted one may still be running pip."""
        os.makedirs(folder, mode=0o700, exist_ok=True)
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)

    def load_environment(self, path: str) -> bool:
        """Use the variables that were saved earlier for the later steps. Return whether there were any."""
        try:
            self._env = dict(json.loads(self.read(path)))
        except ValueError:
            return False
        return True

    def capture_environment(self) -> tuple[bool, str]:
        """Use the variables of the login shell for the later steps. Return whether it gave any, and a warning."""
        variables, warning = capture()
        self._env = variables or self._env
        return variables is not None, warning

    def save_environment(self, path: str) -> bool:
        """Save the variables for the runner, in a file that only the user can read. Return whether any has changed."""
        earlier, text = self.read(path), json.dumps(self._env, sort_keys=True)
        self.write(path, text)
        return text != earlier

    def choose_python(self, home_abi: str, home_name: str) -> dict[str, Any]:
        """Return the path, version and ABI of the Python that agent-fleet should run with."""
        return choose(self._env, home_abi, home_name)

    def temporary_folder(self) -> str:
        """Make a folder that is deleted when the session ends. /tmp may be too small, or may forbid programs."""
        folder = tempfile.mkdtemp(prefix=".agent-fleet-preview-", dir=account()["home"])
        self._cleanup.callback(delete, folder)
        return folder

    def select(self, folder: str) -> bool:
        """Choose the installation that the later steps act on, and return whether it is complete and intact."""
        self._installation = Installation(folder, self._env)
        return os.path.exists(self._installation.python) and self._installation.intact_record() is not None

    def install(self, step: str, **arguments: Any) -> Any:
        """Call a method of the chosen installation. The contents of files follow the request on standard input."""
        if step == "receive":
            arguments["stream"] = sys.stdin.buffer
        return getattr(self._installation, step)(**arguments)

    def run(self, module: str, request: dict[str, Any]) -> Any:
        """Run a module of the chosen installation with the user's variables, and return its JSON answer."""
        command = [self._installation.python, "-I", "-m", module]
        finished = subprocess.run(command, env=self._env, input=json.dumps(request).encode(), capture_output=True)
        if finished.returncode != 0:
            output = "\n".join(finished.stderr.decode(errors="replace").splitlines()[-12:])
            raise Problem(f"agent-fleet ended with status {finished.returncode}:\n{output}")
        return json.loads(finished.stdout)

    def delete_unused(self, installations: str, name: str) -> None:
        """Delete the earlier installations that nothing uses any more."""
        delete_unused(installations, self._installation.folder, name, folders(self._env))

    def is_running(self, unit: str) -> bool:
        """Return whether one of the user's units is running."""
        return is_running(unit, self._env)

    def stop_units(self, name: str) -> None:
        """Stop the fleet's units."""
        stop(name, self._env)

    def remove(self, name: str, paths: list[str]) -> None:
        """Remove the fleet's units and its folders, and the parent of each folder if no other fleet uses it."""
        remove(name, self._env)
        for path in paths:
            delete(path)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))


def serve() -> None:
    """Answer requests until standard input ends."""
    os.umask(0o077)
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        steps = Steps(cleanup)
        for line in sys.stdin.buffer:
            name, arguments = json.loads(line)
            try:
                _answer({"result": getattr(steps, name)(**arguments)})
            except Problem as problem:
                _answer({"problem": problem.message, "hint": problem.hint})
            except OSError as error:
                _answer({"problem": str(error), "hint": "check the free space and the permissions of its home folder"})
                if arguments.get("step") == "receive":
                    return  # The rest of the input is files, and no request can be found in it.


def _answer(document: dict[str, Any]) -> None:
    print(f"\n{ANSWER_MARK}{json.dumps(document)}", flush=True)
