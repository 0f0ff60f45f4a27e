"""The messages of a chaos run: it plans them, sends them, and checks that each one got its reply exactly once."""

import collections
import contextlib
import json
import random
import sqlite3
import threading

from tests.support.apis import Fail, Say, Shell
from tests.support.user import eventually

HARNESSES = ("claude", "codex", "pi", "opencode", "tiny")
LEAK = "(setsid sleep 86399 >/dev/null 2>&1 &)"
# A message may fail for these, if its sender is told: a scripted error, or a turn that was killed too often.
EXCUSES = ("server", "crash", "crash_loop", "lost")


class MessageRun:
    """Holds the workers and the messages of a chaos run. A subclass adds the faults."""

    def __init__(self, user, seed, workers, messages):
        self.user, self.random = user, random.Random(seed)
        self.workers = {f"w{number}": HARNESSES[number % len(HARNESSES)] for number in range(workers)}
        self.plans = [self._plan(number) for number in range(messages)]
        self.callers, self.accepted = set(), set()
        self.is_over = threading.Event()
        # No new command starts while the program is being installed.
        self.starting = threading.Lock()

    def _plan(self, number):
        worker, roll, words = self.random.choice(list(self.workers)), self.random.random(), f"reply {number}."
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
        return self.call("spawn", f"--id={worker}", *flags, *self.placement(worker))

    def placement(self, worker):
        """Return the flags that say where a worker runs."""
        return []

    def call(self, *words, **options):
        """Run a command, and return its error's code, "killed", or None."""
        with self.starting:
            process = self.user.start(*words, "--json", **options)
            self.callers.add(process)
        output, complaint = process.communicate(timeout=600)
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

    def rows(self, query):
        with contextlib.closing(sqlite3.connect(f"{self.user.paths.database.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchall()

    def stuck(self):
        """Yield each worker that stays busy, and each message that stays open."""

        def unsettled():
            at_rest = ("idle", "hibernated", "stopped", "failed", "lost")
            busy = [f"{w['id']} is {w['state']}" for w in self.user.ok("list")["workers"] if w["state"] not in at_rest]
            # `list` leaves out the utility sandboxes, and a snapshot or a cleanup may be using one just now.
            messages = self.rows("SELECT worker, state FROM messages WHERE open")
            return [*busy, *(f"a message to {worker} is still {state}" for worker, state in messages)]

        try:
            eventually(lambda: not unsettled())
        except AssertionError:
            yield from unsettled()

    def lost(self):
        """Yield each message that was lost, was stored twice, or got a wrong reply."""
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
