"""Putting our units in place, and taking them away."""

from __future__ import annotations

import contextlib
import string
import sys
from pathlib import Path

from fleet.paths import Home, data_folder, delete_tree, read_small_file, write_atomically
from fleet.systemd.locate import Seat
from fleet.systemd.manager import Manager

_KINDS = ("socket", "service")


async def install(home: Home, seat: Seat) -> None:
    """Make the sockets listen, with this installation's daemon behind them. Workers are left running."""
    home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.closing(await Manager.connect(seat.runtime, from_outside=seat.private)) as manager:
        replaces = _unit_file(home, seat.runtime, "service").exists()
        for kind in _KINDS:
            write_atomically(_unit_file(home, seat.runtime, kind), _filled(f"agent-fleet.{kind}", home, "fleet.daemon"))
        if replaces:
            await _take_down(home, manager)
            await manager.reload()
        socket_unit = f"{home.name}.socket"
        await manager.start(socket_unit)
        await manager.until(socket_unit, lambda units: not any(unit.starting for unit in units.values()))


async def uninstall(home: Home, seat: Seat, *, with_timer: bool) -> None:
    """The timer stops in any case, or it would start the daemon again."""
    with contextlib.closing(await Manager.connect(seat.runtime, from_outside=seat.private)) as manager:
        for kind in ("timer", "service"):
            await manager.stop_and_wait(f"{home.name}-cleanup.{kind}")
        if with_timer and not seat.private:
            _delete_timer(home, await manager.own_unit_folder())
        await _take_down(home, manager)
        await _remove(home, seat.runtime, manager)
        await (manager.exit() if seat.private else manager.reload())


async def vanish(home: Home, runtime: Path, manager: Manager, *, private: bool) -> None:
    """For the daemon of a temporary fleet whose maker was killed."""
    await _remove(home, runtime, manager)
    for folder in (home.state.parent, runtime / home.name):
        delete_tree(folder)
    (runtime / f"{home.name}.lock").unlink(missing_ok=True)
    await (manager.exit() if private else manager.stop(f"{home.name}.socket"))


async def set_timer(home: Home, manager: Manager, minutes: float | None) -> None:
    """These two outlive a logout, unlike the daemon's units. None takes them away."""
    folder, timer = await manager.own_unit_folder(), f"{home.name}-cleanup.timer"
    if minutes is None:
        await manager.stop(timer)
        _delete_timer(home, folder)
        return
    replaces = False
    for kind in ("timer", "service"):
        path = folder / f"{home.name}-cleanup.{kind}"
        text = _filled(f"agent-fleet-cleanup.{kind}", home, "fleet.timer", seconds=f"{60 * minutes:.3f}")
        if (before := read_small_file(path)) != text:
            replaces |= bool(before)
            write_atomically(path, text)
    (wanted := folder / "timers.target.wants" / timer).parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        wanted.symlink_to(f"../{timer}")
    if replaces:
        await manager.reload()
    await manager.start(timer)


def _delete_timer(home: Home, folder: Path) -> None:
    for name in ("timers.target.wants/{}.timer", "{}.timer", "{}.service"):
        (folder / name.format(f"{home.name}-cleanup")).unlink(missing_ok=True)


async def _remove(home: Home, runtime: Path, manager: Manager) -> None:
    await manager.stop(home.slice)
    delete_tree(runtime / "systemd/user.control" / f"{home.slice}.d")
    for kind in _KINDS:
        _unit_file(home, runtime, kind).unlink(missing_ok=True)


async def _take_down(home: Home, manager: Manager) -> None:
    # The socket first, or a shim that reconnects would start the old daemon again.
    for kind in _KINDS:
        await manager.stop_and_wait(f"{home.name}.{kind}")


def _unit_file(home: Home, runtime: Path, kind: str) -> Path:
    # The runtime folder, so that nothing of the user's is changed. Any command makes the files again.
    return runtime / "systemd/user" / f"{home.name}.{kind}"


def _filled(template: str, home: Home, module: str, **more: str) -> str:
    command = [sys.executable, "-P", "-m", module, home.name, str(home.state), str(home.config)]
    paths = {"log": str(home.daemon_log).replace("%", "%%"), "database": str(home.database).replace("%", "%%")}
    text = (data_folder("units") / template).read_text()
    return string.Template(text).substitute(name=home.name, command=" ".join(map(_quote, command)), **paths, **more)


def _quote(word: str) -> str:
    """One word of an ExecStart line that starts with `:`, which turns off the expansion of `$`."""
    escaped = "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in word)
    return '"' + escaped.replace("%", "%%") + '"'
