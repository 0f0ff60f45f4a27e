"""Serves MCP to a worker: it takes each line to the daemon on a connection of its own, and prints what comes back.

The daemon sends a space when it accepts a line, more spaces while it works, then its answer and an empty line. If the
daemon dies before that, the next one is asked under the same id, and picks up from there.
There is one relay for each worker, so it starts with built-in modules alone, and imports json only when it must.
"""

import _socket
import _thread
import posix
import sys
import time

_RETRY_SECONDS = 0.2
_MAX_BYTES = 10**6
# This is under the daemon's limit for one worker, which leaves room for cancellations and for the worker's shell.
_MAX_THREADS = 24
# How long the daemon may be silent: once a call's own timeout has passed, before it accepts, and after it has accepted.
_GRACE_SECONDS = 5
_ACCEPT_SECONDS = 20
_SILENCE_SECONDS = 50
# On another host, a silence usually means a partition, which can last for hours. These replace the last two there.
_ACCEPT_ON_HOST_SECONDS = 8
_SILENCE_ON_HOST_SECONDS = 15

_print_lock = _thread.allocate_lock()
_queue_lock = _thread.allocate_lock()


class _Relay:
    """Queues the harness's lines, and runs a limited number of exchanges at a time."""

    def __init__(self, worker_socket: str) -> None:
        self._worker_socket = worker_socket
        self._waiting: list[_Exchange] = []
        # The ids of the calls that the harness has cancelled since the queue was last empty.
        self._cancelled: set[str] = set()
        self._threads = 0

    def run(self) -> None:
        """Start an exchange for each line of standard input, until the input ends."""
        for line in sys.stdin.buffer:
            if not line.strip():
                continue
            exchange = _Exchange(self._worker_socket, line.rstrip(b"\r\n"))
            if b'"notifications/cancelled"' in line:  # It must not wait behind the call that it cancels.
                with _queue_lock:
                    call_id = _field(line, "params", "requestId") if self._waiting else None
                    if call_id is not None:
                        self._cancelled.add(repr(call_id))
                _thread.start_new_thread(exchange.run, ())
                continue
            with _queue_lock:
                self._waiting.append(exchange)
                if self._threads < _MAX_THREADS:
                    self._threads += 1
                    _thread.start_new_thread(self._work, ())

    def _work(self) -> None:
        """Run queued exchanges in this thread until the queue is empty."""
        while True:
            with _queue_lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                exchange = self._waiting.pop(0)
                # The daemon never saw this call, so it could not act on the cancellation.
                is_cancelled = bool(self._cancelled) and repr(exchange.call_id()) in self._cancelled
                if not self._waiting:
                    self._cancelled.clear()
            if not is_cancelled:
                exchange.run()


class _Exchange:
    """Takes one line from the harness to the daemon, and prints the daemon's answer."""

    def __init__(self, worker_socket: str, line: bytes) -> None:
        self._worker_socket = worker_socket
        self._line = line
        request_id = posix.urandom(6).hex().encode()
        self._head = b'{"type":"mcp","id":"%s","sentAt":%f,"heartbeat":true}\n' % (request_id, time.time())
        self._started = self._last_heard = time.monotonic()
        self._was_sent = False
        self._was_accepted = False
        self._has_given_up = False
        # This is the test of `wire.is_on_another_host`, which is too slow to import here.
        self._is_on_host = "/agent-fleet-for-" in worker_socket

    def call_id(self) -> object:
        """Return the JSON-RPC id of the line, or None if it is a notification."""
        return _field(self._line, "id")

    def run(self) -> None:
        """Ask until a daemon has answered in full, or else tell the harness that none does."""
        if len(self._line) > _MAX_BYTES:
            # The daemon would not read as far as the id, and the harness would wait for ever.
            self._line = _encode({"id": self.call_id(), "method": "too-large"})
        self._last_heard = time.monotonic()
        while True:
            answer = self._ask().lstrip(b" ")
            if answer == b'{"type":"refused"}\n':
                posix._exit(1)
            if _is_complete(answer):
                _print(answer[:-1])
                return
            if self._has_given_up or self._is_overdue():
                self._report_silence()
                return
            time.sleep(_RETRY_SECONDS)

    def _ask(self) -> bytearray:
        """Return what the daemon sent until it finished, hung up or had been silent for too long."""
        answer = bytearray()
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(_GRACE_SECONDS)
        try:
            connection.connect(self._worker_socket)
            connection.sendall(self._head + self._line + b"\n")
            self._was_sent = True
            while not answer.endswith(b"\n\n"):
                try:
                    chunk = connection.recv(2**16)
                except TimeoutError:
                    if self._is_overdue():
                        # From here on the daemon cannot accept the line, so what is left to read settles that.
                        connection.shutdown(_socket.SHUT_RD)
                        self._has_given_up = True
                    continue
                if not chunk:
                    break
                answer += chunk
                self._last_heard = time.monotonic()
                self._was_accepted |= answer.startswith(b" ")
        except OSError:  # The daemon is being replaced. The caller tries again.
            pass
        connection.close()
        return answer

    def _is_overdue(self) -> bool:
        """Return whether the daemon has been silent for so long that the call should fail."""
        now = time.monotonic()
        silence = now - self._last_heard
        if silence < _GRACE_SECONDS:
            return False
        timeout = _field(self._line, "params", "arguments", "timeout")
        if timeout is None:  # The general tool has the action's arguments in an object of their own.
            timeout = _field(self._line, "params", "arguments", "arguments", "timeout")
        if isinstance(timeout, int | float) and now - self._started >= timeout:
            return True
        if self._is_on_host:
            return silence >= (_SILENCE_ON_HOST_SECONDS if self._was_accepted else _ACCEPT_ON_HOST_SECONDS)
        if not self._was_accepted:
            return silence >= _ACCEPT_SECONDS
        return silence >= _SILENCE_SECONDS and not isinstance(timeout, int | float)

    def _report_silence(self) -> None:
        """Answer the harness with an error that says whether the call may still be carried out."""
        message_id = self.call_id()
        if message_id is None:  # A notification has no answer.
            return
        # Between hosts, the call may have arrived although its acceptance has not.
        may_run = self._was_accepted or (self._is_on_host and self._was_sent)
        outcome = "may still be carried out" if may_run else "was not carried out, and will not be"
        code, cause = "daemon", "the agent-fleet daemon does not answer"
        if self._is_on_host:
            code, cause = "host_unreachable", "this host is cut off from the agent-fleet daemon at the fleet's home"
        problem = f"{cause}. The call {outcome}"
        reply: dict[str, object] = {"jsonrpc": "2.0", "id": message_id}
        if _field(self._line, "method") == "tools/call":
            hint = "check its effect before you repeat it" if may_run else "try again later"
            error = {"code": code, "message": problem, "hint": hint}
            document = {"error": error, "mayBeCarriedOut": may_run}
            content = [{"type": "text", "text": _encode(document).decode()}]
            reply["result"] = {"content": content, "structuredContent": document, "isError": True}
        else:
            reply["error"] = {"code": -32603, "message": problem}
        _print(_encode(reply) + b"\n")


def relay(worker_socket: str) -> None:
    """Serve MCP on standard input and output, until the input ends."""
    _Relay(worker_socket).run()


def _is_complete(answer: bytearray) -> bool:
    return answer == b"\n" or answer.endswith(b"\n\n")


def _field(line: bytes, *path: str) -> object:
    """Return a nested value of a JSON-RPC message, or None if the line has no such value."""
    import json

    try:
        value = json.loads(line)
        for key in path:
            value = value[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return value


def _encode(message: object) -> bytes:
    import json

    return json.dumps(message).encode()


def _print(data: bytes | bytearray) -> None:
    with _print_lock:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    relay(sys.argv[1])
