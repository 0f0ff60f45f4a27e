"""Putting the daemon's units in place, and taking them away."""

from __future__ import annotations

import string
import sys
from pathlib import Path

from fleet.paths import Home, data_folder, delete_tree, write_atomically
from fleet.systemd.locate import Seat
from fleet.systemd.manager import Manager

_KINDS = ("socket", "service")


async def install(home: Home, seat: Seat) -> None:
    """Make the sockets listen, with this installation's daemon behind them. Workers are left running."""
    home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "fleet.daemon", home.name, str(home.state), str(home.config)]
    values = {
        "name": home.name,
        "command": " ".join(map(_quote, command)),
        "log": str(home.daemon_log).replace("%", "%%"),
    }
    manager = await Manager.connect(seat.runtime, from_outside=seat.private)
    try:
        replaces = _unit_file(home, seat, "service").exists()
        for kind in _KINDS:
            template = string.Template((data_folder("units") / f"agent-fleet.{kind}").read_text())
            write_atomically(_unit_file(home, seat, kind), template.substitute(values))
        if replaces:
            await _take_down(home, manager)
            await manager.reload()
        socket_unit = f"{home.name}.socket"
        await manager.start(socket_unit)
        await manager.until(socket_unit, lambda units: not any(unit.starting for unit in units.values()))
    finally:
        manager.close()


async def uninstall(home: Home, seat: Seat) -> None:
    manager = await Manager.connect(seat.runtime, from_outside=seat.private)
    try:
        await _take_down(home, manager)
        await manager.stop(home.slice)
        delete_tree(seat.runtime / "systemd/user.control" / f"{home.slice}.d")
        for kind in _KINDS:
            _unit_file(home, seat, kind).unlink(missing_ok=True)
        await (manager.exit() if seat.private else manager.reload())
    finally:
        manager.close()


async def _take_down(home: Home, manager: Manager) -> None:
    # The socket first, or a shim that reconnects would start the old daemon again.
    for kind in _KINDS:
        await manager.stop_and_wait(f"{home.name}.{kind}")


def _unit_file(home: Home, seat: Seat, kind: str) -> Path:
    # The runtime folder, so that nothing of the user's is changed. Any command makes the files again.
    return seat.runtime / "systemd/user" / f"{home.name}.{kind}"


def _quote(word: str) -> str:
    """One word of an ExecStart line that starts with `:`, which turns off the expansion of `$`."""
    escaped = "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in word)
    return '"' + escaped.replace("%", "%%") + '"'
