"""A worker's MCP server: it takes each line to the daemon on a connection of its own, and prints what comes back.

If the daemon dies before its closing empty line, the next one is asked under the same id, and picks up from there.
There is one for each worker, so it starts with nothing that is not built in: not even json.
"""

import _socket
import _thread
import posix
import sys
import time

_RETRY_SECONDS = 0.2
_MAX_BYTES = 10**6
_printing = _thread.allocate_lock()


def relay(gateway: str) -> None:
    for line in sys.stdin.buffer:
        if line.strip():
            _thread.start_new_thread(_exchange, (gateway, line.rstrip(b"\r\n")))


def _exchange(gateway: str, line: bytes) -> None:
    if len(line) > _MAX_BYTES:
        import json

        # The daemon would not read as far as the id, and the harness would wait for ever.
        line = json.dumps({"id": json.loads(line).get("id"), "method": "too-large"}).encode()
    head = b'{"type":"mcp","id":"%s","sentAt":%f}\n' % (posix.urandom(6).hex().encode(), time.time())
    while True:
        connection, answer = _socket.socket(_socket.AF_UNIX), bytearray()
        try:
            connection.connect(gateway)
            connection.sendall(head + line + b"\n")
            while not (b"\n" + answer[-2:]).endswith(b"\n\n") and (chunk := connection.recv(2**16)):
                answer += chunk
        except OSError:
            pass
        connection.close()
        if answer == b'{"type":"refused"}\n':
            posix._exit(1)
        if answer == b"\n" or answer.endswith(b"\n\n"):
            with _printing:
                sys.stdout.buffer.write(answer[:-1])
                sys.stdout.buffer.flush()
            return
        time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    relay(sys.argv[1])
