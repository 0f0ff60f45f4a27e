"""The parts of the chaos run beside its messages: landings, a config that breaks, and readers that pause."""

import collections
import contextlib
import json
import signal
import subprocess
import time

import psutil

from tests.support.user import systemctl
from tests.support.work import git


class Landings:
    """A drain, and workers whose work is landed by hand. The project's check must stop some of the latter."""

    WORKERS = 3

    def __init__(self, chaos, generator, tasks, placement=()):
        """`placement` has the flags that say where the workers run."""
        self.chaos, self.user, self.tasks, self.placement = chaos, chaos.user, tasks, placement
        self.repo = self.user.make_repo("target")
        self.projects = {str(self.repo): {"integration": {"checks": ["test ! -e forbidden"]}}}
        # For each task: an earlier one that it needs, if any.
        self.needs = [generator.randint(1, n) if n and generator.random() < 0.3 else None for n in range(tasks)]
        # For each worker that is landed by hand: the file that it writes.
        self.by_hand = {f"hand{n}": "forbidden" if n % 3 == 1 else f"hand-{n}" for n in range(max(2, tasks // 4))}
        self.reported, self.outcomes = {}, collections.Counter()

    def start_drain(self):
        for number, needed in enumerate(self.needs, 1):
            # A turn may be repeated after a kill, so writing the file twice must be harmless.
            body = f"--body=shell test -e {f'task-{needed}' if needed else 'README.md'} && echo x >task-{number}; ls"
            needs = [f"--needs={needed}"] if needed else []
            self.user.ok("task", "create", f"Task {number}", body, *needs, cwd=self.repo)
        flags = ["--role=implementer", "--harness=tiny", "--mode=direct", "--workers=2", "--detach", *self.placement]
        self.user.ok("task", "drain", *flags, cwd=self.repo)

    def is_draining(self):
        return bool(self.chaos.rows("SELECT 1 FROM jobs WHERE json_extract(record, '$.state') = 'active'"))

    def land_by_hand(self):
        for worker, name in self.by_hand.items():
            # The harness is named, because the config that makes it the default may be missing just now.
            flags = ["--harness=tiny", "--worktree", "--restart=failure", *self.placement]
            self._until_it_works("spawn", f"--id={worker}", *flags, done="id_taken")
            while self.chaos.call("ask", worker, f"shell echo x >{name}; ls") and not self.chaos.is_over.is_set():
                self.chaos.call("spawn", f"--id={worker}", cwd=self.repo)  # In case that it was given up.
            self.reported[worker] = self._until_it_works("land", worker, "--mode=direct", done="check_failed")
            self._until_it_works("stop", worker)

    def _until_it_works(self, *words, done=None):
        """Repeat a command that was killed, or that met a fault of the moment, and return how it ended."""
        for _ in range(30):
            if (code := self.chaos.call(*words, cwd=self.repo)) in (None, done):
                break
            self.outcomes[f"{words[0]} repeated: {code}"] += 1
            time.sleep(1)
        return code

    def check(self):
        added = git(self.user, "log", "--format=", "--name-only", cwd=self.repo).split()
        subjects = git(self.user, "log", "--format=%s", cwd=self.repo).splitlines()
        for task in self.user.ok("task", "list", "--all", cwd=self.repo)["tasks"]:
            self.outcomes[f"task {task['state']}"] += 1
            counts = added.count(f"task-{task['id']}"), subjects.count(task["title"])
            if task["state"] != "closed":
                notes = self.user.ok("task", "show", task["id"], cwd=self.repo)["task"]["notes"]
                yield f"task {task['id']} is {task['state']}: {notes}"
            elif counts != (1, 1):
                yield f"task {task['id']} is closed; its file and its commit are on the target {counts} times"
        for worker, name in self.by_hand.items():
            expected = ("check_failed", 0) if name == "forbidden" else (None, 1)
            self.outcomes[f"by hand: {self.reported[worker] or 'landed'}"] += 1
            if (found := (self.reported[worker], added.count(name))) != expected:
                yield f"the landing of {worker} reported {found[0]}, and {name} is in {found[1]} commits"
        if changes := git(self.user, "status", "--porcelain", cwd=self.repo):
            yield f"the user's checkout differs from its branch: {changes}"

    def leaked(self):
        if self.is_draining():
            yield "a job is still active"
        self.user.ok("prune", "--acknowledge", "--discard")
        state = self.user.paths.state
        yield from (f"{path} is left" for name in ("workspaces", "jobs") for path in (state / name).iterdir())
        if pins := git(self.user, "for-each-ref", "refs/agent-fleet/pins", cwd=self.repo):
            yield f"refs are left: {pins}"


class BrokenConfig:
    """Leaves the config, or the harness's file, as an editor does in the middle of a save."""

    def __init__(self, chaos, generator):
        self.chaos, self.random, self.faults = chaos, generator, collections.Counter()

    def break_and_mend(self):
        folder = self.chaos.user.paths.config
        while not self.chaos.is_over.wait(self.random.expovariate(1 / (6 * self.chaos.pause))):
            path = folder / self.random.choice(["config.json", "config.json", "harnesses/tiny.yaml"])
            fault, whole = self.random.choice(["half", "empty", "missing", "two files"]), path.read_text()
            if fault == "missing":
                path.unlink()
            elif fault == "two files":
                (folder / "config.yaml").write_text("{}")
            else:
                path.write_text(whole[: len(whole) // 2] if fault == "half" else "")
            time.sleep(self.random.uniform(0.2, 3))
            (folder / "config.yaml").unlink(missing_ok=True)
            path.write_text(whole)
            self.faults[fault] += 1


class PausedReaders:
    """Follows the log of a worker that prints a lot, with readers that are stopped and continued."""

    WORKERS, WORKER = 1, "noisy"
    _READERS = 3
    _MOST_DAEMON_BYTES = 150 * 2**20

    def __init__(self, chaos, generator):
        self.chaos, self.user, self.random = chaos, chaos.user, generator
        self.running, self.outputs = [], []
        self.pauses = self.peak_bytes = 0

    def spawn(self):
        return self.chaos.call("spawn", f"--id={self.WORKER}", "--restart=failure")

    def make_noise(self):
        while not self.chaos.is_over.wait(self.chaos.pause):
            if self.chaos.call("send", self.WORKER, "shell seq 20000") == "not_running":
                self.spawn()

    def pause(self):
        while not self.chaos.is_over.wait(self.random.expovariate(1 / self.chaos.pause)):
            with self.chaos.starting:
                self.running = [reader for reader in self.running if reader.poll() is None]
                while len(self.running) < self._READERS:
                    self.running.append(self._start_reader())
                # Two in three, so that they are paused for longer than they run.
                chosen = self.random.choice([signal.SIGSTOP, signal.SIGSTOP, signal.SIGCONT])
                self.random.choice(self.running).send_signal(chosen)
                self.pauses += chosen == signal.SIGSTOP
            pid = int(systemctl("show", "--value", "--property=MainPID", f"{self.user.paths.name}.service"))
            with contextlib.suppress(psutil.Error):
                self.peak_bytes = max(self.peak_bytes, psutil.Process(pid).memory_info().rss if pid else 0)

    def _start_reader(self):
        self.outputs.append(output := self.user.home / f"reader-{len(self.outputs)}")
        with output.open("wb") as file:
            words = ("logs", self.WORKER, "--follow", "--full", "--json")
            return self.user.start(*words, stdout=file, stderr=subprocess.DEVNULL)

    def end(self):
        for reader in self.running:
            reader.kill()
            reader.wait()

    def check(self):
        self.end()
        whole = [entry["seq"] for entry in self.user.ok("logs", self.WORKER, "--full")["entries"]]
        for output in self.outputs:
            # The last line may have been cut by the kill.
            printed = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
            seen = [entry["seq"] for entry in printed if "error" not in entry]
            if seen != whole[: len(seen)]:
                yield f"{output.name} missed or repeated entries of the log"
        if self.peak_bytes > self._MOST_DAEMON_BYTES:
            yield f"the daemon grew to {self.peak_bytes >> 20} MiB"
