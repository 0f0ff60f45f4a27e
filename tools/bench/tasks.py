"""Times one task that the model answers at once: under the harness's own command, agent-fleet and the peer."""

import time

from tests.support.apis import Say
from tests.support.gateway import gateway_process
from tools.bench.measure import HARNESSES, PAUSE_SECONDS, process_seconds, ratio, spread
from tools.bench.peer import PROVIDERS
from tools.bench.tables import Table

# Without a network, Codex would wait for seconds on its plugin catalogue and its analytics, which would flatter us.
_OFFLINE_CODEX = ("features.plugins=false", "features.apps=false", "analytics.enabled=false")
_OWN_COMMANDS = {
    "claude": ["claude", "-p"],
    "codex": ["codex", "exec", *(f"--config={setting}" for setting in _OFFLINE_CODEX)],
    "pi": ["pi", "-p"],
    "opencode": ["opencode", "run"],
}
MOST_TIMES_OWN = {"claude": 1.6, "codex": 1.6, "pi": 3, "opencode": 3}
LEAST_TIMES_FASTER = 20
# The peer takes over ten seconds, so it takes part in only every third round.
_PEER_EVERY = 3


def tables(user, peer, rounds):
    """Return the table that compares agent-fleet with each harness's own command, and the one for the peer."""
    rows, peer_rows = [], []
    for harness, title in HARNESSES.items():
        bare, ours, theirs = _times(user, peer if harness in PROVIDERS else None, harness, rounds)
        slower, most = ratio(ours, bare), MOST_TIMES_OWN[harness]
        command = f"`{' '.join(_OWN_COMMANDS[harness][:2])}`"
        rows.append([command, spread(bare), spread(ours), f"{slower:.2f}", most, slower <= most])
        if theirs:
            faster = ratio(theirs, ours)
            peer_rows.append([title, spread(theirs), f"{faster:.1f}", LEAST_TIMES_FASTER, faster >= LEAST_TIMES_FASTER])
    found = [Table("task", ["Command", "By itself (s)", "`agent_fleet run` (s)", "Ratio", "At most", "Holds"], rows)]
    if peer:
        found.append(Table("peer-task", ["Harness", "CAO (s)", "Times as long", "At least", "Holds"], peer_rows))
    return found


def _times(user, peer, harness, rounds):
    """Return the times of the harness, of agent-fleet and of the peer. They take turns, after a round of warm-up."""
    bare, ours, theirs = [], [], []
    commands = (_OWN_COMMANDS[harness], [*user.program, "run", f"--harness={harness}"])
    for number in range(rounds + 1):
        for took, command in zip((bare, ours), commands, strict=True):
            time.sleep(PAUSE_SECONDS)
            seconds, output = process_seconds(user, *command, user.model.script(Say("it is done")))
            assert "it is done" in output, output
            took.append(seconds)
        assert gateway_process(user)
        if peer and number % _PEER_EVERY == 1:
            theirs.append(peer.task_seconds(harness))
    return bare[1:], ours[1:], theirs
