"""A command on a real pseudo-terminal, and the screen that a terminal would show for it."""

import contextlib
import fcntl
import os
import re
import struct
import termios
import threading
import time

import pyte

from tests.support.user import eventually

HOSTILE = "\x1b]0;title\x07\x1b[2J\x1b]52;c;eA==\x07\x9b31m\u202e[bold red]markup[/][/oops]"
# What each harness shows when it is ready for a line, and the keys that leave it.
INTERFACES = {
    "claude": ("bypass permissions on", "/exit"),
    "codex": ("\u203a", "/quit"),
    "pi": ("the first reply", "/quit"),
    "opencode": ("commands", "/exit"),
}


class Screen(pyte.Screen):
    def select_graphic_rendition(self, *attributes, private=False):
        if not private:
            super().select_graphic_rendition(*attributes)

    def report_device_status(self, mode, private=False):
        if not private:
            super().report_device_status(mode)


class Terminal:
    def __init__(self, user, *words, columns=80, lines=24, **env):
        self._near, far = os.openpty()
        self.screen, self.raw, self._lock = Screen(columns, lines), b"", threading.Lock()
        self.screen.write_process_input = self.type
        self.resize(columns, lines)
        before, user.env = user.env, {**user.env, "TERM": "xterm-256color", **env}
        self.process = user.start(*words, stdin=far, stdout=far, stderr=far, preexec_fn=lambda: os.login_tty(0))
        user.env = before
        os.close(far)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._near)

    def _read(self):
        stream = pyte.ByteStream(self.screen)
        with contextlib.suppress(OSError):
            while chunk := os.read(self._near, 2**16):
                with self._lock:
                    self.raw += chunk
                    stream.feed(re.sub(rb"\x1b\[[<=>][\d;]*[a-z]", b"", chunk))  # pyte would print these.

    @property
    def text(self):
        with self._lock:
            return "\n".join(
                "".join(self.screen.buffer[y][x].data for x in range(self.screen.columns)).rstrip()
                for y in range(self.screen.lines)
            )

    def resize(self, columns, lines):
        with self._lock:
            self.screen.resize(lines, columns)
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._near, keys.encode())

    def enter(self, line):
        self.type(line)
        self.shows(line)
        time.sleep(0.5)  # Or Codex takes the key for part of a paste.
        self.type("\r")

    def shows(self, *words):
        try:
            eventually(lambda: all(word in self.text for word in words), seconds=40)
        except AssertionError:
            raise AssertionError(f"{words} never showed:\n{self.text}") from None

    def ends(self):
        status = self.process.wait(60)
        self._reader.join(10)
        assert b"Traceback" not in self.raw, self.raw.decode(errors="replace")
        return status
