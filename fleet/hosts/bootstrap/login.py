"""Finds the variables that the host's user has after logging in. A command over SSH gets almost none of them."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shlex
import signal
import subprocess
import sys
import tempfile

_SHELL_SECONDS = 10
_WRITE_VARIABLES = (
    'import json, os, sys; file = open(sys.argv[1], "w"); json.dump(dict(os.environ), file); file.close()'
)
# These describe one session or one shell, and would be wrong for a worker that starts later.
_SESSION_VARIABLES = ("_", "DISPLAY", "GPG_TTY", "MOTD_SHOWN", "OLDPWD", "PS1", "PWD", "SHLVL", "TMUX", "TMUX_PANE")
_SESSION_PREFIXES = ("SSH_CLIENT", "SSH_CONNECTION", "SSH_ORIGINAL_COMMAND", "SSH_TTY", "XDG_SESSION_")


def capture() -> tuple[dict[str, str] | None, str]:
    """Return the variables of the user's login shell, or None if it gives none, and a warning that may be empty.

    An interactive shell is tried first, because many users set their PATH and keys in files that only it reads.
    """
    shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    variables, interactive_problem = _ask_shell(shell, interactive=True)
    if variables is not None:
        return completed(variables), ""
    variables, problem = _ask_shell(shell, interactive=False)
    if variables is not None:
        warning = f"`{shell} -l -i` {interactive_problem}, so variables that only an interactive shell sets are missing"
        return completed(variables), warning
    return None, f"`{shell} -l` {problem}"


def completed(variables: dict[str, str]) -> dict[str, str]:
    """Remove the variables that belong to one session, and add defaults for those that every login should have."""
    account = pwd.getpwuid(os.getuid())
    defaults = {
        "HOME": account.pw_dir,
        "LOGNAME": account.pw_name,
        "PATH": os.defpath,
        "USER": account.pw_name,
        "XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}",
    }
    kept = {
        name: value
        for name, value in variables.items()
        if name not in _SESSION_VARIABLES and not name.startswith(_SESSION_PREFIXES)
    }
    return {**defaults, **kept}


def _ask_shell(shell: str, *, interactive: bool) -> tuple[dict[str, str] | None, str]:
    """Run a login shell, and return its variables, or None and the reason why it gave none."""
    name = os.path.basename(shell)
    # The C shells accept -l only by itself, but any shell takes a dash before its name to mean a login.
    start = [f"-{name}"] if name in ("csh", "tcsh") else [shell, "-l"]
    with tempfile.TemporaryDirectory(prefix="agent-fleet-login-") as folder:
        # The variables go to a file, since login files may print anything, or leave a program that holds a pipe open.
        output = os.path.join(folder, "variables")
        script = shlex.join([sys.executable, "-I", "-S", "-c", _WRITE_VARIABLES, output])
        try:
            process = subprocess.Popen(
                [*start, *(["-i"] if interactive else []), "-c", script],
                executable=shell,
                env=completed(dict(os.environ)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            return None, f"could not be started ({error.strerror})"
        try:
            problem = f"ended with status {process.wait(_SHELL_SECONDS)} before it ran a command"
        except subprocess.TimeoutExpired:
            problem = f"did not finish its login files in {_SHELL_SECONDS} s"
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        try:
            with open(output) as file:
                return json.load(file), ""
        except (OSError, ValueError):
            return None, problem
