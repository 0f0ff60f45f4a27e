"""A home and two hosts that the tests of one module share. Each test has a repository and a config of its own."""

import contextlib
import itertools
import socket
import sys

from fleet.hosts import registry
from fleet.store.database import read_workspace
from tests.hosts import nomad_fleet
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import build

_numbers = itertools.count(1)
_HAND_OVER_LISTENER = """
import socket, sys
listener, test = socket.create_server(("127.0.0.1", int(sys.argv[1]))), socket.socket(socket.AF_UNIX)
test.connect(sys.argv[2])
socket.send_fds(test, [b"."], [listener.fileno()])
"""


class Fleet:
    """Holds the user at home and the machines of the hosts."""

    def __init__(self, machines, *, has_second_host=True):
        self.machines = machines
        self.home = machines.user
        self.host1 = machines.add_host()
        self.host2 = machines.add_host(home="/home/other") if has_second_host else None
        for host in machines.hosts:
            nomad_fleet.add_host(self.home, host, memory_mb=2**16)

    def build(self, worker_id, command, *flags, host="host1"):
        """Have a new tiny worker on a host run a command, and return the view of its workspace."""
        return build(self.home, worker_id, command, f"--host={host}", *flags)

    def record(self, worker_id):
        """Return the record of a worker's workspace."""
        workspace_id = self.home.status(worker_id)["workspace"]["path"].split("/")[-2]
        return read_workspace(self.home.paths.database, workspace_id)

    def layout(self, host):
        return registry.read_all(self.home.paths)[host.name].layout

    def folder(self, host, workspace):
        """Return where the test sees the folder that a workspace has, or would have, on a host."""
        root = workspace.checkout.root.replace(str(self.home.paths.state), str(self.layout(host).state))
        return host.path(root)

    def mirror(self, host):
        """Return where the test sees a host's mirror of the current repository."""
        return host.path(str(self.layout(host).mirror_of(str(self.home.repo / ".git"))))

    def listener_at_home(self, port):
        """Return a socket that listens on a port of the home machine's loopback."""
        path = str(self.home.home / f"listener-{port}")
        with socket.create_server(path, family=socket.AF_UNIX) as server:
            self.home.machine.run(sys.executable, "-c", _HAND_OVER_LISTENER, str(port), path)
            with server.accept()[0] as connection:
                _, [descriptor], _, _ = socket.recv_fds(connection, 1, 1)
        return socket.socket(fileno=descriptor)

    @contextlib.contextmanager
    def for_one_test(self):
        """Give the user a new repository and config. Afterwards, mend the links and forget all of the workers."""
        home = self.home
        home.repo = home.make_repo(f"project-{next(_numbers)}")
        configure(home)
        yield self
        for host in self.machines.hosts:
            host.heal()
        eventually(lambda: "unreachable" not in home.cli("cleanup").stderr)
        home.ok("stop", "--all")
        for worker in home.ok("list", "--all")["workers"]:
            home.ok("forget", worker["id"], "--discard", "--acknowledge")
