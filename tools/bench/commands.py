"""Times the commands that start no worker, beside the start of a bare Python."""

import time
from collections import defaultdict

from tests.support.apis import Say
from tools.bench.measure import process_seconds, python_start, ratio, spread, timed
from tools.bench.tables import Table

# Each command has the most Python starts that it may take, and the peer's nearest command.
_COMMANDS = {"list": (3, ["session", "list"]), "--help": (3, ["--help"]), "route": (12, None)}
_LISTED_WORKERS = 3
# A command takes only milliseconds, so it gets several times the usual number of rounds.
_MORE_ROUNDS = 5
_COLD_STARTS = 3


def tables(user, peer, rounds):
    """Return the table of the commands. `list` shows a few live workers."""
    for number in range(_LISTED_WORKERS):
        user.ok("spawn", f"--id=listed-{number}", user.model.script(Say("done")))
        user.ok("wait", f"listed-{number}")
    time.sleep(2)
    python, ours, theirs = [], defaultdict(list), defaultdict(list)
    for number in range(_MORE_ROUNDS * rounds):
        for command, (_, peer_words) in _COMMANDS.items():
            python.append(python_start())
            ours[command].append(process_seconds(user, *user.program, command)[0])
            if peer and peer_words and number % _MORE_ROUNDS == 0:
                theirs[command].append(timed(peer.cli, *peer_words))
    user.ok("stop", "--all")

    rows = [["A bare Python start", _milliseconds(python), None, None, None, None]]
    for command, (most, _) in _COMMANDS.items():
        starts = ratio(ours[command], python)
        times = _milliseconds(ours[command]), _milliseconds(theirs[command])
        rows.append([f"`{command}`", *times, f"{starts:.2f}", most, starts <= most])
    cold = []
    for _ in range(_COLD_STARTS):
        user.ok("shutdown")
        cold.append(process_seconds(user, *user.program, "list")[0])
    server_start = _milliseconds([peer.start_seconds] if peer else [])
    rows.append(["`list` with no daemon, or the start of CAO's server", _milliseconds(cold), server_start, *[None] * 3])
    return [Table("commands", ["Command", "Time (ms)", "CAO (ms)", "Python starts", "At most", "Holds"], rows)]


def _milliseconds(seconds):
    return spread(seconds, 1000, 1) if seconds else None
