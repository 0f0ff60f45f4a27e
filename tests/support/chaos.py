"""Many workers and messages, under kills of every part, model errors and an upgrade. Nothing may be lost or left."""

import argparse
import collections
import contextlib
import json
import random
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support import install
from tests.support.apis import Fail, Say, Shell
from tests.support.model import ScriptedModel
from tests.support.steps import configure, use_tiny
from tests.support.user import User, eventually

HARNESSES = ("claude", "codex", "pi", "opencode", "tiny")
# By a word of its command line. The harness is whatever the shim has started.
PARTS = {"daemon": "fleet.daemon", "shim": "shim/__main__.py", "relay": "shim/relay.py", "proxy": "fleet.proxy"}
LEAK = "(setsid sleep 86399 >/dev/null 2>&1 &)"
# A message may fail for these, if its sender is told: a scripted error, or a turn that was killed too often.
EXCUSES = ("server", "crash", "crash_loop", "lost")


class Chaos:
    def __init__(self, seed, workers, messages, pause):
        self.user, self.random, self.pause = User(ScriptedModel()), random.Random(seed), pause
        self.workers = {f"w{number}": HARNESSES[number % len(HARNESSES)] for number in range(workers)}
        self.plans = [self._plan(number) for number in range(messages)]
        self.kills, self.callers, self.accepted = collections.Counter(), set(), set()
        self.is_over = threading.Event()

    def _plan(self, number):
        worker, roll, words = self.random.choice(list(self.workers)), self.random.random(), f"answer {number}."
        if self.workers[worker] == "tiny":
            # What it runs here is our own code, which an upgrade must not take from under it.
            ours = f"shell git log -1 >/dev/null && agent_fleet intercom list >/dev/null && printf '{words}'"
            return worker, ours if roll < 0.2 else words, words
        if roll < 0.03:
            return worker, self.user.model.script(Fail("server")), None
        return worker, self.user.model.script(*[Shell(LEAK)] * (roll < 0.06), Say(words)), words

    def spawn(self, worker):
        profile = "builder-sealed" if int(worker[1:]) % 4 == 3 else "builder-restricted"
        flags = [f"--harness={self.workers[worker]}", f"--permission-profile={profile}", "--restart=failure"]
        return self.call("spawn", f"--id={worker}", *flags)

    def call(self, *words):
        """The error's code, "killed", or None."""
        process = self.user.start(*words, "--json")
        self.callers.add(process)
        output, complaint = process.communicate(timeout=300)
        self.callers.discard(process)
        assert b"Traceback" not in complaint, complaint
        if process.returncode < 0:
            return "killed"
        return json.loads(output).get("error", {}).get("code")

    def send(self, number):
        worker, text, _ = self.plans[number]
        while (code := self.call("send", worker, text)) in ("not_running", "too_many_messages", "daemon"):
            self.spawn(worker)  # It was killed too often in a row, and given up.
        assert code in (None, "killed"), code
        self.accepted |= set() if code else {number}

    def ours(self):
        """Every process in the fleet's units."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if self.user.fleet.name in Path(f"/proc/{process.pid}/cgroup").read_text():
                    yield process, " ".join(process.cmdline())

    def kill_for_a_while(self):
        while not self.is_over.wait(self.random.expovariate(1 / self.pause)):
            part = self.random.choice([*PARTS, "harness", "caller"])
            with contextlib.suppress(psutil.Error, IndexError):
                found = [process for process, line in self.ours() if PARTS.get(part, PARTS["shim"]) in line]
                victim = self.random.choice(list(self.callers) if part == "caller" else found)
                (victim.children()[0] if part == "harness" else victim).kill()
                self.kills[part] += 1

    def rows(self, query):
        with contextlib.closing(sqlite3.connect(f"{self.user.fleet.database.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchall()

    def run(self):
        user = self.user
        use_tiny(user)
        configure(user, maxWorkers=len(self.workers), hibernateAfterMinutes=0.1, cleanupTimerEnabled=True)
        newer = install.wheel(user, "newer", "99.0.0")
        install.install(user, install.wheel(user))
        assert not any(map(self.spawn, self.workers))
        (killer := threading.Thread(target=self.kill_for_a_while, daemon=True)).start()
        half = len(self.plans) // 2
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self.send, range(half)))
            install.install(user, newer)
            list(pool.map(self.send, range(half, len(self.plans))))
        deadline = time.monotonic() + 60 + len(self.plans)
        while self.rows("SELECT 1 FROM messages WHERE open LIMIT 1") and time.monotonic() < deadline:
            time.sleep(0.5)
        self.is_over.set()
        killer.join()
        return [*self.stuck(), *self.lost(), *self.leaked()]

    def stuck(self):
        def unsettled():
            at_rest = ("idle", "hibernated", "failed", "lost")
            return [f"{w['id']} is {w['state']}" for w in self.user.ok("list")["workers"] if w["state"] not in at_rest]

        with contextlib.suppress(AssertionError):
            eventually(lambda: not unsettled())
        yield from unsettled()
        yield from (
            f"a message to {w} is still {state}"
            for w, state in self.rows("SELECT worker, state FROM messages WHERE open")
        )
        if self.user.ok("--version")["version"] != "99.0.0":
            yield "the upgrade did not take"

    def lost(self):
        told = {}
        while letters := self.user.ok("inbox")["messages"]:
            told |= {letter["id"]: letter for letter in letters}
        sent = collections.defaultdict(list)
        for message_id, body in self.rows("SELECT message, text FROM texts WHERE part = 'body'"):
            sent[body].append(told.get(message_id))
        self.outcomes = collections.Counter()
        for number, (worker, text, reply) in enumerate(self.plans):
            if len(sent[text]) > 1 or (number in self.accepted and not sent[text]) or None in sent[text]:
                yield f"message {number} to {worker} was stored {len(sent[text])} times, and ended as {sent[text]}"
            for letter in filter(None, sent[text]):
                excuse = next((each for each in EXCUSES if f"({each})" in letter["text"]), None)
                self.outcomes["answered" if letter["kind"] == "reply" else f"failed: {excuse}"] += 1
                if letter["text"] != reply if letter["kind"] == "reply" else not excuse:
                    yield f"message {number} to {worker} got {letter['text'][:600]!r}"

    def leaked(self):
        self.user.ok("stop", "--all")
        yield from (f"{line} is still running" for _, line in self.ours() if PARTS["daemon"] not in line)
        yield from (f"{unit} is still there" for unit in self.user.units())
        yield from (
            f"{path} is left" for kind in ("runs", "spawns") for path in (self.user.fleet.state / kind).iterdir()
        )
        if "Traceback" in (log := self.user.fleet.daemon_log.read_text()):
            yield f"the daemon's log has:\n{log[log.index('Traceback') :][:3000]}"


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    for name, default in (("seed", 1), ("workers", 20), ("messages", 2000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--pause", type=float, default=2, help="the mean of the seconds between kills")
    chaos, start = Chaos(**vars(parser.parse_args())), time.monotonic()
    faults = chaos.run()
    chaos.user.leave()
    print(f"{len(chaos.accepted)} accepted in {time.monotonic() - start:.0f} s: {dict(chaos.outcomes)}")
    print(f"kills: {dict(chaos.kills)}")
    print(*faults[:40], f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
