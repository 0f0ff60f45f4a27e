import json
import shlex
import subprocess
import sys

import pytest

from fleet.errors import FleetError
from fleet.manifest import public_commands
from fleet.mcp.tools import Toolbox
from tests.support.mcp import Session
from tests.support.steps import configure
from tests.support.user import TOOLS, eventually

WAITS = "shell until [ -e opened ]; do sleep 0.05; done; echo late; echo turn >>turns"
PLACEHOLDERS = {"string": "", "boolean": False, "integer": 0, "number": 0, "array": [""]}


def test_the_tools_are_the_commands_of_the_help_but_for_what_is_people_s(user):
    described = {each["name"]: each for each in user.ok("--help")["commands"]}
    with Session(user, "mcp", "stdio", "--all") as session:
        served = {name.removeprefix("agent_fleet_").replace("_", " "): tool for name, tool in session.tools.items()}
        boss = served.pop("boss")["inputSchema"]["properties"]
        actions = {f"boss {action}" for action in boss.pop("action")["enum"]}
        assert {*served, *actions} == {name for name, each in described.items() if each["served"] in ("default", "all")}
        assert set(boss) == {a["name"] for name in actions for a in described[name]["arguments"] if not a["forPeople"]}
        for name, tool in served.items():
            arguments = [each for each in described[name]["arguments"] if not each["forPeople"]]
            schema = tool["inputSchema"]
            assert {k: v["type"] for k, v in schema["properties"].items()} == {a["name"]: a["type"] for a in arguments}
            assert schema.get("required", []) == [each["name"] for each in arguments if each["required"]]
            assert list(tool["outputSchema"]["properties"]) == described[name]["result"] != []
            assert tool["annotations"].get("readOnlyHint", False) == described[name]["readOnly"]
            assert tool["annotations"].get("destructiveHint", False) == described[name]["destructive"]
        for name in ("config_set", "config_get", "setup", "shutdown", "choices_answer", "trial"):
            assert session.call(name, key="a", value="b")["error"]["code"] == "unknown_tool"
        assert session.call("route", harness="codex")["profile"] == "codex-safe"
    assert not user.paths.state.exists()


def test_the_default_tools_are_few_and_a_family_can_be_served_alone(user):
    with Session(user) as session, Session(user, "intercom", "mcp", "stdio") as family:
        assert {f"agent_fleet_{name}" for name in ("route", "spawn", "wait", "inbox", "stop", "diff", "land")} <= set(
            session.tools
        )
        assert len(json.dumps(list(session.tools.values()), separators=(",", ":"))) <= 4000 * 4
        assert set(family.tools) == {
            f"agent_fleet_intercom_{name}" for name in ("send", "ask", "reply", "team", "list")
        }
    assert "intercom" in user.cli("intercon", "mcp", "stdio").stderr


def use(**given):
    return Toolbox(public_commands().values(), single=True).read_call("agent_fleet", given).arguments


def test_the_single_tool_s_arguments():
    assert use(action="update", execute=True) == {}
    assert use(action="stop", id="api", task="x", lines=80) == {"ids": ["api"]}
    assert use(action="route", subagents="auto", requiresSubagents=True) == {"subagents": "required"}
    assert use(action="route", subagents="not-required", requiresSubagents=True) == {"subagents": "not-required"}
    assert use(action="route", requiresSubagents=None) == {}
    for wrong in ({"action": "spwan"}, {}, {"action": "status"}, {"action": "logs", "id": "a", "lines": "many"}):
        with pytest.raises(FleetError):
            use(**wrong)


def test_a_strict_client_that_fills_in_everything_and_sends_the_task_again(tiny):
    with Session(tiny, "mcp", "stdio", "--single") as session:
        assert set(session.tools) == {
            "agent_fleet",
            "boss",
            *(f"intercom_{n}" for n in ("send", "ask", "reply", "team", "list")),
        }
        properties = session.tools["agent_fleet"]["inputSchema"]["properties"]
        blank = {name: PLACEHOLDERS[schema["type"]] for name, schema in properties.items()}
        blank |= dict.fromkeys(("harness", "effort", "subagents", "role", "scope", "network"), "auto")
        task = "shell echo once >>turns; echo done"
        assert session.call("agent_fleet", **blank | {"action": "spawn", "id": "api", "task": task})["taskDelivered"]
        assert session.call("intercom_send", to="api", message=task)["duplicate"]
        assert session.call("agent_fleet", **blank | {"action": "wait", "id": "api"})["workers"][0]["reply"] == "done\n"
        assert (tiny.repo / "turns").read_text() == "once\n"
        assert not session.call("intercom_send", to="api", message=task)["duplicate"]
        assert session.call("intercom_ask", to="api", message="hello")["reply"] == "hello"
        for action in ("list", "status", "logs", "profiles", "permissions", "capabilities", "config", "stop"):
            result = session.call("agent_fleet", **blank | {"action": action, "id": "api"})
            assert "error" not in result and result["unread"] == 1, action
    called = tiny.cli("call", "--manager=lead", stdin='{"action": "status", "id": "api"}')
    assert json.loads(called.stdout)["worker"]["state"] == "stopped"
    assert json.loads(tiny.cli("call", stdin="[1]").stdout)["error"]["code"] == "usage"


@pytest.mark.parametrize("client", ["cancels", "dies", "forgets", "is told of a time-out"])
@pytest.mark.full
def test_an_ask_that_the_client_gave_up_on_is_picked_up_again(tiny, client):
    with Session(tiny) as first, Session(tiny) as second:
        first.call("spawn", id="api")
        if client == "is told of a time-out":
            assert first.call("ask", id="api", text=WAITS, timeout=0.2)["error"]["code"] == "timeout"
        else:
            abandoned = first.begin("agent_fleet_ask", id="api", text=WAITS)
            first.read()
            assert first.notifications[0]["method"] == "notifications/progress"
        if client == "cancels":
            first.notify("notifications/cancelled", params={"requestId": abandoned})
            first.call("list")
        elif client == "dies":
            first.process.kill()
            first.process.wait()
        session = second if client == "dies" else first
        if client == "forgets":
            again = session.begin("agent_fleet_ask", id="api", text=WAITS)
            assert session.result(abandoned)["isError"]
            (tiny.repo / "opened").touch()
            answer = session.result(again)["structuredContent"]
        else:
            (tiny.repo / "opened").touch()
            eventually(lambda: session.call("list")["unread"])
            answer = session.call("ask", id="api", text=WAITS)
        assert (answer["reply"], answer["unread"], (tiny.repo / "turns").read_text()) == ("late\n", 0, "turn\n")


def test_a_long_reply_is_cut_and_the_rest_can_be_read(tiny):
    whole = "".join(f"{number}\n" for number in range(1, 8001))
    with Session(tiny) as session:
        session.call("spawn", id="api", task="shell seq 8000")
        text, read = session.call("wait")["workers"][0]["reply"], ""
        while "more characters" in text:
            part, _, how = text.rpartition("\n[")
            read, words = read + part, how.rstrip("]").split()
            text = session.call("inbox_read", id=words[-4], offset=int(words[-1]))["text"]
        assert read and read + text == whole


@pytest.mark.full
def test_cleanup_on_shutdown_stops_a_manager_s_workers_and_nobody_else_s(tiny):
    tiny.ok("spawn", "--id=theirs")
    for name, stops in (("kept", False), ("gone", True)):
        configure(tiny, cleanupOnShutdown=stops)
        with Session(tiny, manager=name) as session, Session(tiny, manager=None):
            session.call("spawn", id=name)
    states = {worker["id"]: worker["state"] for worker in tiny.ok("list")["workers"]}
    assert states == {"theirs": "idle", "kept": "idle", "gone": "stopped"}


SDK_CLIENT = """
import asyncio, os, sys
from mcp import Client, StdioServerParameters
async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp", "stdio"], env=dict(os.environ))
    async with Client(server) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        print(sys.argv[2] in names, (await client.call_tool(sys.argv[2], {})).structured_content)
asyncio.run(main())
"""


def test_the_sdk_s_own_client_as_a_manager_and_inside_a_worker(tiny):
    script = tiny.write("project/client.py", SDK_CLIENT)
    outside = subprocess.run(
        [sys.executable, script, tiny.program[0], "agent_fleet_list"], env=tiny.env, capture_output=True, text=True
    )
    assert outside.stdout == "True {'workers': [], 'unread': 0}\n", outside.stderr
    # A worker's list has only the core of the tools, but a tool that is not listed still answers to its name.
    reply = tiny.ok("run", f"shell {sys.executable} client.py agent_fleet intercom_list 2>&1")["reply"]
    assert reply.splitlines()[-1] == "False {'targets': ['manager'], 'unread': 0}"


@pytest.mark.full
def test_the_inspector_as_a_manager_and_inside_a_worker(tiny):
    def inspect(program, *method):
        return [f"{TOOLS}/more/node_modules/.bin/mcp-inspector", "--cli", program, "mcp", "stdio", "--method", *method]

    def printed(*method):
        return json.loads(subprocess.check_output(inspect(*tiny.program, *method), env=tiny.env, cwd=tiny.repo))

    assert "agent_fleet_spawn" in [tool["name"] for tool in printed("tools/list", "--strict")["tools"]]
    assert printed("tools/call", "--tool-name=agent_fleet_list")["structuredContent"]["workers"] == []
    command = shlex.join(inspect("agent_fleet", "tools/call", "--tool-name=agent_fleet_intercom_team"))
    assert json.loads(tiny.ok("run", "--id=api", f"shell {command}")["reply"])["structuredContent"]["self"] == "api"
