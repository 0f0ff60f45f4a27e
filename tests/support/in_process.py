"""Runs a command line in the test's own process, which saves starting an interpreter for it."""

import contextlib
import io
import os
import signal
import subprocess
from unittest import mock

from fleet.cli import main as cli


def command_line(arguments, *, cwd, env, worker_socket=None):
    """Run the CLI's own code with this folder and environment, and return its status and output."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True) for _ in range(2))
    with process_in(cwd, env), contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = cli._CommandLine(list(map(str, arguments)), worker_socket).run()
    if status == 128 + signal.SIGINT:
        raise KeyboardInterrupt  # The CLI has caught a Ctrl-C that was meant for pytest.
    output, errors = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    assert "Traceback" not in errors, errors
    return subprocess.CompletedProcess(arguments, status, output, errors)


@contextlib.contextmanager
def process_in(folder, environment):
    with contextlib.chdir(folder), mock.patch.dict(os.environ, environment, clear=True):
        yield
