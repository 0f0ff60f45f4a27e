"""Our D-Bus calls, against systemd's own description of its interface, and an independent client."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import types
from pathlib import Path
from xml.etree import ElementTree

from fleet.systemd import manager
from tests.support.steps import configure
from tests.support.user import main_process


def read_back(unit, names):
    script = Path(__file__).parents[1] / "support/read_unit.py"
    return json.loads(subprocess.check_output(["/usr/bin/python3", script, unit, *names]))


def test_each_call_and_signal_has_the_signature_that_systemd_declares():
    path = "/org/freedesktop/systemd1"
    described = subprocess.check_output(
        ["busctl", "--user", "introspect", "--xml-interface", "org.freedesktop.systemd1", path]
    )
    interface = ElementTree.fromstring(described).find("interface[@name='org.freedesktop.systemd1.Manager']")
    methods = {m.get("name"): m.findall("arg") for m in (*interface.iter("method"), *interface.iter("signal"))}
    source = Path(manager.__file__).read_text()
    calls = dict(re.findall(r'_call(?:_allowing)?\((?:[^"]*, )?"(\w+)"(?:, "([a-z()]+)")?', source))
    calls["StartTransientUnit"] = re.search(r'arguments = \("([a-z()]+)"', source)[1]
    assert len(calls) == 11
    for name, signature in calls.items():
        assert "".join(arg.get("type") for arg in methods[name] if arg.get("direction") == "in") == signature, name
    assert [methods["JobRemoved"][2].get("type"), methods["UnitRemoved"][0].get("type")] == ["s", "s"]
    assert methods["ListUnitsByPatterns"][-1].get("type") == "a(ssssssouso)"


def test_a_systemd_that_reads_several_writes_together_answers_on_its_own_socket(tmp_path):
    async def forward(reader, writer, pause):
        while first := await reader.read(1):
            await asyncio.sleep(pause)
            writer.write(first + await reader.read(2**16))
        writer.close()

    async def relay_as_if_busy(from_client, to_client):
        from_systemd, to_systemd = await asyncio.open_unix_connection(f"/run/user/{os.getuid()}/systemd/private")
        await asyncio.gather(forward(from_client, to_systemd, 0.02), forward(from_systemd, to_client, 0))

    async def ask_for_version():
        (tmp_path / "systemd").mkdir()
        server = await asyncio.start_unix_server(relay_as_if_busy, tmp_path / "systemd/private")
        with contextlib.closing(server), contextlib.closing(await manager.SystemdClient.connect(tmp_path)) as systemd:
            return await systemd.fact("Version")

    assert asyncio.run(ask_for_version()) in subprocess.check_output(["systemctl", "--version"], text=True)


def test_pystemd_reads_back_the_unit_that_was_planned(tiny):
    configure(tiny, limits={"worker": {"memory": "1G", "tasks": 99, "cpu": 1.5}, "fleet": {"tasks": 777}})
    worker = tiny.ok("spawn", "--permission-profile=builder-sealed")["worker"]
    planned = tiny.ok("permissions", "show", "builder-sealed")["properties"]
    more = ["MainPID", "Type", "NotifyAccess", "KillMode", "Restart", "TimeoutStopUSec", "ActiveState", "Transient"]
    found = read_back(worker["unit"], [*planned, *more])
    plain = {name: value for name, value in planned.items() if not isinstance(value, list)}
    assert {name: found[name] for name in plain} == plain and len(plain) > 15
    assert (found["MemoryMax"], found["TasksMax"], found["CPUQuotaPerSecUSec"]) == (2**30, 99, 1_500_000)
    assert [found[name] for name in more] == [
        main_process(worker["unit"]).pid,
        "notify",
        "main",
        "mixed",
        "no",
        5 * 10**6,
        "active",
        True,
    ]
    assert found["RestrictAddressFamilies"] == [False, ["AF_VSOCK"]] and ["/home", "ro"] in found["TemporaryFileSystem"]
    assert [str(tiny.repo)] * 2 + [False, 0x4000] in found["BindPaths"]
    assert str(tiny.repo / ".git") in [source for source, *_ in found["BindReadOnlyPaths"]]
    assert read_back(tiny.paths.slice, ["TasksMax"]) == {"TasksMax": 777}


def test_a_signal_right_behind_the_log_in_is_left_for_the_bus_to_read():
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.sendall(b"DATA\r\nOK 0123\r\nthe first message")
    asyncio.run(manager._DirectConnection._authenticate(types.SimpleNamespace(_sock=ours)))
    assert ours.recv(100) == b"the first message"
