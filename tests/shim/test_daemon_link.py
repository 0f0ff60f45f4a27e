import os
import signal
import socket
import threading

import pytest

from fleet.shim.daemon_link import MAX_BACKLOG_BYTES, DaemonLink
from fleet.shim.loop import Loop, Reader
from fleet.wire import encode


def test_a_shim_stops_reading_its_harness_until_the_daemon_has_caught_up(tmp_path):
    loop, path = Loop(), str(tmp_path / "socket")
    signal.set_wakeup_fd(-1)
    happened, (harness_output, harness_input) = [], os.pipe()

    def on_output(chunk):
        happened.append(chunk)
        raise SystemExit

    link = DaemonLink(loop, path, lambda order: happened.append(order["type"]))
    Reader(loop, harness_output, on_output)
    os.write(harness_input, b"output")
    for _ in range(3):
        link.send({"type": "text", "text": "x" * (MAX_BACKLOG_BYTES * 2 // 3)})

    def daemon(listener):
        connection = listener.accept()[0]
        connection.sendall(encode({"type": "welcome", "acked": 1, "plan": None}))
        lines = connection.makefile("rb")
        happened.append([lines.readline()[:26] for _ in range(3)][1:])
        connection.sendall(encode({"type": "ack", "seq": 2}))

    with socket.create_server(path, family=socket.AF_UNIX) as listener, pytest.raises(SystemExit):
        threading.Thread(target=daemon, args=[listener], daemon=True).start()
        link.connect()
        loop.run()
    assert happened == ["welcome", [b'{"type": "event", "seq": 2', b'{"type": "event", "seq": 3'], "ack", b"output"]
