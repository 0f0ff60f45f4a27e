"""The relay's queue of calls, with the test in the daemon's place."""

import json
import socket
import subprocess
import sys

from fleet.shim import relay


def test_a_call_that_is_cancelled_while_it_is_queued_is_never_sent(tmp_path):
    def send(**message):
        print(json.dumps(message), file=process.stdin, flush=True)

    def accept():
        connection, _ = gateway.accept()
        with connection.makefile() as lines:
            lines.readline()
            return connection, json.loads(lines.readline())

    with socket.socket(socket.AF_UNIX) as gateway:
        gateway.bind(path := str(tmp_path / "gateway"))
        gateway.listen(100)
        with subprocess.Popen(
            [sys.executable, "-I", relay.__file__, path], stdin=subprocess.PIPE, text=True
        ) as process:
            for number in range(relay._MAX_THREADS):
                send(id=number, method="tools/call")
            running = [accept()[0] for _ in range(relay._MAX_THREADS)]
            send(id="cancelled", method="tools/call")
            send(id="kept", method="tools/call")
            send(method="notifications/cancelled", params={"requestId": "cancelled"})
            cancellation, _ = accept()
            running[0].sendall(b"{}\n\n")
            following, call = accept()
        for connection in (*running, cancellation, following):
            connection.close()
    assert call["id"] == "kept"
