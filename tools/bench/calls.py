"""Times a manager's calls over MCP, beside the same steps on a bare harness."""

import time
from collections import defaultdict
from statistics import median

from tests.support.mcp import Session
from tools.bench.bare import Bare
from tools.bench.measure import HARNESSES, PAUSE_SECONDS, python_start, spread, timed, to_the_model
from tools.bench.peer import PROVIDERS
from tools.bench.tables import Table

# Each measure has a title, and the most that agent-fleet may add to it, counted in starts of a bare Python.
_MEASURES = {
    "spawn": ("Spawn to ready", 16),
    "message": ("Message to model", 1.25),
    "wake": ("Wake to model", 16),
    "stop": ("Stop", 8),
}
_TIMED_MESSAGES = 3
_PEER_EVERY = 3
_COLUMNS = [
    "Measure",
    "Harness",
    "Bare (s)",
    "agent-fleet (s)",
    "CAO (s)",
    "Added, in Python starts",
    "At most",
    "Holds",
]


def tables(user, peer, rounds):
    """Return the table of each measure on each harness."""
    found = {harness: _times(user, peer if harness in PROVIDERS else None, harness, rounds) for harness in HARNESSES}
    rows = []
    for measure, (title, most) in _MEASURES.items():
        for harness, took in found.items():
            bare, ours, theirs = (took[measure, side] for side in ("bare", "ours", "peer"))
            # All of a stop counts as added, since only agent-fleet checks that no process is left.
            added = median(ours) - (0 if measure == "stop" else median(bare))
            starts = added / median(took["python"])
            times = [spread(each) if each else None for each in (bare, ours, theirs)]
            rows.append([title, HARNESSES[harness], *times, f"{starts:.1f}", most, starts <= most])
    return [Table("calls", _COLUMNS, rows)]


def _times(user, peer, harness, rounds):
    """Return the times by measure and side, and those of Python's start. The first round only warms the caches."""
    took = defaultdict(list)
    with Session(user) as session:
        _one_round(user, session, harness, worker=f"{harness}-first")
        for number in range(rounds):
            results = _one_round(user, session, harness, worker=f"{harness}-{number}")
            if peer and number % _PEER_EVERY == 0:
                results += [((measure, "peer"), seconds) for measure, seconds in peer.call_seconds(harness).items()]
            for key, seconds in results:
                took[key].append(seconds)
    return took


def _one_round(user, session, harness, *, worker):
    """Take one conversation through its life on each side, with the sides taking turns at each step."""
    bare, results = Bare(user, harness), []

    def call(tool, **arguments):
        result = session.call(tool, **arguments)
        assert "error" not in result, result

    def ask(text):
        call("ask", id=worker, text=text)

    def arrival(send):
        return to_the_model(user.model, send)

    def both(measure, bare_action, our_action, *, clock=timed):
        for side, action in (("bare", bare_action), ("ours", our_action)):
            time.sleep(PAUSE_SECONDS)
            results.append(("python", python_start()))
            results.append(((measure, side), clock(action)))

    both("spawn", bare.start, lambda: call("spawn", harness=harness, id=worker))
    both("first message", bare.ask, ask, clock=arrival)  # A conversation's first turn does more than the others.
    for _ in range(_TIMED_MESSAGES):
        both("message", bare.ask, ask, clock=arrival)
    bare.stop()
    user.ok("hibernate", worker)
    both("wake", bare.start_and_ask, ask, clock=arrival)
    both("stop", bare.stop, lambda: call("stop", ids=[worker]))
    return results
