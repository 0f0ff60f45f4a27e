"""Measures what agent-fleet adds to each harness, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import os
import sys
import time

from tests.support.model import ScriptedModel
from tests.support.steps import configure
from tests.support.user import User
from tools.bench import calls, commands, gateway, growth, hosts, landings, memory, tasks, tokens, web_pages, workspaces
from tools.bench.measure import spread
from tools.bench.peer import Peer
from tools.bench.tables import PAGE, Table, comparison, with_table


class Parts:
    """Has one method for each part of the benchmark. Each returns its tables, and uses a new fleet."""

    def __init__(self, options):
        self._model = ScriptedModel()
        self._rounds = options.rounds
        self._has_peer = not options.no_peer

    def tokens(self):
        with self._user() as user:
            return tokens.tables(user)

    def tasks(self):
        with self._user() as user, self._peer() as peer:
            return tasks.tables(user, peer, self._rounds)

    def calls(self):
        with self._user() as user, self._peer() as peer:
            return calls.tables(user, peer, self._rounds)

    def commands(self):
        with self._user() as user, self._peer() as peer:
            return commands.tables(user, peer, self._rounds)

    def memory(self):
        with self._user() as user, self._peer() as peer:
            return memory.tables(user, peer)

    def gateway(self):
        return [comparison("gateway", "Bare", gateway.rows())]

    def landings(self):
        return [comparison("landings", "Bare", landings.rows(self._model))]

    def workspaces(self):
        return [comparison("workspaces", "Bare", workspaces.rows(self._model, self._rounds))]

    def web(self):
        rows = [(name, seconds) for name, _, _, seconds, *_ in web_pages.rows(self._model, self._rounds)]
        return [Table("web", ["Page", "Time"], rows)]

    def growth(self):
        found = growth.measure(self._model, self._rounds)
        key_times, idle = found.top
        top_row = [growth.TOP_SIZE, spread(key_times, 1000, 0), f"{idle:.1f}"]
        return [
            Table("growth", growth.COLUMNS, found.sizes),
            comparison("growth-targets", "Bare", found.targets),
            Table("top", ["Workers", "From a key to the redrawn screen (ms)", "Idle CPU (% of a core)"], [top_row]),
        ]

    def hosts(self):
        return [
            Table("host-times", hosts.TIME_COLUMNS, hosts.time_rows(self._model, self._rounds)),
            Table("host-sizes", hosts.SIZE_COLUMNS, hosts.size_rows(self._model)),
        ]

    @contextlib.contextmanager
    def _user(self):
        user = User(self._model)
        configure(user, defaultHarness="claude", maxWorkers=50, cleanupTimerEnabled=True)
        try:
            yield user
        finally:
            user.leave()

    def _peer(self):
        return contextlib.closing(Peer(self._model)) if self._has_peer else contextlib.nullcontext()


PARTS = [name for name in vars(Parts) if not name.startswith("_")]


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="how many times to repeat each timing")
    parser.add_argument("--no-peer", action="store_true", help="leave out CLI Agent Orchestrator")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="run only these parts")
    parser.add_argument("--write", action="store_true", help="also put each table into docs/performance.md")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.write and options.no_peer:
        parser.error("--write with --no-peer would remove the peer's figures from the manual")
    parts, missed = Parts(options), []
    print(
        f"Each time is the median of {options.rounds} rounds, with the least and the most, on {os.cpu_count()} cores."
    )
    for name in options.only:
        began, load = time.monotonic(), os.getloadavg()[0]
        tables = getattr(parts, name)()
        print(f"\nThe part `{name}` took {time.monotonic() - began:.0f} s. The load average before it was {load:.1f}.")
        for table in tables:
            print(f"\n{table.markdown()}", end="", flush=True)
            missed += [f"{table.name}: {row[0]}, {row[1]}" for row in table.missed()]
            if options.write:
                PAGE.write_text(with_table(PAGE.read_text(), table))
    if missed:
        sys.exit("\n".join(["\nThese rows miss their targets:", *missed]))


if __name__ == "__main__":
    main()
