"""Makes the calls to systemd, over D-Bus. No other module makes any."""

from __future__ import annotations

import asyncio
import contextlib
import fnmatch
import re
import signal
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from dbus_fast import Message, MessageType, Variant
from dbus_fast.aio import MessageBus
from dbus_fast.auth import UID_NOT_SPECIFIED, AuthExternal
from dbus_fast.errors import AuthError, DBusFastError

from fleet.errors import ErrorCode, FleetError
from fleet.model.unit import Exit, Unit
from fleet.model.unit_errors import Refused

_SYSTEMD = "org.freedesktop.systemd1"
_ROOT = "/org/freedesktop/systemd1"
_CALL_TIMEOUT = 25.0
_RECURSIVE = 0x4000
_NO_ANSWER = {f"org.freedesktop.DBus.Error.{name}" for name in ("NoReply", "ServiceUnknown", "TimedOut")}
# The first argument of each of these calls is the unit's name.
_CHANGES_A_UNIT = ("StartTransientUnit", "StartUnit", "RestartUnit", "StopUnit", "ResetFailedUnit")
_NO_SUCH_UNIT = (f"{_SYSTEMD}.NoSuchUnit", "org.freedesktop.DBus.Error.UnknownObject")


class _DirectConnection(MessageBus):
    """Connects to systemd's own socket, and logs in as systemd's own clients do.

    dbus-fast sends BEGIN, which ends the log-in, just before its first message. A busy systemd reads the two together,
    and then never answers that message. If the whole log-in is sent at once, the answer shows that BEGIN has been read.
    """

    async def _authenticate(self) -> None:
        loop = asyncio.get_running_loop()
        assert self._sock
        await loop.sock_sendall(self._sock, b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")
        answers = b""
        while answers.count(b"\r\n") < 2:
            # The answers are read byte by byte, because systemd may send a signal right behind them.
            received = await loop.sock_recv(self._sock, 1)
            if not received:
                raise AuthError("systemd closed the connection during the log-in")
            answers += received
        if not answers.startswith(b"DATA\r\nOK "):
            raise AuthError(f"systemd refused the log-in: {answers!r}")


class SystemdClient:
    """Holds one connection to a systemd user manager."""

    def __init__(self, bus: MessageBus) -> None:
        self._bus = bus
        # Each of these is called with a unit's name after this client has asked systemd to change that unit.
        self.after_unit_call: list[Callable[[str], None]] = []

    @classmethod
    async def connect(cls, runtime: Path, *, from_outside: bool = False) -> SystemdClient:
        """Connect over the user's bus or, where there is none, over systemd's own socket."""
        attempts: list[tuple[str, type[MessageBus]]] = [("bus", MessageBus)]
        if not from_outside:  # That socket turns away a peer whose PID it can't see.
            attempts.append(("systemd/private", _DirectConnection))
        problem: Exception | None = None
        for name, connection_type in attempts:
            address = "unix:path=" + "".join(f"%{byte:02x}" for byte in bytes(runtime / name))
            try:
                # Naming no uid lets the kernel's word count, which holds across user namespaces too.
                bus = connection_type(bus_address=address, auth=AuthExternal(UID_NOT_SPECIFIED))
                manager = cls(await asyncio.wait_for(bus.connect(), _CALL_TIMEOUT))
                await manager._send(_SYSTEMD, _ROOT, "org.freedesktop.DBus.Peer", "Ping", "")
                return manager
            except (OSError, EOFError, AuthError, DBusFastError, FleetError) as error:
                problem = error
        raise FleetError(
            ErrorCode.NO_USER_MANAGER,
            f"cannot reach the systemd user manager in {runtime}: {problem!r}",
            "see whether it runs: systemctl --user status",
        )

    def close(self) -> None:
        """Disconnect from the manager."""
        self._bus.disconnect()

    async def closed(self) -> None:
        """Wait until the connection has ended, for whatever reason."""
        with contextlib.suppress(Exception):
            await self._bus.wait_for_disconnect()  # type: ignore[no-untyped-call]

    async def watch(self, patterns: Collection[str], changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed` whenever a unit whose name matches may have changed. Return a function that ends that."""
        return await self.watch_names(patterns, lambda _name: changed())

    async def watch_names(self, patterns: Collection[str], changed: Callable[[str | None], None]) -> Callable[[], None]:
        """Call `changed` with the name of each matching unit that may have changed, or with None if they all may have.

        Return a function that ends the calls.
        """

        def on_message(message: Message) -> None:
            if message.message_type is not MessageType.SIGNAL:
                return
            if message.member == "JobRemoved":
                unit = message.body[2]
            elif message.member == "UnitRemoved":
                unit = message.body[0]
            else:
                unit = _unit_of_path(message.path or "")
            if message.member == "Reloading":
                changed(None)
            elif any(fnmatch.fnmatchcase(unit, pattern) for pattern in patterns):
                changed(unit)

        self._bus.add_message_handler(on_message)
        rule = f"type='signal',sender='{_SYSTEMD}'"
        broker = "org.freedesktop.DBus"
        with contextlib.suppress(Refused):  # On systemd's own socket there is no broker, and no need.
            await self._send(broker, "/org/freedesktop/DBus", broker, "AddMatch", "s", rule)
        with contextlib.suppress(Refused):  # This connection is subscribed already.
            await self._call("Subscribe")
        return lambda: self._bus.remove_message_handler(on_message)

    async def units(self, *patterns: str) -> dict[str, Unit]:
        """Return the matching units that are running, are about to, or have failed."""
        [rows] = await self._call("ListUnitsByPatterns", "asas", [], list(patterns))
        units = {}
        for name, _, _, state, _, _, _, _, job, _ in rows:
            if state == "failed":
                units[name] = Unit(running=False, exit=await self._exit(name))
            elif job or state != "inactive":  # A start that is still queued shows as inactive.
                stopping = job == "stop" or state == "deactivating"
                units[name] = Unit(running=True, starting=job == "start", stopping=stopping)
        return units

    async def fact(self, name: str) -> Any:
        """Return a property of the manager itself."""
        properties, interface = "org.freedesktop.DBus.Properties", f"{_SYSTEMD}.Manager"
        [value] = await self._send(_SYSTEMD, _ROOT, properties, "Get", "ss", interface, name)
        return value.value

    async def own_unit_folder(self) -> Path:
        """Return the folder of the user's lasting units, which is usually ~/.config/systemd/user."""
        return Path((await self.fact("UnitPath"))[0].removesuffix(".control"))

    async def main_pid(self, unit: str) -> int:
        """Return the PID of a unit's main process, or 0 if it has none."""
        return int(await self._service_property(unit, "MainPID"))

    async def start_transient(
        self, unit: str, properties: Mapping[str, Any], helpers: Mapping[str, Mapping[str, Any]] | None = None
    ) -> None:
        """Make and start a unit, unless it exists. `helpers` are more units to make with it, which it may want."""
        others = [[name, _encode_all(each)] for name, each in (helpers or {}).items()]
        arguments = ("ssa(sv)a(sa(sv))", unit, "fail", _encode_all(properties), others)
        await self._call_allowing([f"{_SYSTEMD}.UnitExists"], "StartTransientUnit", *arguments)

    async def succeeds(self, unit: str, properties: Mapping[str, Any]) -> bool:
        """Run a transient unit to its end, and return whether it succeeded."""
        await self.start_transient(unit, properties)
        failed = await self.until(unit, lambda units: not any(found.running for found in units.values()))
        await self.forget_failure(unit)
        return not failed

    async def set_properties(self, unit: str, properties: Mapping[str, Any]) -> None:
        """Change a unit's properties until the manager exits."""
        await self._call("SetUnitProperties", "sba(sv)", unit, True, _encode_all(properties))

    async def start(self, unit: str) -> None:
        """Queue the start of a unit that has a file."""
        await self._call("StartUnit", "ss", unit, "replace")

    async def restart(self, unit: str) -> None:
        """Queue the restart of a unit."""
        await self._call("RestartUnit", "ss", unit, "replace")

    async def stop(self, unit: str) -> None:
        """Queue the stop of a unit. A unit that does not exist is no error."""
        await self._call_allowing(_NO_SUCH_UNIT, "StopUnit", "ss", unit, "replace")

    async def kill_all(self, unit: str) -> None:
        """Send SIGKILL to every process of a unit, including those that its `KillMode` has let outlive it."""
        errors = (*_NO_SUCH_UNIT, f"{_SYSTEMD}.NoSuchProcess")
        await self._call_allowing(errors, "KillUnit", "ssi", unit, "all", int(signal.SIGKILL))

    async def forget_failure(self, unit: str) -> None:
        """Let systemd drop a unit that has failed."""
        await self._call_allowing(_NO_SUCH_UNIT, "ResetFailedUnit", "s", unit)

    async def reload(self) -> None:
        """Have the manager read its unit files again."""
        await self._call("Reload")

    async def exit(self) -> None:
        """Have the manager stop all its units, and exit."""
        with contextlib.suppress(FleetError):  # The bus may go down before the answer is out.
            await self._call("Exit")

    async def until(self, pattern: str, done: Callable[[dict[str, Unit]], bool]) -> dict[str, Unit]:
        """Wait until the matching units satisfy `done`, and return them."""
        changed = asyncio.Event()
        stop_watching = await self.watch([pattern], changed.set)
        try:
            async with asyncio.timeout(_CALL_TIMEOUT):
                while not done(units := await self.units(pattern)):
                    await changed.wait()
                    changed.clear()
        except TimeoutError:
            hint = f"see: systemctl --user status '{pattern}'"
            raise FleetError(ErrorCode.SYSTEMD, f"systemd did not finish its work on {pattern}", hint) from None
        finally:
            stop_watching()
        return units

    async def stop_and_wait(self, unit: str) -> None:
        """Stop a unit, wait until it has ended, and forget any failure."""
        await self.stop(unit)
        await self.until(unit, lambda units: not any(found.running for found in units.values()))
        await self.forget_failure(unit)

    async def _exit(self, unit: str) -> Exit:
        result, code, status = [
            await self._service_property(unit, name) for name in ("Result", "ExecMainCode", "ExecMainStatus")
        ]
        return Exit(result, status, by_signal=code > 1)

    async def _service_property(self, unit: str, name: str) -> Any:
        path = f"{_ROOT}/unit/" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):02x}", unit)
        interface = f"{_SYSTEMD}.{unit.rpartition('.')[2].title()}"
        properties = "org.freedesktop.DBus.Properties"
        try:
            [value] = await self._send(_SYSTEMD, path, properties, "Get", "ss", interface, name)
        except Refused:  # A socket has no main process.
            return 0
        return value.value

    async def _call_allowing(self, errors: Collection[str], member: str, signature: str, *body: Any) -> None:
        try:
            await self._call(member, signature, *body)
        except Refused as refusal:
            if refusal.name not in errors:
                raise

    async def _call(self, member: str, signature: str = "", *body: Any) -> list[Any]:
        try:
            return await self._send(_SYSTEMD, _ROOT, f"{_SYSTEMD}.Manager", member, signature, *body)
        finally:
            if member in _CHANGES_A_UNIT:
                for callback in self.after_unit_call:
                    callback(body[0])

    async def _send(
        self, destination: str, path: str, interface: str, member: str, signature: str, *body: Any
    ) -> list[Any]:
        # A systemd that is being re-executed drops the calls that it holds. Each of ours is safe to repeat.
        for _ in range(3):
            message = Message(destination, path, interface, member, signature=signature, body=list(body))
            try:
                reply = await asyncio.wait_for(self._bus.call(message), _CALL_TIMEOUT)
            except (OSError, EOFError, DBusFastError) as error:
                raise FleetError(ErrorCode.SYSTEMD, f"systemd did not answer {member}: {error!r}") from error
            if reply.message_type is not MessageType.ERROR:
                return list(reply.body)
            if reply.error_name not in _NO_ANSWER:
                raise Refused(member, reply.body[0] if reply.body else "", reply.error_name)
        raise FleetError(ErrorCode.SYSTEMD, f"systemd did not answer {member}: {reply.error_name}")


def _unit_of_path(path: str) -> str:
    return re.sub(r"_([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), path.rpartition("/")[2])


def _encode_all(properties: Mapping[str, Any]) -> list[list[Any]]:
    return [_encode(name, value) for name, value in properties.items()]


def _encode(name: str, value: Any) -> list[Any]:
    """Return a unit property as D-Bus wants it. Values travel as data, in which systemd expands no specifier."""
    if name == "ExecStart":
        # ExecStartEx could turn off the expansion of `$`, but systemd 252 can't load such a unit after a reload.
        return [name, Variant("a(sasb)", [[value[0], [word.replace("$", "$$") for word in value], False]])]
    if name in ("BindPaths", "BindReadOnlyPaths"):
        pairs = (each if isinstance(each, tuple) else (each, each) for each in value)
        return [name, Variant("a(ssbt)", [[source, target, False, _RECURSIVE] for source, target in pairs])]
    if name == "RestrictAddressFamilies":  # The value lists the families that are denied.
        return [name, Variant("(bas)", [False, [family.removeprefix("~") for family in value]])]
    if name == "WatchdogSignal":
        return [name, Variant("i", value)]
    if name == "TemporaryFileSystem":
        return [name, Variant("a(ss)", [list(mount) for mount in value])]
    return [name, Variant({bool: "b", int: "t", str: "s", list: "as"}[type(value)], value)]
