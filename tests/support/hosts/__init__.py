"""Test machines: a home and any number of hosts on a private network, each with its own systemd.

Every machine has its own user, PID, mount, network and cgroup namespaces, its own /run, /tmp and home folder, and one
ordinary user without capabilities. Each host runs a real sshd, which the home's user reaches with `ssh host1`. No
machine sees another's home folder, and none has a route out. The checkout and .tools/ are visible on all of them.

The test's own process stays outside the machines. It can read their home folders, see their processes, and run
commands on them. All of this must run under `tests.support.isolate`.
"""

from tests.support.hosts.machine import Machine
from tests.support.hosts.machines import Machines

__all__ = ["Machine", "Machines"]
