"""Many workers, messages, tasks and landings, under every fault that passes. Nothing may be lost or left.

The faults are kills of every part, model errors, an upgrade, a config that breaks and mends, and paused readers.
"""

import argparse
import collections
import contextlib
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support import install
from tests.support.model import ScriptedModel
from tests.support.steps import configure, use_tiny
from tests.support.user import User, eventually
from tools.chaos_gateway import HeldCalls
from tools.chaos_messages import MessageRun
from tools.chaos_work import BrokenConfig, Landings, PausedReaders

# By a word of its command line. The harness is whatever the shim has started.
PARTS = {"daemon": "fleet.daemon", "shim": "shim/__main__.py", "relay": "shim/relay.py", "gateway": "fleet.gateway"}


class Chaos(MessageRun):
    """Runs the chaos on one machine."""

    def __init__(self, seed, workers, messages, tasks, pause):
        super().__init__(User(ScriptedModel()), seed, workers, messages)
        self.pause, self.kills = pause, collections.Counter()
        # Nothing is killed while a call is held open across the upgrade.
        self.killing = threading.Lock()
        self.held_calls = HeldCalls(self.user, "claude")
        # Each has its own generator, so that its choices do not depend on the timing of the others.
        self.kill_random = random.Random(f"{seed} kills")
        self.landings = Landings(self, random.Random(f"{seed} landings"), tasks)
        self.config = BrokenConfig(self, random.Random(f"{seed} config"))
        self.readers = PausedReaders(self, random.Random(f"{seed} readers"))

    def ours(self):
        """Yield every process in the fleet's units, with its command line."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if self.user.paths.name in Path(f"/proc/{process.pid}/cgroup").read_text():
                    yield process, " ".join(process.cmdline())

    def kill_for_a_while(self):
        while not self.is_over.wait(self.kill_random.expovariate(1 / self.pause)):
            part = self.kill_random.choice([*PARTS, "harness", "caller"])
            with self.killing, contextlib.suppress(psutil.Error, IndexError):
                found = [process for process, line in self.ours() if PARTS.get(part, PARTS["shim"]) in line]
                victim = self.kill_random.choice(list(self.callers) if part == "caller" else found)
                (victim.children()[0] if part == "harness" else victim).kill()
                self.kills[part] += 1

    def run(self):
        user = self.user
        use_tiny(user)
        configure(
            user,
            maxWorkers=len(self.workers) + Landings.WORKERS + PausedReaders.WORKERS + HeldCalls.WORKERS,
            hibernateAfterMinutes=0.1,
            cleanupTimerEnabled=True,
            projects=self.landings.projects,
        )
        newer = install.wheel(user, "newer", "99.0.0")
        install.install(user, install.wheel(user))
        self.held_calls.kill_the_daemon()
        self.held_calls.kill_the_gateway()
        assert not any(map(self.spawn, self.workers))
        self.landings.start_drain()
        self.readers.spawn()
        half = len(self.plans) // 2
        with ThreadPoolExecutor(6) as background, ThreadPoolExecutor(2) as pool:
            faults = map(background.submit, (self.kill_for_a_while, self.config.break_and_mend, self.readers.pause))
            lasting = [*faults, background.submit(self.readers.make_noise)]
            landings = background.submit(self.landings.land_by_hand)
            try:
                list(pool.map(self.send, range(half)))
                self.upgrade(newer)
                list(pool.map(self.send, range(half, len(self.plans))))
                landings.result()
                self.wait_for_open_work()
            finally:
                self.is_over.set()
            for each in lasting:
                each.result()
        checks = (
            self.stuck,
            self.not_upgraded,
            self.lost,
            self.landings.check,
            self.readers.check,
            self.leaked,
            self.landings.leaked,
            self.held_calls.check,
        )
        return [fault for check in checks for fault in check()]

    def upgrade(self, wheel):
        """Replace the installation under the daemon, the workers and the drain, but between the callers' commands."""
        with self.starting:
            eventually(lambda: not self.callers, seconds=600)
            self.readers.end()
            with self.killing, self.held_calls.upgrade():
                install.install(self.user, wheel)

    def wait_for_open_work(self):
        deadline = time.monotonic() + 60 + len(self.plans) + 30 * self.landings.tasks
        query = f"SELECT 1 FROM messages WHERE open AND worker != '{PausedReaders.WORKER}' LIMIT 1"
        while (self.rows(query) or self.landings.is_draining()) and time.monotonic() < deadline:
            time.sleep(0.5)

    def not_upgraded(self):
        if self.user.ok("--version")["version"] != "99.0.0":
            yield "the upgrade did not take"

    def leaked(self):
        self.user.ok("stop", "--all")
        # `stop --all` leaves a utility sandbox to finish its snapshot, so only what stays has leaked.
        try:
            eventually(lambda: not list(self._left_over()))
        except AssertionError:
            yield from self._left_over()
        if "Traceback" in (log := self.user.paths.daemon_log.read_text()):
            yield f"the daemon's log has:\n{log[log.index('Traceback') :][:3000]}"

    def _left_over(self):
        lasting = (PARTS["daemon"], PARTS["gateway"])  # Both exit by themselves after an idle minute.
        yield from (f"{line} is still running" for _, line in self.ours() if not any(map(line.count, lasting)))
        yield from (f"{unit} is still there" for unit in self.user.units())
        yield from (
            f"{path} is left" for kind in ("runs", "spawns") for path in (self.user.paths.state / kind).iterdir()
        )


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    for name, default in (("seed", 1), ("workers", 20), ("messages", 2000), ("tasks", 40)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--pause", type=float, default=2, help="the mean of the seconds between kills")
    chaos, start = Chaos(**vars(parser.parse_args())), time.monotonic()
    faults = chaos.run()
    chaos.user.leave()
    print(f"{len(chaos.accepted)} accepted in {time.monotonic() - start:.0f} s: {dict(chaos.outcomes)}")
    print(f"kills: {dict(chaos.kills)}")
    print(f"landings: {dict(chaos.landings.outcomes)}")
    print(f"config faults: {dict(chaos.config.faults)}")
    print(f"readers: {chaos.readers.pauses} pauses; the daemon's peak was {chaos.readers.peak_bytes >> 20} MiB")
    print(*faults[:40], f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
