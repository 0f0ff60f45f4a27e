"""Hands a starting daemon's work to a fork of the fork server. Python imports this file before it runs any module."""

import marshal
import os
import socket
import sys


def hand_over(server_socket, notify_socket):
    """Send this process's identity to the fork server, make its fork the unit's main process, and exit."""
    with open("/proc/self/cgroup") as file:
        cgroup = file.read().partition("0::")[2].strip()
    identity = {
        "arguments": sys.argv[1:],
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "umask": os.umask(0),
        "cgroup": cgroup,
    }
    standard_streams_and_listeners = range(3 + int(os.environ["LISTEN_FDS"]))
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(server_socket)
    socket.send_fds(server, [marshal.dumps(identity)], standard_streams_and_listeners)
    pid = int(server.recv(32))
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"MAINPID=%d" % pid, notify_socket)
    server.send(b"go")
    os._exit(0)


# The drop-in has added these variables, and a daemon must not pass them on.
del os.environ["PYTHONPATH"]
sockets = os.environ.pop("FORK_SERVER"), os.environ.pop("NOTIFY_SOCKET")
if os.environ.pop("FORK_SERVER_PREFIX") == sys.prefix:
    hand_over(*sockets)
