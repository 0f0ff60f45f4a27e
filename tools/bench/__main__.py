"""The benchmark: each harness bare, under agent-fleet, and under CLI Agent Orchestrator, in one run."""

import argparse
import os
import subprocess
import sys
from statistics import median

from tests.support.model import ScriptedModel
from tests.support.steps import configure, use_tiny
from tests.support.user import User
from tests.support.work import large_repository
from tools.bench import gateway, growth, landings, ours, web_pages
from tools.bench.measure import spread, timed
from tools.bench.peer import PROVIDERS, Peer

# Those that speak over a pipe, which is all that `Bare` can do.
TITLES = {"claude": "Claude Code", "codex": "Codex", "pi": "Pi"}
# By measure: its name, its target in words, and whether that holds for the medians of bare, ours and the peer.
TIMES = {
    "spawn": ("Spawn to ready, over MCP (s)", "bare + 0.2", lambda bare, own, _: own <= bare + 0.2),
    "task": (
        "One instant task, from the CLI (s)",
        "3 times bare; a 20th of the peer",
        lambda bare, own, peer: own <= 3 * bare and (peer is None or own <= peer / 20),
    ),
    "message": ("Message to model, over MCP (s)", "bare + 0.015", lambda bare, own, _: own <= bare + 0.015),
    "wake": ("Wake to model (s)", "bare + 0.2", lambda bare, own, _: own <= bare + 0.2),
    "stop": ("Stop, verified empty, over MCP (s)", "0.1", lambda _, own, __: own <= 0.1),
}
FOOTPRINT = {
    "PSS for each worker beyond its harness (MB)": 15,
    "Of that, its tools (MB)": 5,
    "Idle CPU (% of a core)": 0.1,
}


def by_harness(user, peer, rounds):
    for harness, title in TITLES.items():
        has_peer = peer and harness in PROVIDERS
        found, theirs = ours.times(user, harness, rounds), peer.times(harness, 3) if has_peer else {}
        for key, (name, target, holds) in TIMES.items():
            columns = (*found[key], theirs.get(key))
            yield (
                name,
                title,
                *(spread(c) if c else "" for c in columns),
                target,
                holds(*(c and median(c) for c in columns)),
            )
        own, theirs = ours.footprint(user, harness, 20), peer.footprint(harness, 5) if has_peer else [None] * 3
        for (name, most), mine, other in zip(FOOTPRINT.items(), own, theirs, strict=True):
            yield name, title, "", f"{mine:.2f}", "" if other is None else f"{other:.2f}", str(most), mine <= most


def commands(user, peer, rounds):
    python = [timed(subprocess.run, [sys.executable, "-c", ""]) for _ in range(rounds)]
    for command, theirs in (("list", ["session", "list"]), ("route", None), ("--help", ["--help"])):
        took = [timed(user.cli, command) for _ in range(rounds)]
        other = spread([timed(peer.cli, *theirs) for _ in range(rounds)]) if peer and theirs else ""
        yield (
            f"`{command}`, beside a bare Python (s)",
            "",
            spread(python),
            spread(took),
            other,
            "12 times bare",
            median(took) <= 12 * median(python),
        )
    cold = []
    for _ in range(3):
        user.ok("shutdown")
        cold.append(timed(user.ok, "list"))
    yield (
        "Cold start: `list`, or the peer's server (s)",
        "",
        "",
        spread(cold),
        spread([peer.start_seconds]) if peer else "",
        "",
        None,
    )


def workspaces(model, rounds):
    user = User(model)
    use_tiny(user)
    user.repo = large_repository(user)
    clones = [timed(user.git, "clone", "-q", "--shared", ".", user.home / f"clone-{n}") for n in range(rounds)]
    plain, own = (
        [timed(user.ok, "spawn", *flags) for _ in range(rounds)]
        for flags in (["--permission-profile=review-readonly"], ["--worktree"])
    )
    user.leave()
    added = [each - median(plain) for each in own]
    yield "A workspace of 5,000 files, beside `git clone --shared` (s)", "", spread(clones), spread(added), "", "", None


def table(heading, rows):
    print(
        "", *("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *rows)), sep="\n", flush=True
    )


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--only", choices=["speed", "gateway", "landings", "web", "growth"])
    options, model, rows = parser.parse_args(), ScriptedModel(), []
    print(f"Median (least-most) of {options.rounds}, and of 3 for the peer, on {os.cpu_count()} cores.")
    print(f"The load average is {os.getloadavg()[0]:.1f}.")
    if options.only in (None, "speed"):
        user, peer = User(model), None if options.no_peer else Peer(model)
        configure(user, defaultHarness="claude", maxWorkers=50, cleanupTimerEnabled=True)
        rows = [*commands(user, peer, options.rounds)]
        measured = list(by_harness(user, peer, options.rounds))
        order = [name for name, *_ in measured]
        rows = [*sorted(measured, key=lambda row: order.index(row[0])), *rows, *workspaces(model, options.rounds)]
        user.leave()
        if peer:
            peer.close()
    if options.only in (None, "speed", "gateway"):
        rows += gateway.rows()
    if options.only in (None, "speed", "landings"):
        rows += landings.rows(model)
    if options.only in (None, "web"):
        rows += web_pages.rows(model, options.rounds)
    if rows:
        heading = ["Measure", "Harness", "Bare", "agent-fleet", "CAO", "Target", "Holds"]
        table(heading, [[*cells, {True: "yes", False: "**no**", None: ""}[holds]] for *cells, holds in rows])
    if options.only in (None, "growth"):
        sizes, (keys, share) = growth.measure(model, options.rounds)
        table(growth.COLUMNS, sizes)
        print(f"\nAt 300 workers, `top` redraws {spread(keys, 1000, 0)} ms after a key, and idles at {share:.1f}%.")
    sys.exit("a target was missed" if any(row[-1] is False for row in rows) else 0)


main()
