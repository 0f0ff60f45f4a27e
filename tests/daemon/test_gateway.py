import socket
from pathlib import Path

from tests.support.steps import shell

PRETEND = """
import glob, socket
connection = socket.socket(socket.AF_UNIX)
connection.connect(*glob.glob("/run/user/*/*/gateway/worker.sock"))
try:
    connection.sendall(b'{"type": "hello", "needsPlan": true}\\n')
except BrokenPipeError:
    pass
print(connection.recv(4096).decode())
"""


def test_a_worker_s_own_commands_are_not_taken_for_its_shim(user):
    user.write("project/pretend.py", PRETEND)
    assert shell(user, "/usr/bin/python3 pretend.py") == (0, '{"type":"refused"}\n\n')


def test_a_process_outside_any_run_is_refused(user):
    user.ok("list")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(user.fleet.worker_socket(next(Path("/run/user").iterdir()))))
        assert connection.recv(4096) == b'{"type":"refused"}\n'
