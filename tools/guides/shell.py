"""Runs commands one after another in a single shell, so that its variables and its folder carry over."""

import os
import re
import select
import subprocess
import termios
import tty

COLUMNS = 120
# This only keeps a broken page from hanging.
_LONGEST_SILENCE_SECONDS = 240
_END = re.compile(rb"\0status (\d+)\0")
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\].*?(\x07|\x1b\\)|\(B|[78])|\x0f")
_OVERWRITTEN = re.compile(r"^.*\r(?!\n)", re.MULTILINE)
# The same commands hide the host's systemd in tests/systemd/test_managers.py.
_HIDE_SYSTEMD = 'mount -t tmpfs none /run && exec unshare --map-user={0} --map-group={0} "$@"'


class Shell:
    """Holds a bash of the user's. Its output goes to a terminal, or in a container to a pipe, as in a CI job."""

    def __init__(self, user, *, in_container):
        prefix = []
        if in_container:
            prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", _HIDE_SYSTEMD.format(os.getuid()), "sh"]
            self._output, far_end = os.pipe()
        else:
            self._output, far_end = os.openpty()
            tty.setraw(far_end)
            termios.tcsetwinsize(far_end, (50, COLUMNS))
        self._process = subprocess.Popen(
            [*prefix, "bash", "--norc"],
            cwd=user.repo,
            env={**user.env, "TERM": "dumb", "PAGER": "cat"},
            stdin=subprocess.PIPE,
            stdout=far_end,
            stderr=far_end,
        )
        os.close(far_end)
        self._status = 0

    def close(self):
        self._process.kill()
        self._process.communicate()
        os.close(self._output)

    def run(self, line):
        """Run a command, and return its exit status and the text that it leaves on the screen."""
        script = f"(exit {self._status}); {{ {line}\n}} </dev/null; printf '\\0status %d\\0' $?\n"
        self._process.stdin.write(script.encode())
        self._process.stdin.flush()
        printed = b""
        while not (end := _END.search(printed)):
            is_ready = select.select([self._output], [], [], _LONGEST_SILENCE_SECONDS)[0]
            chunk = os.read(self._output, 2**16) if is_ready else b""
            if not chunk:
                raise RuntimeError(f"`{line}` hung or ended the shell, after printing:\n{printed.decode()}")
            printed += chunk
        self._status = int(end[1])
        text = _OVERWRITTEN.sub("", _ESCAPE.sub("", printed[: end.start()].decode()))
        return self._status, "".join(f"{row.rstrip()}\n" for row in text.splitlines())
