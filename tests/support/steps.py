"""Script steps, and stand-ins for a harness, that several tests use."""

import json
import shlex
from pathlib import Path

from tests.support.apis import Say, Shell
from tests.support.terminal import INTERFACES, Terminal
from tests.support.user import eventually

TINY_FILE = ".config/agent-fleet/harnesses/tiny.yaml"
SKILL = "---\nname: {0}\ndescription: About {0}.\n---\nThe body of {0}.\n"
REPORT = Say(lambda request: request.tool_output or "(no output)")


class Gate:
    """A shell step that runs until the test opens it."""

    def __init__(self, user, name="gate"):
        self._reached, self._opened = user.repo / f"{name}.reached", user.repo / f"{name}.opened"
        self.step = Shell(
            f"echo $$ >{name}.tmp; mv {name}.tmp {name}.reached; until [ -e {name}.opened ]; do sleep 0.05; done"
        )

    def reached(self):
        """Wait for the step to run, and return its shell's PID."""
        eventually(self._reached.exists)
        return int(self._reached.read_text())

    def open(self):
        self._opened.touch()


def shell(user, command, *flags, **options):
    """Run a command in a worker's sandbox, and return its exit status and output.

    The worker is the tiny agent if the user has it, since that starts at once. Otherwise it is Claude Code.
    """
    if (user.home / TINY_FILE).exists():
        harness, task = "tiny", "done"
    else:
        harness, task = "claude", user.model.script(Say("done"))
    done = user.as_json("run", f"--harness={harness}", task, "--check", command, *flags, **options)
    result = json.loads(done.stdout)
    assert "check" in result, result
    return result["check"]["exitCode"], result["check"]["output"]


def attempts(user, commands, *flags, **options):
    """Run each of these named commands in one sandbox, and return the names of those that succeeded."""
    script = "\n".join(
        f"if sh -c {shlex.quote(c)} >/dev/null 2>&1; then echo {name}; fi" for name, c in commands.items()
    )
    status, output = shell(user, script, *flags, **options)
    assert status == 0
    return set(output.split())


def talk_at_a_terminal(user, harness, meanwhile=lambda: None):
    """Have one turn with a worker, and the next in its harness's own interface."""
    ready, leave = INTERFACES[harness]
    user.ok("spawn", f"--harness={harness}", "--id=one", user.model.script(Say("the first reply")))
    user.ok("wait", "one")
    meanwhile()
    with Terminal(user, "open", "one", columns=120, lines=40) as terminal:
        terminal.shows("the first reply", ready)
        terminal.enter(user.model.script(Say("said to a person")))
        terminal.shows("said to a person")
        terminal.enter(leave)
        assert terminal.ends() == 0


def fake_claude(user, body):
    """Put a script in Claude Code's place, for faults that the real one can't be made to show."""
    prelude = """#!/usr/bin/python3
import json, os, sys, time
def read(): return json.loads(sys.stdin.readline())
def write(**message): print(json.dumps(message), flush=True)
def handshake():
    write(type="control_response", response={"subtype": "success", "request_id": read()["request_id"]})
def take():
    uuid = read()["uuid"]
    write(type="command_lifecycle", command_uuid=uuid, state="started")
    return uuid
def answer(uuid, text): write(type="result", result=text, user_message_uuids=[uuid])
"""
    path = user.write("fake/claude", prelude + body, executable=True)
    user.env["PATH"] = f"{path.parent}:/usr/bin:/bin"


def use_tiny(user):
    """Make the tiny agent the default. Its task is `shell COMMAND`, or a line to repeat."""
    user.write(TINY_FILE, Path(__file__).with_name("tiny.yaml").read_text())
    user.env["PATH"] += f":{Path(__file__).parent}"
    configure(user)


def configure(user, **config):
    """The timer is off unless asked for: its first cleanup, a second after the first spawn, would race the test's."""
    user.write(".config/agent-fleet/config.json", {"defaultHarness": "tiny", "cleanupTimerEnabled": False, **config})


def inside(user, worker, *words, manager=()):
    """Run agent_fleet in a tiny worker's sandbox, and return its JSON."""
    return json.loads(user.ok("ask", worker, fleet_command(*words), *manager)["reply"])


def fleet_command(*words):
    return "shell " + shlex.join(["agent_fleet", *map(str, words), "--json"])
