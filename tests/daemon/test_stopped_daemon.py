"""A client gives up on a daemon that is stopped, and says truly whether its request may still have an effect."""

import contextlib
import json
import shlex

import pytest

from fleet import client as client_module
from fleet.client import Client
from fleet.errors import FleetError
from tests.support.mcp import Session
from tests.support.user import eventually, finish

# A worker asks once before the daemon is stopped, and then again over MCP and from its shell.
TOOL_CALLS = """
import json, os, subprocess, time
relay = subprocess.Popen(["agent_fleet", "mcp", "stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
def call(number):
    params = {"name": "agent_fleet_intercom_ask", "arguments": {"to": "manager", "message": f"q{number}", "timeout": 4}}
    relay.stdin.write(json.dumps({"id": number, "method": "tools/call", "params": params}).encode() + b"\\n")
    relay.stdin.flush()
call(1)
while not os.path.exists("stopped"):
    time.sleep(0.05)
call(2)
shell = subprocess.run("agent_fleet intercom ask manager q3 --timeout=1 --json".split(), capture_output=True)
answers = sorted((json.loads(relay.stdout.readline()) for _ in range(2)), key=lambda answer: answer["id"])
with open("draft", "w") as file:
    json.dump([*(answer["result"]["structuredContent"] for answer in answers), json.loads(shell.stdout)], file)
os.rename("draft", "outcomes")
"""


@contextlib.contextmanager
def stopped(daemon):
    daemon.suspend()
    try:
        yield
    finally:
        daemon.resume()


def test_a_request_that_was_given_up_is_not_carried_out(tiny, monkeypatch):
    monkeypatch.chdir(tiny.repo)
    tiny.ok("spawn", "--id=one", "hang")
    monkeypatch.setattr(client_module, "_SILENCE_SECONDS", 0.3)
    with stopped(tiny.daemon()):
        for command, arguments in (("spawn", {"id": "two"}), ("send", {"id": "one", "text": "late"})):
            with pytest.raises(FleetError, match="was not carried out") as raised:
                Client(tiny.env, lambda _: None).call(command, arguments)
            assert (raised.value.code, raised.value.details) == ("daemon", {"mayBeCarriedOut": False})
    monkeypatch.undo()  # The next command also runs in this process, and needs the usual patience.
    assert [(worker["id"], worker["queuedMessages"]) for worker in tiny.ok("list")["workers"]] == [("one", 0)]


@pytest.mark.full
def test_every_kind_of_caller_keeps_its_own_deadline(tiny):
    tiny.write("project/calls.py", TOOL_CALLS)
    tiny.ok("spawn", "--id=busy", "--manager=lead", "hang")
    tiny.ok("spawn", "--id=inside", "--manager=lead")
    daemon = tiny.daemon()
    with Session(tiny) as session:
        patient = tiny.start("ask", "busy", "no deadline", "--json")
        eventually(lambda: tiny.status("busy")["queuedMessages"] == 1)
        tiny.ok("send", "inside", shlex.join(["shell", "python3", "calls.py"]))
        accepted = tiny.start("ask", "busy", "accepted", "--timeout=4", "--json")
        eventually(lambda: tiny.status("busy")["queuedMessages"] == 2 and tiny.status("inside")["question"])
        with stopped(daemon):
            tiny.write("project/stopped", "")
            unheard = tiny.start("ask", "busy", "unheard", "--timeout=1", "--json")
            over_mcp = session.call("wait", ids=["busy"], timeout=1)
            first, second = finish(accepted), finish(unheard)
            eventually((tiny.repo / "outcomes").exists)
    assert (first.returncode, second.returncode, over_mcp["error"]["code"]) == (124, 124, "timeout")
    assert not json.loads(second.stdout)["mayBeCarriedOut"]
    # On a slow machine the daemon may have reported the first calls' timeouts itself, before it was stopped.
    assert json.loads(first.stdout).get("mayBeCarriedOut", True)
    asked, *not_asked = json.loads((tiny.repo / "outcomes").read_text())
    assert asked.get("mayBeCarriedOut", True) and [each["mayBeCarriedOut"] for each in not_asked] == [False, False]
    assert tiny.status("busy")["queuedMessages"] == 2 and tiny.status("inside")["question"]["text"] == "q1"
    tiny.ok("interrupt", "busy")
    assert json.loads(finish(patient).stdout)["reply"] == "no deadline"


@pytest.mark.full
def test_a_long_wait_is_not_taken_for_a_stopped_daemon(tiny, monkeypatch):
    monkeypatch.chdir(tiny.repo)
    tiny.ok("spawn", "--id=one", "hang")
    monkeypatch.setattr(client_module, "_SILENCE_SECONDS", 4)
    notes = []
    with pytest.raises(FleetError, match="still busy"):
        Client(tiny.env, notes.append).call("wait", {"timeout": 5})
    assert notes == []
