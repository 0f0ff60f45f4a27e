"""Workers, messages and landings on several test hosts, while links, hosts and programs fail.

The faults are cut links, delay, power cuts, and kills of the runner, SSH, Nomad and the home's daemon. No message or
landed work may be lost, no worker may run in two places at once, and no process may be left.
"""

import argparse
import collections
import contextlib
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.hosts import Machines
from tests.support.hosts.adding import add_to_fleet
from tests.support.model import ScriptedModel
from tests.support.steps import configure
from tests.support.user import eventually
from tools.chaos_messages import MessageRun
from tools.chaos_work import Landings

WATCHDOG_SECONDS = 15
# An outage lasts up to this long, so that some end before the link gives up, and some only after workers have moved.
LONGEST_OUTAGE_SECONDS = 3 * WATCHDOG_SECONDS
SHIM = "shim/__main__.py"
# Each program that is killed, by a part of its command line.
HOST_PROGRAMS = {"runner": "fleet.host_runner", "Nomad's client": "nomad agent", "shim": SHIM}
HOME_PROGRAMS = {"daemon": "fleet.daemon", "Nomad's server": "nomad agent", "ssh": "/ssh "}
HOST_FAULTS = ("cut link", "delay", "power cut", *HOST_PROGRAMS)
HOME_FAULTS = ("cut home", *HOME_PROGRAMS)
_SECONDS_TO_FIND_A_PROGRAM = 15


class Faults:
    """Causes one fault after another on one machine. A round has each kind of fault once, in a random order."""

    def __init__(self, chaos, machine, generator):
        self.chaos, self.machine, self.random = chaos, machine, generator
        is_home = machine is chaos.machines.home
        self.kinds, self.programs = (HOME_FAULTS, HOME_PROGRAMS) if is_home else (HOST_FAULTS, HOST_PROGRAMS)

    def cause(self, rounds):
        for _ in range(rounds):
            for kind in self.random.sample(self.kinds, len(self.kinds)):
                if self.chaos.is_over.wait(self.random.expovariate(1 / self.chaos.pause)):
                    return
                self._cause(kind)

    def _cause(self, kind):
        machine = self.machine
        if kind in self.programs:
            self._kill(kind)
        elif kind == "delay":
            milliseconds = self.random.choice([20, 100, 400])
            self._outage(kind, lambda: machine.delay(milliseconds), lambda: machine.delay(0))
        elif kind == "power cut":
            self._outage(kind, machine.kill, machine.boot)
        else:
            self._outage(kind, machine.cut, machine.heal)

    def _kill(self, kind):
        """Kill one process of a program, after a short wait if none is running just now."""
        text, pick = self.programs[kind], self.random.random()
        for _ in range(_SECONDS_TO_FIND_A_PROGRAM):
            found = self.machine.processes(containing=text) + self.machine.session_processes(containing=text)
            with contextlib.suppress(psutil.Error, IndexError):
                found[int(pick * len(found))].kill()
                self.chaos.note(self.machine, f"kill of {kind}")
                return
            time.sleep(1)

    def _outage(self, kind, begin, end):
        # Short outages are the more common.
        seconds = LONGEST_OUTAGE_SECONDS * self.random.random() ** 2
        self.chaos.note(self.machine, kind, f" for {seconds:.0f} s")
        begin()
        self.chaos.is_over.wait(seconds)
        end()


class RunWatcher:
    """Looks at every machine's cgroups from outside, to catch a worker that has processes in two units at once."""

    def __init__(self, machines):
        self.machines = machines
        # The names of the machines on which each worker has been seen.
        self.hosts_of = collections.defaultdict(set)
        self._overlaps, self._earlier_runs = {}, set()

    def look(self):
        """Note the runs that are at work now. A run with only its shim is not, as that waits for the home's word."""
        runs = {
            (unit.partition("-worker-")[2].rpartition("-")[0], machine.name, unit)
            for machine in self.machines
            for unit in machine.running_units("*-worker-*.service")
            if has_more_than_shim(machine, unit)
        }
        for worker, machine, _ in runs:
            self.hosts_of[worker].add(machine)
        # A look takes time, so two runs have overlapped for certain only if two looks in a row have found both.
        by_worker = collections.defaultdict(list)
        for worker, machine, unit in sorted(runs & self._earlier_runs):
            by_worker[worker].append(f"{unit} on {machine}")
        for units in by_worker.values():
            if len(units) > 1:
                self._overlaps.setdefault(" and ".join(units), time.strftime("%T"))
        self._earlier_runs = runs

    @contextlib.contextmanager
    def watching(self):
        """Look ten times a second, for the length of the block."""
        is_done = threading.Event()

        def watch():
            while not is_done.wait(0.1):
                self.look()

        with ThreadPoolExecutor(1) as pool:
            watched = pool.submit(watch)
            try:
                yield
            finally:
                is_done.set()
            watched.result()

    def check(self):
        yield from (f"at {at}, a worker ran twice at once: {units}" for units, at in self._overlaps.items())


def has_more_than_shim(machine, unit):
    """Return whether a unit has a process that is neither its shim nor systemd's preparation of that shim."""
    for process in machine.processes(unit):
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            if line and SHIM not in line and not line.startswith("(") and "systemd --user" not in line:
                return True
    return False


class HostChaos(MessageRun):
    """Runs the chaos on a home and its hosts."""

    def __init__(self, machines, seed, hosts, workers, messages, tasks, pause, rounds):
        super().__init__(machines.user, seed, workers, messages)
        self.machines, self.pause, self.rounds = machines, pause, rounds
        self.caused = collections.Counter()
        self.started_at = self.faults_began_at = time.monotonic()
        for _ in range(hosts):
            machines.add_host()
        # Each has its own generator, so that its choices do not depend on the timing of the others.
        self.faults = [Faults(self, machine, random.Random(f"{seed} {machine.name}")) for machine in machines]
        self.landings = Landings(self, random.Random(f"{seed} landings"), tasks, placement=["--host=auto"])
        self.watcher = RunWatcher(machines)

    def placement(self, worker):
        return ["--host=auto"]

    def note(self, machine, kind, detail=""):
        """Count a fault, and print it with the time of day, by which it can be found in the logs."""
        self.caused[kind] += 1
        print(f"{time.strftime('%T')} {machine.name}: {kind}{detail}", flush=True)

    def run(self):
        """Run the chaos, and return a line for each promise that was broken."""
        configure(
            self.user,
            maxWorkers=len(self.workers) + Landings.WORKERS,
            hibernateAfterMinutes=0.25,
            cleanupTimerEnabled=True,
            projects=self.landings.projects,
            hosts={"watchdogSeconds": WATCHDOG_SECONDS},
        )
        add_to_fleet(self.user, *self.machines.hosts)
        with self.watcher.watching():
            self._work_under_faults()
            self.wait_for_open_work()
            broken = [*self.stuck(), *self.lost(), *self.too_many_failures(), *self.landings.check()]
        broken += self.watcher.check()
        if broken:
            # The check for leftovers deletes the workers' records.
            for worker in self.workers:
                print(f"==== the log of {worker}\n{self.user.cli('logs', worker).stdout}")
        unseen = [f"{worker} was never seen on a host" for worker in self.workers if not self.watcher.hosts_of[worker]]
        return [*broken, *unseen, *self.leaked()]

    def _work_under_faults(self):
        assert not any(map(self.spawn, self.workers))
        self.landings.start_drain()
        self.faults_began_at = time.monotonic()
        with ThreadPoolExecutor(len(self.faults) + 1) as background, ThreadPoolExecutor(2) as pool:
            faults = [background.submit(each.cause, self.rounds) for each in self.faults]
            landings = background.submit(self.landings.land_by_hand)
            try:
                list(pool.map(self._send_in_time, range(len(self.plans))))
                for each in (*faults, landings):
                    each.result()
            finally:
                self.is_over.set()

    def _send_in_time(self, number):
        """Send a message when its turn has come. The messages are spread over the expected length of the faults."""
        round_seconds = len(HOST_FAULTS) * self.pause + LONGEST_OUTAGE_SECONDS
        due_at = self.faults_began_at + self.rounds * round_seconds * number / len(self.plans)
        time.sleep(max(0, due_at - time.monotonic()))
        self.send(number)

    def wait_for_open_work(self):
        deadline = time.monotonic() + 120 + len(self.plans) + 30 * self.landings.tasks
        query = "SELECT 1 FROM messages WHERE open LIMIT 1"
        while (self.rows(query) or self.landings.is_draining()) and time.monotonic() < deadline:
            time.sleep(0.5)

    def too_many_failures(self):
        """Yield a line if the faults have failed over a tenth of the messages, even though their senders were told."""
        failed = sum(self.outcomes.values()) - self.outcomes["answered"] - self.outcomes["failed: server"]
        if failed > len(self.plans) / 10:
            yield f"{failed} of {len(self.plans)} messages failed"

    def leaked(self):
        """Stop the workers and then the fleet, and yield whatever is left after each."""
        self.user.ok("stop", "--all")
        yield from settled(self._left_by_workers)
        yield from self.landings.leaked()
        self.user.ok("shutdown")
        yield from settled(lambda: (f"{line} is still running" for line in self.machines.fleet_processes()))
        yield from self.machines.tracebacks()

    def _left_by_workers(self):
        for machine in self.machines:
            yield from (f"{unit} is still on {machine.name}" for unit in machine.units())
            for pattern in ("runs/*", "spawns/*", "hosted/*/runs/*", "hosted/*/spawns/*"):
                yield from (f"{path} is left" for path in machine.paths.state.glob(pattern))


def settled(leftovers):
    """Return what a function still lists after a generous wait for its list to become empty."""
    with contextlib.suppress(AssertionError):
        eventually(lambda: not list(leftovers()) or time.sleep(0.5), seconds=120)
    return list(leftovers())


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    for name, default in (("hosts", 3), ("seed", 1), ("workers", 10), ("messages", 500), ("tasks", 12)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rounds", type=int, default=3, help="how often each machine gets each kind of fault")
    parser.add_argument("--pause", type=float, default=10, help="the mean of the seconds between a machine's faults")
    with Machines(ScriptedModel()) as machines:
        chaos = HostChaos(machines, **vars(parser.parse_args()))
        broken = True
        try:
            broken = chaos.run()
        finally:
            if broken:
                print(machines.report())
    moved = sum(len(hosts) > 1 for hosts in chaos.watcher.hosts_of.values())
    print(f"{len(chaos.accepted)} accepted in {time.monotonic() - chaos.started_at:.0f} s: {dict(chaos.outcomes)}")
    print(f"caused: {dict(chaos.caused)}")
    print(f"landings: {dict(chaos.landings.outcomes)}")
    print(f"{moved} workers ran on more than one host")
    print(*broken[:40], f"{len(broken)} faults", sep="\n")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
