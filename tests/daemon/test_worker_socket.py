import json
import os
import random
import socket
from pathlib import Path

RUNTIME = Path(f"/run/user/{os.getuid()}")
# Sends each file in requests/ on a connection of its own, and prints the last line that came back.
SENDER = """
import contextlib, glob, socket, sys
for name in sorted(glob.glob("requests/*")):
    (connection := socket.socket(socket.AF_UNIX)).connect(sys.argv[1])
    answer = b""
    with contextlib.suppress(ConnectionError):
        connection.sendall(open(name, "rb").read())
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(2**16):
            answer += chunk
    print((answer.strip().splitlines() or [b"{}"])[-1].decode())
"""
ODD = [
    None,
    True,
    -1,
    1e308,
    "",
    "\0",
    "\ud800",
    "x" * 5000,
    [],
    [[]],
    {},
    {"a": None},
    "api",
    "manager",
    ["api"],
    10**30,
]


def send_all(user, requests, path):
    for number, request in enumerate(requests):
        user.write(f"project/requests/{number:05}", "").write_bytes(request)
    user.write("project/sender.py", SENDER)
    user.ok("send", "api", f"shell python3 sender.py {path}")
    lines = user.ok("wait", "api")["workers"][0]["reply"].splitlines()
    assert len(lines) == len(requests)
    return list(map(json.loads, lines))


def line(**message):
    return json.dumps(message).encode() + b"\n"


def mutations(count):
    chance = random.Random(1)
    calls = [("intercom send", {"to": "manager", "message": "x"}), ("inbox read", {"id": "x", "offset": 0})]
    calls += [("intercom status", {"text": "x"}), ("route", {"cwd": ".", "id": "x1", "read": ["."], "env": ["A=1"]})]
    calls += [("status", {"id": "api"}), ("logs", {"id": "api", "lines": 1}), ("intercom reply", {"message": "x"})]
    for number in range(count):
        name, arguments = chance.choice(calls)
        arguments, head = dict(arguments), {"id": f"{number:012x}", "sentAt": 0}
        request = {**head, "command": name, "arguments": arguments, "cwd": "/", "build": [0]}
        params = {"name": name.replace(" ", "_"), "arguments": arguments}
        rpc = {"id": 1, "method": "tools/call", "params": params}
        is_mcp = chance.random() < 0.5
        changed = chance.choice([arguments, *([params, rpc] if is_mcp else [request])])
        changed[chance.choice(list(changed))] = chance.choice(ODD)
        text = bytearray(line(**(rpc if is_mcp else request))[:-1])
        if chance.random() < 0.3:
            text[chance.randrange(len(text))] = chance.choice([byte for byte in range(256) if byte != 10])
        prefix = json.dumps({"type": "mcp", **head}, separators=(",", ":")).encode() + b"\n"
        yield prefix * is_mcp + bytes(text) + b"\n"


def test_a_worker_s_shell_cannot_pass_for_its_shim_and_bad_requests_are_refused(tiny):
    tiny.ok("spawn", "--id=api", "--scope=project_controller")
    forged = {"type": "turnEnded", "messages": [], "outcome": "failed", "text": "forged", "cause": None}
    pretending = [line(type="hello", needsPlan=True) + line(type="event", seq=999, event=forged), line(type="event")]
    malformed = [b"x" * 2**21, b"[" * 10**5 + b"\n", b"\xff\n", b"\n", b"[]\n", b"null\n"]
    answers = send_all(tiny, [*pretending, *malformed, *mutations(400)], tiny.paths.worker_socket(RUNTIME))
    assert answers[:2] == [{"type": "refused"}] * 2
    assert [each["error"]["code"] for each in answers[2:8]] == ["too_large", *["usage"] * 5]
    assert [each for each in answers if "internal" in json.dumps(each)] == []
    assert "forged" not in tiny.cli("logs", "api", "--lines=1000").stdout and tiny.status("api")["state"] == "idle"


def test_the_owner_s_socket_refuses_bad_requests_too(tiny):
    tiny.ok("spawn", "--id=api")
    for request in (b"[" * 10**5 + b"\n", b"\xff\n", b"[]\n", b'{"build": "x"}\n', *mutations(200)):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(tiny.paths.owner_socket(RUNTIME)))
            connection.sendall(request)
            answer = connection.makefile("rb").read()
            assert answer and b'"internal"' not in answer, request


def test_a_process_outside_any_run_is_refused(user):
    user.ok("list")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(user.paths.worker_socket(RUNTIME)))
        assert connection.recv(4096) == b'{"type":"refused"}\n'
