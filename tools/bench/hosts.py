"""Measures what another host adds to a spawn and to a message, and what many hosts cost the home.

The hosts are test machines, which share this machine's cores with the home. CPU time is therefore read from the cgroup
of each of the home's units, which leaves out the work of the hosts.
"""

import contextlib
import time
from statistics import median

from tests.support.hosts import Machines
from tests.support.hosts.adding import add_to_fleet
from tests.support.mcp import Session
from tests.support.steps import configure
from tests.support.user import eventually
from tools.bench.measure import pss, spread, timed

TIME_COLUMNS = ["Measure", "At home", "On a host", "Added", "Target", "Holds"]
SIZE_COLUMNS = [
    "Hosts",
    "Workers",
    "Daemon PSS (MB)",
    "SSH PSS (MB)",
    "Nomad PSS (MB)",
    "Idle CPU of the daemon and SSH (%)",
    "Idle CPU of Nomad (%)",
    "CPU for a spawn (ms)",
    "CPU for a turn (ms)",
    "`ask` (ms)",
    "Daemon's open files",
]
MOST_ADDED_SPAWN_SECONDS, MOST_ADDED_MESSAGE_MILLISECONDS = 1, 10
ROUND_TRIPS_MILLISECONDS = (0, 20)
HOST_COUNTS, WORKERS_ON_EACH_HOST = (1, 5, 20), 3
DAEMON, NOMAD = "agent-fleet.service", "agent-fleet-nomad.service"
# This lets the work that follows a turn, such as saving it, end before the next measurement.
_PAUSE = 0.7
_IDLE_SECONDS = 20


@contextlib.contextmanager
def tools_of(user):
    """Yield a function that calls one of the manager's MCP tools, which must succeed."""
    with Session(user, "mcp", "stdio", "--all") as session:

        def call(tool, **arguments):
            result = session.result(session.begin(f"agent_fleet_{tool}", **arguments))
            assert not result["isError"], result

        yield call


def in_turns(rounds, action):
    """Time an action at home and on a host, in turns, so that both meet the same load. The first round is dropped."""
    took = {"home": [], "auto": []}
    for number in range(rounds + 1):
        for place, times in took.items():
            time.sleep(_PAUSE)
            times.append(action(place, number))
    return took["home"][1:], took["auto"][1:]


def spawn_row(call, harness, title, rounds):
    """Time spawns until the harness is ready. Both workers get a private workspace."""

    def spawn(place, number):
        worker = f"{harness}-{place}-{number}"
        took = timed(call, "spawn", id=worker, harness=harness, worktree=True, host=place)
        call("stop", ids=[worker])
        return took

    local, remote = in_turns(rounds, spawn)
    added = median(remote) - median(local)
    cells = spread(local), spread(remote), f"{added:.3f}", str(MOST_ADDED_SPAWN_SECONDS)
    return f"Spawn to ready, {title} (s)", *cells, added <= MOST_ADDED_SPAWN_SECONDS


def message_row(call, round_trip, rounds):
    """Time messages to the tiny agent, from the call until the reply."""
    local, remote = in_turns(3 * rounds, lambda place, _: timed(call, "ask", id=f"at-{place}", text="hello"))
    added = 1000 * (median(remote) - median(local))
    most = round_trip + MOST_ADDED_MESSAGE_MILLISECONDS
    cells = spread(local, 1000, 1), spread(remote, 1000, 1), f"{added:.1f}", str(most)
    return f"Message and reply, with a round trip of {round_trip} ms (ms)", *cells, added <= most


def time_rows(model, rounds):
    """Return the rows of `TIME_COLUMNS`. The last cell of each says whether its target holds."""
    with Machines(model) as machines:
        host = machines.add_host()
        add_to_fleet(machines.user, host)
        with tools_of(machines.user) as call:
            rows = [spawn_row(call, *each, rounds) for each in (("tiny", "tiny agent"), ("claude", "Claude Code"))]
            for place in ("home", "auto"):
                call("spawn", id=f"at-{place}", worktree=True, host=place)
            for round_trip in ROUND_TRIPS_MILLISECONDS:
                host.delay(round_trip)
                rows.append(message_row(call, round_trip, rounds))
        return rows


def wait_until_saved(machines):
    """Wait until the hosts run only the benchmark's workers, and no sandbox that saves a turn."""
    time.sleep(_PAUSE)
    expected = WORKERS_ON_EACH_HOST * len(machines.hosts)
    eventually(lambda: sum(len(host.running_units("*-worker-*")) for host in machines.hosts) == expected, 300)
    time.sleep(_PAUSE)


def cpu_milliseconds_each(machines, action, items):
    """Do an action for each item, and return the CPU time that the home's daemon, SSH, git and Nomad used for each."""
    home = machines.home
    before = home.cpu_seconds(DAEMON) + home.cpu_seconds(NOMAD)
    for item in items:
        action(item)
    wait_until_saved(machines)
    return 1000 * (home.cpu_seconds(DAEMON) + home.cpu_seconds(NOMAD) - before) / len(items)


def size_row(machines, call, host_count):
    """Add hosts up to this count, with their workers, and measure the home."""
    home = machines.home
    added = [machines.add_host() for _ in range(host_count - len(machines.hosts))]
    for host in added:
        add_to_fleet(machines.user, host)

    def workers_of(hosts):
        return [f"{host.name}-{number}" for host in hosts for number in range(WORKERS_ON_EACH_HOST)]

    def spawn(worker):
        call("spawn", id=worker, host=worker.partition("-")[0], restart="failure")

    def change_a_file(worker):
        call("ask", id=worker, text="shell date +%N >>notes; echo done")

    workers = workers_of(machines.hosts)
    spawn_cpu = cpu_milliseconds_each(machines, spawn, workers_of(added))
    turn_cpu = cpu_milliseconds_each(machines, change_a_file, workers)
    before = [home.cpu_seconds(unit) for unit in (DAEMON, NOMAD)]
    time.sleep(_IDLE_SECONDS)
    idle = [
        100 * (home.cpu_seconds(unit) - used) / _IDLE_SECONDS
        for unit, used in zip((DAEMON, NOMAD), before, strict=True)
    ]
    daemon = home.main_process(DAEMON)
    memory = [pss(daemon), pss(*home.processes(DAEMON, containing="ssh")), pss(*home.processes(NOMAD))]
    asks = []
    for worker in workers[-9:]:
        time.sleep(_PAUSE)
        asks.append(timed(call, "ask", id=worker, text="hello"))
    whole_numbers = [spawn_cpu, turn_cpu, 1000 * median(asks), daemon.num_fds()]
    return [
        *(f"{value:.0f}" for value in (host_count, len(workers), *memory)),
        *(f"{share:.1f}" for share in idle),
        *(f"{value:.0f}" for value in whole_numbers),
    ]


def size_rows(model):
    """Return the rows of `SIZE_COLUMNS`. Each worker is the tiny agent, and has a watchdog so that it could move."""
    with Machines(model) as machines:
        configure(machines.user, hibernateAfterMinutes=None)
        with tools_of(machines.user) as call:
            return [size_row(machines, call, count) for count in HOST_COUNTS]
