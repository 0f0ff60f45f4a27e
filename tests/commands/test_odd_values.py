"""Every argument of every command gives a result or a plain, short error for an odd value."""

import json
import random
import threading

import pytest

from fleet.client import Client
from fleet.dispatch import dispatch
from fleet.errors import FleetError
from fleet.manifest import public_commands
from fleet.manifest.model import REQUIRED

# These need a terminal or standard input, start real harnesses, or fetch something.
LEFT_OUT = {"top", "shell", "open", "mcp stdio", "call", "doctor", "update", "models", "variants", "role install"}
LEFT_OUT |= {"permissions verify", "spawn"}  # `run` has all of the arguments of `spawn`.
TEXTS = [
    "",
    " ",
    "a\0b",
    "x" * 140_000,
    "x" * 4000,
    "é\n\x1b[2J",
    "\udce9",
    "../..",
    "~nobody",
    "-",
    "%s{0}$(",
    "9" * 30,
]
VALUES = {
    str: TEXTS,
    list: [[text] for text in TEXTS],
    int: [10**20, 2**53, -(2**53), -1, 0],
    float: [1e308, float("inf"), float("nan"), -1.0, 0.0, 1e-300],
    bool: [],
}
# Values with which a command gets as far as using the odd one.
ORDINARY = {"id": "api", "ids": ["api"], "to": "api", "key": "maxWorkers", "calendar": "yearly", "value": "9"}
ORDINARY |= {"profile": "builder-restricted", "names": ["builder"], "command": ["ls"], "choices": ["a", "b"]}
CASES = [
    (command, parameter, value)
    for command in public_commands().values()
    if command.name not in LEFT_OUT and command.served != "workers"
    for parameter in command.parameters
    for value in VALUES[parameter.kind]
]


def arguments_for(command, parameter, value):
    arguments = {p.key: ORDINARY.get(p.key, "plain") for p in command.parameters if p.default is REQUIRED}
    if command.family == "task" and "id" in arguments:
        arguments["id"] = "1"
    if command.name in ("task drain", "pipeline run"):
        arguments["detach"] = True
    if command.name == "pipeline run":
        arguments |= {"stages": "builder", "task": "plain", "dryRun": True}
    return arguments | {parameter.key: value}


def problem_with(user, command, arguments):
    """Return what is wrong with the command's outcome, if anything. A command that waits is interrupted."""
    client = Client(user.env, lambda _: None)
    give_up = threading.Timer(1, client.hang_up)
    give_up.start()
    try:
        dispatch(command, arguments, client)
    except FleetError as error:
        if error.code in ("internal", "daemon", "database") or len(error.message + error.hint) > 12_000:
            return json.dumps(error.to_json())[:300]
    except OSError:
        return None  # The front ends report this as the error `system`.
    except Exception as error:
        return repr(error)[:300]
    finally:
        give_up.cancel()
    return None


@pytest.mark.parametrize(
    "count", [40, pytest.param(len(CASES), marks=[pytest.mark.full, pytest.mark.timeout(1800)], id="all")]
)
def test_an_odd_value_gets_a_result_or_a_plain_error(tiny, monkeypatch, count):
    monkeypatch.chdir(tiny.repo)
    tiny.ok("spawn", "--id=api")
    tiny.ok("task", "create", "plain")
    problems = []
    for command, parameter, value in random.Random(1).sample(CASES, count):
        if problem := problem_with(tiny, command, arguments_for(command, parameter, value)):
            problems.append(f"{command.name}, {parameter.key}={ascii(value)[:30]}: {problem}")
        if command.name in ("boss create", "task drain"):
            tiny.ok("stop", "--all")
            tiny.ok("spawn", "--id=api")
    assert not problems, "\n".join(sorted(problems))
