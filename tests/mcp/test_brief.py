"""`mcp stdio --brief`: the whole job in few tokens."""

import json

import pytest

from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.mcp.brief_results import brief
from fleet.mcp.brief_tools import BRIEF_TOOLS
from fleet.mcp.tools import Toolbox
from tests.support.mcp import Session
from tests.support.steps import fleet_command
from tests.support.work import commit, commit_as_user

BRIEF = ("mcp", "stdio", "--brief")
PLACEHOLDERS = {"string": "", "boolean": False, "integer": 0, "number": 0, "array": []}


def toolbox(**changes):
    usual = {"family": None, "everything": False, "single": False, "wait_seconds": 50, "brief": True}
    return Toolbox.of_manager(**usual | changes)


def tools(**changes):
    return {tool["name"].removeprefix("agent_fleet_"): tool for tool in toolbox(**changes).listing()}


def tokens(definitions):
    return len(json.dumps(definitions, separators=(",", ":"))) / 4


def test_the_definitions_cover_the_job_within_their_budget():
    assert set(tools(brief=False)) | {
        "diff",
        "land",
        "sync",
        "grant",
        "task_create",
        "task_close",
        "task_drain",
    } <= set(tools())
    assert tokens(list(tools().values())) <= 3000
    assert tokens(tools(single=True)["agent_fleet"]) <= 2200
    for name, keys in BRIEF_TOOLS.items():
        assert set((keys or "").split()) <= {parameter.key for parameter in COMMANDS[name].parameters}, name


def test_the_other_servers_keep_their_names_and_the_single_tool_keeps_every_action():
    def actions(**changes):
        return set(tools(single=True, **changes)["agent_fleet"]["inputSchema"]["properties"]["action"]["enum"])

    assert actions() == actions(brief=False) | {"land"}
    assert set(tools(everything=True)) == set(tools(everything=True, brief=False))
    assert "reintegrate" in tools(everything=True)


def test_an_argument_that_the_schema_leaves_out_is_still_applied():
    assert "maxTurns" not in tools()["spawn"]["inputSchema"]["properties"]
    assert toolbox().read_call("agent_fleet_spawn", {"maxTurns": 3}).arguments == {"maxTurns": 3}


def test_a_client_that_fills_in_the_whole_brief_schema_gets_no_warning():
    properties = tools()["spawn"]["inputSchema"]["properties"]
    blank = {key: PLACEHOLDERS[schema["type"]] for key, schema in properties.items()}
    call = toolbox().read_call("agent_fleet_spawn", blank | {"task": "Do it"})
    assert (call.arguments, call.warnings, call.declines_worktree) == ({"task": "Do it"}, [], False)


def test_an_error_keeps_its_hint_and_its_warnings():
    error = FleetError(ErrorCode.TIMEOUT, "the landing goes on", "call again", warnings=["a warning"], unread=2)
    assert brief(toolbox().read_call("agent_fleet_land", {"id": "api"}), error.to_json()) == error.to_json()


def test_the_hint_for_an_unknown_tool_has_the_names_that_are_listed():
    with pytest.raises(FleetError) as raised:
        toolbox().read_call("agent_fleet_xyzzy", {})
    assert set(raised.value.hint.removeprefix("choose from: ").split(", ")) == set(tools())


@pytest.mark.full
def test_a_conflict_leads_to_sync_and_needs_no_shell(tiny):
    with Session(tiny, *BRIEF) as session:
        session.text("spawn", id="api", worktree=True)
        session.text("ask", id="api", text=f"shell {commit('both.txt')}; echo done")
        assert json.loads(session.text("land", id="api"))["state"] == "landed as a branch"
        commit_as_user(tiny, "both.txt", "mine")
        assert json.loads(session.text("diff", id="api"))["next"].startswith("sync")
        synced = json.loads(session.text("sync", id="api"))
    assert (synced["id"], synced["state"], synced["next"]) == ("api", "sent_to_worker", "wait")
    assert "agent_fleet" not in synced["reply"]


def test_a_round_from_spawn_to_stop_is_short(tiny):
    with Session(tiny, *BRIEF) as session:
        texts = [
            session.text("spawn", id="api", worktree=True),
            session.text("ask", id="api", text=f"shell {commit('new.txt', 'hello')} && echo I added it"),
            session.text("diff", id="api"),
            session.text("land", id="api", mode="direct", check="test -e new.txt", summary="Add new.txt"),
            session.text("stop", ids=["api"]),
        ]
    assert len("".join(texts)) < 2000
    spawned, asked, diff, landed, stopped = map(json.loads, texts)
    assert list(spawned)[:3] == ["id", "state", "next"]
    assert list(asked) == ["reply", "id", "state", "next"] and asked["reply"] == "I added it\n"
    assert list(diff) == ["diff", "id", "state", "next"] and "+hello" in diff["diff"]
    assert list(landed)[:4] == ["reply", "id", "state", "next"] and landed["state"] == "merged"
    assert stopped["workers"][0]["state"] == "stopped" and (tiny.repo / "new.txt").exists()


@pytest.mark.full
def test_questions_failures_long_replies_and_the_board_lose_nothing(tiny):
    with Session(tiny, *BRIEF) as session:

        def call(tool, **arguments):
            return json.loads(session.text(tool, **arguments))

        assert call("route")["harness"] == "tiny" and call("role_list")["roles"] and call("list") == {"workers": []}
        assert call("spawn", id="api", task=fleet_command("intercom", "ask", "manager", "Which?"))["next"] == "wait"
        [asking] = call("wait")["workers"]
        assert asking["question"]["text"] == "Which?" and "intercom_reply" in asking["next"]
        call("intercom_reply", message="the first")
        assert "the first" in call("wait", ids=["api"])["workers"][0]["reply"]

        words = call("ask", id="api", text="shell seq 4000")["reply"].rstrip("]").split()
        assert call("inbox_read", id=words[-4], offset=int(words[-1]))["text"].endswith("4000\n")
        assert call("send", id="api", text="hello")["next"] == "wait"
        assert call("inbox", wait=True)["messages"] == [{"text": "hello", "from": "api", "kind": "reply"}]
        assert any("hello" in line for line in call("logs", ids=["api"], lines=3)["entries"])
        assert call("status", id="api")["cwd"] == str(tiny.repo)
        assert call("interrupt", id="api")["interrupted"] is False
        data = tiny.write("data/rates", "the rates")
        granted = call("grant", id="api", read=[str(data.parent)])
        assert list(granted)[:3] == ["id", "state", "next"] and granted["granted"] and granted["takesEffect"]
        assert call("ask", id="api", text=f"shell cat {data}")["reply"] == "the rates"
        crashed = call("ask", id="api", text="crash")
        assert crashed["error"]["code"] == "crash" and crashed["id"] == "api"
        assert call("status", id="ipa")["error"]["code"] == "unknown_worker"
        assert call("spawn", tsak="x")["error"]["hint"].startswith("did you mean task")

        call("spawn", id="web", worktree=True, task=f"shell {commit('web.txt')}; echo done")
        assert "unlanded" in call("wait", ids=["web"])["workers"][0]["workspace"]
        commit_as_user(tiny, "mine.txt", "mine")
        synced = call("sync", id="web")
        assert list(synced)[:4] == ["reply", "id", "state", "next"] and synced["state"] == "synced"
        failed = call("land", id="web", dryRun=True, check="echo broken; false")
        assert failed["error"]["code"] == "check_failed" and "broken" in failed["checksFailed"][0]["output"]
        assert "mode direct" in call("land", id="web")["next"]
        assert call("land", id="web", mode="direct")["state"] == "merged"

        task = call("task_create", title="Write the docs")["task"]
        assert call("task_claim", id=task["id"], worker="web")["task"]["claimedBy"] == "web"
        assert [each["title"] for each in call("task_list")["tasks"]] == ["Write the docs"]
        assert call("task_close", id=task["id"], note="Done")["task"]["state"] == "closed"
        assert [worker["state"] for worker in call("list")["workers"]] == ["failed", "idle"]
