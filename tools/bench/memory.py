"""Measures the memory and the idle CPU time that agent-fleet adds to its workers' harnesses."""

import time

from fleet.entry_points import Script
from tests.support.apis import Say
from tests.support.gateway import gateway_process
from tests.support.user import main_process
from tools.bench.measure import HARNESSES, idle_share, pss
from tools.bench.peer import PROVIDERS
from tools.bench.tables import Table

WORKERS, PEER_WORKERS = 20, 5
MOST_MB, MOST_RELAY_MB, MOST_IDLE_PERCENT = 12, 5, 0.1
_PARTS = ["Shim", "MCP relay", "Share of the gateway", "Share of the daemon's growth"]
# The daemon returns freed memory about a second after its last large request.
_SETTLE_SECONDS = 2


def tables(user, peer):
    """Return the table of the memory for each worker, and the table of the CPU time of an idle fleet."""
    memory_rows, idle_rows = [], []
    for harness, title in HARNESSES.items():
        parts, idle = _footprint(user, harness)
        peer_cells = [None, None]
        if peer and harness in PROVIDERS:
            peer_cells = [f"{value:.1f}" for value in peer.footprint(harness, PEER_WORKERS)]
        holds = sum(parts) <= MOST_MB and parts[1] <= MOST_RELAY_MB
        memory_rows.append([title, *(f"{mb:.2f}" for mb in (*parts, sum(parts))), peer_cells[0], MOST_MB, holds])
        idle_rows.append([title, f"{idle:.2f}", peer_cells[1], MOST_IDLE_PERCENT, idle <= MOST_IDLE_PERCENT])
    return [
        Table("memory", ["Harness", *_PARTS, "In all (MB)", "CAO (MB)", "At most", "Holds"], memory_rows),
        Table("idle", ["Harness", "Idle CPU (% of a core)", "CAO", "At most", "Holds"], idle_rows),
    ]


def _footprint(user, harness):
    """Return the PSS of each of `_PARTS` for one worker, and the share of a core that the idle fleet uses."""
    user.ok("run", f"--harness={harness}", user.model.script(Say("done")))  # This starts the daemon, if need be.
    daemon, shims = user.daemon(), []
    before = pss(daemon)
    for _ in range(WORKERS):
        worker = user.ok("spawn", f"--harness={harness}", user.model.script(Say("done")))["worker"]
        user.ok("wait", worker["id"])
        shims.append(main_process(worker["unit"]))
    time.sleep(_SETTLE_SECONDS)
    below = [process for shim in shims for process in shim.children(recursive=True)]
    relays = [process for process in below if Script.RELAY in " ".join(process.cmdline()[:4])]
    assert len(relays) == WORKERS
    gateway = gateway_process(user)
    parts = [pss(*shims), pss(*relays), pss(gateway), max(0, pss(daemon) - before)]
    idle = idle_share([daemon, gateway, *shims, *relays])
    user.ok("stop", "--all")
    return [total / WORKERS for total in parts], idle
