"""Runs the shim's event loop. With nothing due it sleeps without a timeout, so an idle worker costs no CPU."""

from __future__ import annotations

import os
import selectors
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from fleet.shim.long_strings import StringCutter
from fleet.wire import MAX_STRING_BYTES

Callback = Callable[[], None]


class Loop:
    """Calls back when a descriptor is ready, a timer is due or a signal has arrived."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._watched: dict[int, dict[int, Callback]] = {}
        self._timers: dict[Callback, float] = {}
        self._signals: dict[int, Callback] = {}
        self._inputs: dict[int, Callback] = {}
        self._inputs_are_paused = False
        self._signal_pipe, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        self.watch(self._signal_pipe, selectors.EVENT_READ, self._on_signals)

    def watch(self, fd: int, event: int, callback: Callback | None) -> None:
        """Call back whenever the descriptor is ready for this event. None stops that."""
        callbacks = self._watched.pop(fd, {})
        if callbacks:
            self._selector.unregister(fd)
        callbacks.pop(event, None)
        if callback:
            callbacks[event] = callback
        if callbacks:
            self._watched[fd] = callbacks
            self._selector.register(fd, sum(callbacks))

    def watch_input(self, fd: int, callback: Callback | None) -> None:
        """Call back whenever the descriptor is readable, except while inputs are paused. None stops that."""
        if callback:
            self._inputs[fd] = callback
        else:
            self._inputs.pop(fd, None)
        self.watch(fd, selectors.EVENT_READ, None if self._inputs_are_paused else callback)

    def pause_inputs(self, paused: bool) -> None:
        """Stop or resume reading the inputs. A process that writes to a paused input waits once its pipe is full."""
        if paused != self._inputs_are_paused:
            self._inputs_are_paused = paused
            for fd, callback in self._inputs.items():
                self.watch(fd, selectors.EVENT_READ, None if paused else callback)

    def after(self, seconds: float, callback: Callback) -> None:
        """Call back once, after this many seconds. A callback that is already waiting gets the new time."""
        self._timers[callback] = time.monotonic() + seconds

    def on_signal(self, number: int, callback: Callback) -> None:
        """Call back from the loop, and not from a signal handler, whenever this signal has arrived."""
        self._signals[number] = callback
        signal.signal(number, lambda *_: None)

    def run(self) -> NoReturn:
        """Run the callbacks until one of them ends the process."""
        while True:
            timeout = max(0, min(self._timers.values()) - time.monotonic()) if self._timers else None
            for key, ready in self._selector.select(timeout):
                for event in (selectors.EVENT_READ, selectors.EVENT_WRITE):
                    # An earlier callback may have stopped watching this descriptor.
                    callback = self._watched.get(key.fd, {}).get(event)
                    if ready & event and callback:
                        callback()
            for due in [callback for callback, at in self._timers.items() if at <= time.monotonic()]:
                del self._timers[due]
                due()

    def _on_signals(self) -> None:
        for number in set(os.read(self._signal_pipe, 256)) & self._signals.keys():
            self._signals[number]()


class Reader:
    """Passes on what arrives at a descriptor, which it owns. An empty chunk marks the end."""

    def __init__(self, loop: Loop, fd: int, on_chunk: Callable[[bytes], None], *, may_pause: bool = True) -> None:
        self._loop = loop
        self._fd = fd
        self._on_chunk = on_chunk
        self._open = True
        os.set_blocking(fd, False)
        if may_pause:
            loop.watch_input(fd, self._on_readable)
        else:
            loop.watch(fd, selectors.EVENT_READ, self._on_readable)

    def drain(self) -> None:
        """Read what is there now, and close. The end may never come, as a grandchild may keep the pipe open."""
        for _ in range(32):
            if not self._read():
                break
        self.close()

    def close(self) -> None:
        """Close the descriptor, and pass on the empty chunk."""
        if self._open:
            self._open = False
            self._loop.watch_input(self._fd, None)
            os.close(self._fd)
            self._on_chunk(b"")

    def _on_readable(self) -> None:
        self._read()

    def _read(self) -> bool:
        """Read one chunk, and return whether there was one."""
        if not self._open:
            return False
        try:
            chunk = os.read(self._fd, 2**16)
        except BlockingIOError:
            return False
        except ConnectionError:
            chunk = b""
        if chunk:
            self._on_chunk(chunk)
        else:
            self.close()
        return bool(chunk)


class Writer:
    """Writes to a descriptor without blocking, so a large message cannot deadlock with a peer that writes."""

    def __init__(self, loop: Loop, fd: int) -> None:
        self._loop = loop
        self._fd = fd
        self._unsent = bytearray()
        self._closing = False
        self._open = True
        os.set_blocking(fd, False)

    def write(self, data: bytes, *, then_close: bool = False) -> None:
        """Queue the data, and write as much as fits. With `then_close`, close the descriptor afterwards."""
        if self._open:
            self._closing = then_close
            self._unsent += data
            self._flush()

    def close(self) -> None:
        """Close the descriptor, and drop whatever has not been written."""
        if self._open:
            self._open = False
            self._loop.watch(self._fd, selectors.EVENT_WRITE, None)
            os.close(self._fd)

    def _flush(self) -> None:
        try:
            written = os.write(self._fd, self._unsent)
            del self._unsent[:written]
        except BlockingIOError:
            pass
        except ConnectionError:  # The reading side reports that the peer is gone.
            self._unsent.clear()
        self._loop.watch(self._fd, selectors.EVENT_WRITE, self._flush if self._unsent else None)
        if self._closing and not self._unsent:
            self.close()


class Lines:
    """Splits chunks into lines, at line feeds alone.

    An overlong JSON string in a line is cut and marked, unless `verbatim`. A line that passes the limit even so is
    handed on in pieces.
    """

    def __init__(self, limit: int, on_line: Callable[[bytes], None], *, verbatim: bool = False) -> None:
        self._limit = limit
        self._on_line = on_line
        self._verbatim = verbatim
        self._partial = bytearray()
        self._cutter: StringCutter | None = None

    def feed(self, chunk: bytes) -> None:
        """Pass on each line that this chunk completes. An empty chunk is the end, and completes the last line."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._add(end)
            self._pass_line_on()
        self._add(rest)
        if not chunk or len(self._partial) > self._limit:
            self._pass_line_on()

    def _add(self, piece: bytes) -> None:
        if self._cutter:
            self._cutter.feed(piece)
            return
        self._partial += piece
        # Only a line this long can hold an overlong string, so no other is scanned.
        if len(self._partial) > MAX_STRING_BYTES and not self._verbatim:
            self._cutter = StringCutter()
            self._cutter.feed(bytes(self._partial))
            self._partial = self._cutter.line

    def _pass_line_on(self) -> None:
        line = bytes(self._partial)
        self._partial = bytearray()
        self._cutter = None
        if line:
            self._on_line(line)
