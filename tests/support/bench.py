"""The benchmark: each harness bare, and under agent-fleet with a warm daemon, in the same run."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from fleet import catalog
from fleet.paths import Home
from fleet.routing.route import Wishes
from fleet.shim.furnish import furnish
from fleet.store.database import Store
from fleet.store.records import Conversation
from fleet.store.states import State
from fleet.workers.keepsakes import save_environment
from fleet.workers.launch import plan_launch
from fleet.workers.prepare import prepare
from tests.support.apis import Say
from tests.support.mcp import Session
from tests.support.model import ScriptedModel
from tests.support.records import a_worker
from tests.support.user import User, main_process

IDLE_SECONDS = 10
# Those that speak over a pipe, which is all that `Bare` can do.
MEASURED = ("pi", "codex", "claude")


class Bare:
    """A harness as a plain child process, with the flags, settings and protocol that a worker has."""

    def __init__(self, user, harness):
        home = Home("bare", user.home / "bare", user.home / "bare")
        spawn_id = os.urandom(6).hex()
        wishes = Wishes(harness=harness, permission_profile="trusted")
        launch = plan_launch(wishes, None, None, False, str(user.repo), user.env, home).launch
        worker = a_worker(State.STARTING, spawn_id).model_copy(
            update={"launch": launch.model_copy(update={"has_tools": False}), "conversation": Conversation(id=spawn_id)}
        )
        save_environment(home, spawn_id, user.env, {})
        self.plan = prepare(worker, home, user.home, has_namespaces=True).plan
        furnish(self.plan)
        self.driver = importlib.import_module(f"fleet.drivers.{self.plan['driver']}.protocol").Protocol(self.plan, self)
        self.events = []

    def write(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def emit(self, event):
        self.events.append(event["type"])

    def has_state(self, _):
        return False

    def start(self):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [*self.plan["command"], *self.driver.arguments()]
        self.process = subprocess.Popen(command, env=self.plan["env"], cwd=self.plan["cwd"], **streams)
        self.driver.start()
        self.until("ready")

    def run(self, task):
        self.start()
        self.ask(task)
        self.stop()

    def ask(self, task):
        self.events.clear()
        self.driver.deliver(os.urandom(6).hex(), task)
        self.until("turnEnded")

    def until(self, kind):
        while kind not in self.events:
            self.driver.receive(json.loads(self.process.stdout.readline()))

    def stop(self):
        self.process.terminate()
        self.process.communicate()


def timed(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def spread(values):
    return f"{statistics.median(values):.3f} ({min(values):.3f}-{max(values):.3f})"


def pss(process):
    return process.memory_full_info().pss / 10**6


def times(user, harness, rounds):
    """Bare and ours take turns, so that both meet the same load. The first round warms the caches."""
    task = user.model.script(Say("done"))
    found = {name: [] for name in ("bare ready", "spawn", "bare task", "run", "ask", "stop")}
    for number in range(rounds + 1):
        worker = f"{harness}-{number}"
        bare = Bare(user, harness)
        found["bare ready"].append(timed(bare.start))
        bare.stop()
        found["spawn"].append(timed(user.ok, "spawn", f"--harness={harness}", f"--id={worker}"))
        user.ok("ask", worker, task)
        found["ask"].append(timed(user.ok, "ask", worker, task))
        found["stop"].append(timed(user.ok, "stop", worker))
        found["bare task"].append(timed(Bare(user, harness).run, task))
        found["run"].append(timed(user.ok, "run", f"--harness={harness}", task))
    return {name: values[1:] for name, values in found.items()}


def to_the_model(user, harness, rounds):
    """From a message, to its request's arrival at the model, in a conversation that has begun."""
    bare, task, found = Bare(user, harness), user.model.script(Say("done")), ([], [])
    bare.start()
    with Session(user) as session:
        worker = session.call("spawn", harness=harness)["worker"]["id"]
        for _ in range(3 * rounds + 1):
            for took, ask in zip(
                found, (bare.ask, lambda text: session.call("ask", id=worker, text=text)), strict=True
            ):
                time.sleep(0.2)  # For the other's last turn to settle.
                start = time.perf_counter()
                ask(task)
                assert user.model.requests[-1].at > start
                took.append(user.model.requests[-1].at - start)
        session.call("stop", ids=[worker])
    bare.stop()
    return [took[1:] for took in found]


def with_sleepers(user, rounds, count=1000):
    """The record of one hibernated worker, copied."""
    user.ok("spawn", "--id=sleeper", "--harness=claude")
    user.ok("ask", "sleeper", user.model.script(Say("done")))
    user.ok("hibernate", "sleeper")
    store = Store(user.fleet.database)
    sleeper = store.worker("sleeper")
    with store.transaction():
        for name in (f"{number:012x}" for number in range(1, count)):
            own = {"id": name, "spawn_id": name, "run_id": name, "conversation": Conversation(id=name)}
            store.save_worker(sleeper.model_copy(update=own))
    assert [each["state"] for each in user.ok("list")["workers"]].count("hibernated") == count
    return [timed(user.cli, "list") for _ in range(rounds)]


def footprint(user, harness, count=5):
    """Each shim's PSS plus a share of the daemon's growth, and what all of them use of the CPU while idle."""
    daemon = user.daemon()
    before = pss(daemon)
    shims = []
    for _ in range(count):
        worker = user.ok("spawn", f"--harness={harness}", user.model.script(Say("done")))["worker"]
        user.ok("wait", worker["id"])
        shims.append(main_process(worker["unit"]))
    relays = [each for shim in shims for each in shim.children(recursive=True) if "relay.py" in str(each.cmdline()[:4])]
    assert len(relays) == count
    tools = sum(map(pss, relays)) / count
    each = (sum(map(pss, shims)) + max(0, pss(daemon) - before)) / count

    def nanoseconds():
        tasks = (task for process in (daemon, *shims, *relays) for task in Path(f"/proc/{process.pid}/task").iterdir())
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    start = nanoseconds()
    time.sleep(IDLE_SECONDS)
    idle_ms = (nanoseconds() - start) / 10**6
    user.ok("stop", "--all")
    return each, tools, idle_ms


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    user = User(ScriptedModel())
    cold = []
    for _ in range(3):
        user.ok("shutdown")
        cold.append(timed(user.ok, "list"))

    columns, missed = {}, False
    for harness in (each for each in catalog.harnesses(user.home).values() if each.name in MEASURED):
        found = times(user, harness.name, rounds)
        added = statistics.median(found["spawn"]) - statistics.median(found["bare ready"])
        bare, ours = to_the_model(user, harness.name, rounds)
        added_ms = 1000 * (statistics.median(ours) - statistics.median(bare))
        memory, tools, idle_ms = footprint(user, harness.name)
        missed |= added > 0.4 or added_ms > 25 or memory > 10 or tools > 5
        columns[harness.title] = {
            "Bare harness, start to ready (s)": spread(found["bare ready"]),
            "`spawn`, start to ready (s)": spread(found["spawn"]),
            "Added by `spawn` (s; target 0.4)": f"{added:.3f}",
            "Bare harness, one instant task (s)": spread(found["bare task"]),
            "`run`, one instant task (s)": spread(found["run"]),
            "`ask`, instant reply (s)": spread(found["ask"]),
            "Bare harness, message to model (s)": spread(bare),
            "Over MCP, message to model (s)": spread(ours),
            "Added over MCP (ms; target 25)": f"{added_ms:.1f}",
            "`stop`, verified empty (s)": spread(found["stop"]),
            "PSS per worker beyond its harness (MB; target 10)": f"{memory:.1f}",
            "PSS of its tools of ours (MB; target 5)": f"{tools:.1f}",
            f"Our CPU in {IDLE_SECONDS} s with 5 idle workers (ms)": f"{idle_ms:.1f}",
        }

    print(f"Median (least-most) of {rounds}, on {os.cpu_count()} cores, with a scripted model.\n")
    print("| Measure | " + " | ".join(columns) + " |\n|---" + "|---" * len(columns) + "|")
    for measure in next(iter(columns.values())):
        print(f"| {measure} | " + " | ".join(column[measure] for column in columns.values()) + " |")
    python = [timed(subprocess.run, [sys.executable, "-c", ""]) for _ in range(rounds)]
    others = {"Bare Python start (s)": spread(python)}
    for command in ("--help", "list", "route"):
        took = [timed(user.ok, command) for _ in range(rounds)]
        ratio = statistics.median(took) / statistics.median(python)
        missed |= ratio > 12
        others[f"`{command}` (s; target 12 times Python)"] = f"{spread(took)}, {ratio:.1f} times"
    others["`list`, with the units and the daemon yet to start (s)"] = spread(cold)
    others["The daemon's PSS (MB)"] = f"{pss(user.daemon()):.1f}"
    others["`list`, with 1,000 hibernated workers (s)"] = spread(with_sleepers(user, rounds))
    others["The daemon's PSS after that (MB)"] = f"{pss(user.daemon()):.1f}"
    print("\n| Measure | Value |\n|---|---|", *(f"| {name} | {value} |" for name, value in others.items()), sep="\n")
    user.leave()
    sys.exit("a target was missed" if missed else 0)


if __name__ == "__main__":
    main()
