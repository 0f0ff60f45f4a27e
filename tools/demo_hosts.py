"""The demo with several hosts: a drain spreads tasks over test hosts, one host loses power, and every task lands."""

import argparse
import json
import shlex
import subprocess
import sys
import time

from tests.support.apis import Hold, Say, Shell
from tests.support.hosts import Machines
from tests.support.hosts.adding import add_to_fleet
from tests.support.model import ScriptedModel
from tests.support.steps import configure
from tests.support.user import eventually

TEST = "python3 -B -m unittest -q"
SAMPLE_TEST = "import unittest\n\n\nclass Test(unittest.TestCase):\n    def test_nothing_yet(self):\n        pass\n"
# Each task's harness, the function that it adds, that function's body, and its result for [1, 2, 3].
TASKS = [
    ("claude", "total", "sum(numbers)", 6),
    ("codex", "spread", "max(numbers) - min(numbers)", 2),
    ("pi", "largest", "max(numbers)", 3),
    ("opencode", "smallest", "min(numbers)", 1),
    ("claude", "count", "len(numbers)", 3),
    ("codex", "mean", "sum(numbers) / len(numbers)", 2),
]
# This is room for one worker, so Nomad must use every host.
HOST_MEMORY = "768M"
# The default would make the reader wait a minute before the worker moves.
WATCHDOG_SECONDS = 10
_LONGEST_WAIT_SECONDS = 400


class Task:
    """A task on the board, with the script of its worker. The script stops in mid-turn until `pause` is released."""

    def __init__(self, model, harness, name, body, expected):
        self.harness, self.name, self.title = harness, name, f"Add {name}(), with a test"
        module = f"def {name}(numbers):\n    return {body}\n"
        test = f"import unittest, {name}\nclass Test(unittest.TestCase):\n"
        test += f"    def test(self): self.assertEqual({name}.{name}([1, 2, 3]), {expected})\n"
        write = f"printf %s {shlex.quote(module)} >{name}.py; printf %s {shlex.quote(test)} >test_{name}.py"
        finish = Shell(f"{write}; git add -A; git commit -qm 'Add {name}'")
        # A worker that has moved repeats its turn, and so gets the step after the pause.
        self.pause = Hold(Shell("git status --short"))
        self.tag = model.script(Shell(write), self.pause, finish, Say(f"I added {name}()."))


class Demo:
    """Plays the demo on a home that has no hosts yet."""

    def __init__(self, machines, host_count, *, is_short):
        self.machines, self.user, self.is_short = machines, machines.user, is_short
        self.hosts = [machines.add_host() for _ in range(host_count)]
        self.tasks = [Task(machines.model, *task) for task in (TASKS[:host_count] if is_short else TASKS)]

    def play(self):
        self.user.write("project/test_sample.py", SAMPLE_TEST)
        self.user.git("add", ".")
        self.user.git("commit", "-qm", "Add a first test")
        configure(self.user, defaultHarness="claude", stopTimeoutSeconds=2, hosts={"watchdogSeconds": WATCHDOG_SECONDS})
        self.add_hosts()
        drain, first_tasks = self.start_drain()
        victim = self.cut_the_power(first_tasks[0])
        self.finish_drain(drain)
        self.check_landings(first_tasks[0], victim)
        self.shut_down(victim)

    def fleet(self, *words):
        """Print a command of agent-fleet, and run it at the home."""
        print(f"\n$ {shlex.join(['agent_fleet', *words])}", flush=True)
        require(self.user.start(*words, stdout=None, stderr=None).wait() == 0, "that command failed")

    def add_hosts(self):
        """Add the hosts. Only the first is shown with all of its checks, which start every harness and sandbox."""
        shown = [] if self.is_short else self.hosts[:1]
        for host in shown:
            self.fleet("host", "add", host.name, host.name, "--memory", HOST_MEMORY, "--execute")
        others = self.hosts[len(shown) :]
        print(f"\n{', '.join(host.name for host in others)}: being added with `host add --quick`.", flush=True)
        add_to_fleet(self.user, *others, memory=HOST_MEMORY)
        self.fleet("host", "list")

    def start_drain(self):
        """Start a drain with a worker for each host. Return its process, and the tasks that are now in mid-turn."""
        for task in self.tasks:
            self.fleet("task", "create", task.title, "--body", task.tag, "--harness", task.harness)
        flags = ["--host", "auto", "--workers", str(len(self.hosts)), "--mode", "direct", "--check", TEST]
        print(f"\n$ {shlex.join(['agent_fleet', 'task', 'drain', *flags])} >drain.txt 2>&1 &", flush=True)
        with (self.user.home / "drain.txt").open("w") as output:
            drain = self.user.start("task", "drain", *flags, stdout=output, stderr=subprocess.STDOUT)
        first_tasks = self.tasks[: len(self.hosts)]
        wait(lambda: drain.poll() is not None or all(task.pause.reached.is_set() for task in first_tasks))
        require(drain.poll() is None, f"the drain ended early:\n{(self.user.home / 'drain.txt').read_text()}")
        self.fleet("list")
        used = {host for task in first_tasks for host in self.hosts_of(task)}
        require(used == set(self.hosts), f"the first tasks ran on {used}, and not on every host")
        return drain, first_tasks

    def hosts_of(self, task):
        """Return the machines that have called the model for a task, in the order of their first calls."""
        requests = [request for request in list(self.machines.model.requests) if task.tag in request.text]
        return list(dict.fromkeys(map(self.machines.caller, requests)))

    def cut_the_power(self, task):
        """Cut the power of the host that works on a task, let the other workers go on, and return that host."""
        [victim] = self.hosts_of(task)
        print(f"\n*** The power of {victim.name} is cut, in the middle of the task {task.title!r}. ***", flush=True)
        victim.kill()
        for each in self.tasks:
            each.pause.release.set()
        wait(lambda: not self.is_reachable(victim))
        self.fleet("host", "list")
        self.fleet("list")
        return victim

    def is_reachable(self, host):
        listed = json.loads(self.user.cli("host", "list", "--json").stdout)["hosts"]
        return next(each["reachable"] for each in listed if each["name"] == host.name)

    def finish_drain(self, drain):
        wait(lambda: drain.poll() is not None)
        print(f"\n$ wait; cat drain.txt\n{(self.user.home / 'drain.txt').read_text()}", end="", flush=True)
        require(drain.returncode == 0, "the drain failed")

    def check_landings(self, interrupted, victim):
        self.fleet("task", "list", "--all")
        subjects = self.user.git("log", "--format=%s").decode().splitlines()
        print("\n$ git log --format=%s", *subjects, sep="\n")
        added = self.user.git("log", "--format=", "--name-only").decode().split()
        for task in self.tasks:
            require(added.count(f"{task.name}.py") == 1, f"{task.title!r} did not land exactly once")
        tested = self.machines.home.run(*TEST.split(), cwd=self.user.repo, check=False)
        print(f"\n$ {TEST}\n{tested.stderr}", end="")
        require(tested.returncode == 0, "the tests fail")
        first, *later = self.hosts_of(interrupted)
        require(first is victim and later, "the interrupted task did not move to another host")
        print(f"\nThe task {interrupted.title!r} began on {victim.name}, and was finished on {later[-1].name}.")

    def shut_down(self, victim):
        print(f"\n*** {victim.name} gets its power back. ***", flush=True)
        victim.boot()
        wait(lambda: self.is_reachable(victim))
        self.fleet("host", "list")
        self.fleet("shutdown")
        wait(lambda: not self.machines.fleet_processes(), lambda: f"left running: {self.machines.fleet_processes()}")
        require(not self.machines.tracebacks(), "a log has a traceback")
        print(f"\nAll {len(self.tasks)} tasks have landed, the tests pass, and no process is left on any machine.")


class DemoFailed(Exception):
    """Says that the demo did not go as it should."""


def require(condition, problem):
    if not condition:
        raise DemoFailed(problem)


def wait(condition, problem=lambda: "it waited too long for the next step"):
    """Wait for a condition. Some conditions run a command, so they are checked only a few times a second."""
    try:
        eventually(lambda: condition() or time.sleep(0.25), _LONGEST_WAIT_SECONDS)
    except AssertionError:
        raise DemoFailed(problem()) from None


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--hosts", type=int, default=3, choices=range(2, len(TASKS) + 1))
    parser.add_argument(
        "--short", action="store_true", help="add the hosts without the slow checks, and do one task on each"
    )
    options = parser.parse_args()
    print("The model is SCRIPTED. The hosts are namespaces on this machine, on a private network with no route out.")
    print("Nomad, sshd, each host's systemd, the harnesses and the sandboxes are real.")
    with Machines(ScriptedModel()) as machines:
        try:
            Demo(machines, options.hosts, is_short=options.short).play()
        except DemoFailed as failure:
            sys.exit(f"\n{machines.report()}\n\nThe demo failed: {failure}")


if __name__ == "__main__":
    main()
