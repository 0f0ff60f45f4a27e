"""Putting our units in place, and taking them away."""

from __future__ import annotations

import contextlib
import string
import sys
from collections.abc import Mapping
from pathlib import Path

from fleet import installation
from fleet.paths import PACKAGE, Home, data_folder, delete_tree, read_small_file, write_atomically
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


def launch_command(home: Home, module: str, *arguments: str) -> list[str]:
    """Return the command with which a unit runs one of our modules, and put the launcher that it needs in place."""
    source = Path(installation.__file__).read_text(encoding="utf-8")
    if read_small_file(home.launcher) != source:
        write_atomically(home.launcher, source)
    # The interpreter behind the virtual environment stays when an installer makes that environment anew.
    launcher = [str(Path(sys.executable).resolve()), "-I", "-S", str(home.launcher), str(PACKAGE)]
    return [*launcher, sys.executable, "-P", "-m", module, *arguments]


async def update_daemon_unit(home: Home, runtime: Path, manager: Manager) -> None:
    """Rewrite a unit file that starts the daemon without the launcher, as those of release 0.1.0 do."""
    file = _unit_file(home, runtime, "service")
    if (text := read_small_file(file)) and home.launcher.name not in text:
        write_atomically(file, _filled("agent-fleet.service", home, "fleet.daemon"))
        await manager.reload()


async def uninstall(home: Home, seat: Seat, *, with_timer: bool) -> None:
    """The timers stop in any case, or they would start the daemon again."""
    with contextlib.closing(await Manager.connect(seat.runtime, from_outside=seat.private)) as manager:
        schedules = await manager.units(f"{home.name}-schedule-*.timer")
        stems = {f"{home.name}-cleanup", *(name.removesuffix(".timer") for name in schedules)}
        for stem in stems if seat.private else stems | set(await _timers(manager, f"{home.name}-schedule-*")):
            for kind in ("timer", "service"):
                await manager.stop_and_wait(f"{stem}.{kind}")
            if with_timer and not seat.private:
                await _delete_timer(manager, stem)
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
    """The cleanup's. None takes it away."""
    if minutes is None:
        await _delete_timer(manager, f"{home.name}-cleanup")
    else:
        await _keep_timer(home, manager, "cleanup", [], seconds=f"{60 * minutes:.3f}")


async def set_schedules(home: Home, manager: Manager, calendars: Mapping[str, str]) -> None:
    """These timers, by name, and no others."""
    for stem in await _timers(manager, f"{home.name}-schedule-*"):
        if stem.removeprefix(f"{home.name}-schedule-") not in calendars:
            await _delete_timer(manager, stem)
    for name, calendar in calendars.items():
        await _keep_timer(home, manager, "schedule", [name], calendar=calendar)


async def _keep_timer(home: Home, manager: Manager, kind: str, words: list[str], **values: str) -> None:
    """A timer and its service outlive a logout, unlike the daemon's units."""
    folder, stem = await manager.own_unit_folder(), "-".join([home.name, kind, *words])
    replaces = False
    for suffix, template in (("timer", kind), ("service", "timer")):
        text = _filled(f"agent-fleet-{template}.{suffix}", home, "fleet.timer", *words, what=kind, **values)
        if (before := read_small_file(folder / f"{stem}.{suffix}")) != text:
            replaces |= bool(before)
            write_atomically(folder / f"{stem}.{suffix}", text)
    (wanted := folder / "timers.target.wants" / f"{stem}.timer").parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        wanted.symlink_to(f"../{stem}.timer")
    if replaces:
        await manager.reload()
    await manager.start(f"{stem}.timer")


async def _timers(manager: Manager, pattern: str) -> list[str]:
    return [path.stem for path in (await manager.own_unit_folder()).glob(f"{pattern}.timer")]


async def _delete_timer(manager: Manager, stem: str) -> None:
    await manager.stop_and_wait(f"{stem}.timer")
    await manager.forget_failure(f"{stem}.service")
    for name in ("timers.target.wants/{}.timer", "{}.timer", "{}.service"):
        ((await manager.own_unit_folder()) / name.format(stem)).unlink(missing_ok=True)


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


def _filled(template: str, home: Home, module: str, *words: str, **more: str) -> str:
    command = launch_command(home, module, home.name, str(home.state), str(home.config), *words)
    paths = {"log": str(home.daemon_log).replace("%", "%%"), "database": str(home.database).replace("%", "%%")}
    text = (data_folder("units") / template).read_text()
    return string.Template(text).substitute(name=home.name, command=" ".join(map(_quote, command)), **paths, **more)


def _quote(word: str) -> str:
    """One word of an ExecStart line that starts with `:`, which turns off the expansion of `$`."""
    escaped = "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in word)
    return '"' + escaped.replace("%", "%%") + '"'
