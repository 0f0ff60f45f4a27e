"""Times one task that the model answers at once: under the harness's own command, agent-fleet and the peer."""

import os
import time
from collections import Counter

from tests.support.apis import Say
from tests.support.gateway import gateway_process
from tests.support.user import main_process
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
_PROFILED_HARNESSES = ("claude", "codex")


def tables(user, peer, rounds):
    """Return the table that compares agent-fleet with each harness's own command, the peer's table and a profile."""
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
    profiles = [_cpu_profile(user, harness, rounds) for harness in _PROFILED_HARNESSES]
    profile_rows = [[part, *(f"{1000 * each[part]:.0f}" for each in profiles)] for part in profiles[0]]
    return [*found, Table("task-cpu", ["CPU time (ms)", *map(HARNESSES.get, _PROFILED_HARNESSES)], profile_rows)]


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


def _cpu_profile(user, harness, rounds):
    """Return the mean CPU seconds that each part uses for one task."""
    user.ok("run", f"--harness={harness}", user.model.script(Say("done")))
    daemon, gateway = user.daemon(), gateway_process(user)
    systemd, used = daemon.parent(), Counter()

    def counters():
        """Return the CPU seconds so far. A process's `children` are those that have ended, with their own children."""
        return {
            "command": sum(os.times()[2:4]),
            "daemon": sum(daemon.cpu_times()[:4]),
            "gateway": sum(gateway.cpu_times()[:2]),
            "systemd": sum(systemd.cpu_times()[:2]),
            "units": sum(systemd.cpu_times()[2:4]),
        }

    for _ in range(rounds):
        start = counters()
        process_seconds(user, *_OWN_COMMANDS[harness], user.model.script(Say("done")))
        between = counters()
        process_seconds(user, *user.program, "run", f"--harness={harness}", user.model.script(Say("done")))
        used.update({part: seconds - between[part] for part, seconds in counters().items()})
        used["bare"] += between["command"] - start["command"]
        used["shim"] += _shim_seconds(user, harness)
    ours = {
        "The CLI": used["command"],
        "The daemon, which plans the sandbox and stores the events": used["daemon"],
        "systemd's manager": used["systemd"],
        "The sandbox's mounts, and the shim with its proof": used["shim"],
        "The gateway": used["gateway"],
        "The harness in the sandbox, with the MCP relay and the guards": used["units"] - used["shim"],
    }
    parts = {**ours, "`agent_fleet run` in all": sum(ours.values()), "The harness's own command": used["bare"]}
    return {part: seconds / rounds for part, seconds in parts.items()}


def _shim_seconds(user, harness):
    """Return the CPU time of a new worker's main process after one turn. systemd built the sandbox in that process."""
    worker = user.ok("spawn", f"--harness={harness}", user.model.script(Say("done")))["worker"]
    user.ok("wait", worker["id"])
    seconds = sum(main_process(worker["unit"]).cpu_times()[:2])
    user.ok("stop", worker["id"])
    return seconds
