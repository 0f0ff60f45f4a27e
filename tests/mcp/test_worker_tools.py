"""A worker lists a few short tools, and reaches every other command through the general tool."""

import gzip
import itertools
import json
import shlex

import pytest

from fleet.daemon.worker_mcp import toolbox_of
from fleet.errors import FleetError
from fleet.mcp.worker_tools import MOST_CHARS
from fleet.model.launch import RolePolicy
from fleet.model.states import State
from tests.support import prompts, release
from tests.support.apis import Ours, Say
from tests.support.marks import only_in_full
from tests.support.records import a_worker
from tests.support.roles import give, hook
from tests.support.steps import REPORT, configure

CORE = ["intercom_request", "intercom_send", "intercom_ask", "intercom_reply", "intercom_team", "intercom_status"]
CORE += ["choices_present", "complete", "agent_fleet"]


def toolbox(*, listed=(), memory=None, **launch):
    worker = a_worker(State.IDLE)
    fields = {"has_tools": True, "listed_commands": listed, "role_policy": RolePolicy(memory=memory), **launch}
    return toolbox_of(worker.model_copy(update={"launch": worker.launch.model_copy(update=fields)}))


def names(tools):
    return [tool["name"].removeprefix("agent_fleet_") for tool in tools]


def read(box, **given):
    return box.read_general_call(box.general_call("agent_fleet", given))


def mcp(user, worker, method, **params):
    """Send one MCP request from inside a tiny worker's sandbox, and return its result."""
    line = shlex.quote(json.dumps({"id": 1, "method": method, "params": params}))
    # The relay ends with its input, so the input stays open until the answer has been written.
    script = f"(echo {line}; until [ -s ~/answer ]; do sleep 0.02; done) | agent_fleet mcp stdio >~/answer"
    return json.loads(user.ok("ask", worker, f"shell rm -f ~/answer; {script}; cat ~/answer")["reply"])["result"]


def test_every_kind_of_worker_has_the_tools_that_its_job_needs():
    assert names(toolbox().listing()) == CORE
    for scope, job, memory in itertools.product(["worker", "project_controller"], [None, "job"], [None, "project"]):
        needed = {"complete", "intercom_ask", "intercom_send", "agent_fleet"}
        needed |= {"pipeline_verdict"} if job else set()
        needed |= {"spawn", "wait", "ask", "stop"} if scope != "worker" else set()
        assert needed <= set(names(toolbox(scope=scope, job=job, memory=memory).listing()))


def test_every_released_tool_answers_by_its_name_and_as_an_action():
    recorded = json.loads(gzip.decompress((release.RELEASES / "0.1.0/interface.json.gz").read_bytes()))
    released = {name for tools in recorded["tools"].values() for name in tools}
    kind = {"scope": "project_controller", "job": "job", "memory": "project"}
    short, everything = toolbox(**kind), [tool["name"] for tool in toolbox(listed=None, **kind).listing()]
    assert len(released & set(everything)) > 40
    shown = json.dumps(short.listing())
    for tool in everything:
        command = short.general_call("agent_fleet", {"action": tool}).command
        assert short.command_of(tool) == command and command.cli_name.split()[-1] in shown


@pytest.mark.parametrize(
    "given",
    [
        {"action": "task_show", "arguments": {"id": "7"}},
        {"action": "task show", "arguments": '{"id": "7"}', "help": False},
        {"Action": "agent_fleet_task_show", "id": "7", "arguments": ""},
    ],
)
def test_the_ways_that_models_write_an_action(given):
    call = read(toolbox(), **given)
    assert (call.command.name, call.arguments) == ("task show", {"id": "7"})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "task_{create,"),
        ({"action": "task_lst"}, "did you mean task_list"),
        ({"action": "spawn"}, "cannot find action"),
        ({"action": "task_show"}, "`help: true`"),
        ({"action": "task_show", "arguments": {"id": "7", "colour": "red"}}, "colour"),
        ({"action": "task_show", "arguments": {"id": "7"}, "id": "8"}, "given twice"),
        ({"action": "task_show", "arguments": "{id: 7"}, "cannot read `arguments`"),
        ({"action": "task_show", "arguments": ["7"]}, "not an object"),
        ({"action": "task_list", "help": "no"}, "boolean"),
        ({"action": "file_list"}, "call agent_fleet_file_list instead"),
    ],
)
def test_a_bad_action_is_refused_with_its_fix(given, words):
    with pytest.raises(FleetError) as refusal:
        read(toolbox(listed=["file list"]), **given)
    assert words in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.full
def test_a_role_or_the_config_lists_more_tools(tiny):
    give(tiny, "named", "See agent_fleet_task_list, then `file_add`. Please list what you wait for.")
    give(tiny, "permitted", permitted_actions=["scratch_get", "complete"])
    tiny.ok("spawn", "--id=named", "--role=named", "--instructions=Use link_add.")
    tiny.ok("spawn", "--id=permitted", "--role=permitted")
    tiny.ok("spawn", "--id=plain")
    configure(tiny, workerTools="all")
    tiny.ok("spawn", "--id=all")
    listed = {worker: names(mcp(tiny, worker, "tools/list")["tools"]) for worker in ("named", "permitted", "all")}
    assert set(listed["named"]) == {*CORE, "task_list", "file_add", "link_add"}
    assert listed["permitted"] == ["complete", "scratch_get"]
    assert len(listed["all"]) > 30 and "agent_fleet" not in listed["all"]
    # A worker keeps its list when the config changes, so that its prompt does too.
    assert names(mcp(tiny, "plain", "tools/list")["tools"]) == CORE
    assert not mcp(tiny, "plain", "tools/call", name="agent_fleet_task_list")["isError"]


@pytest.fixture(params=["claude", "codex", "pi", "opencode"])
def harness(request):
    return request.param


def general(action, **more):
    return Ours("agent_fleet", {"action": action, **more})


@pytest.mark.parametrize("scope", ["worker", *only_in_full("project_controller")])
def test_the_tools_fit_and_the_general_one_works(user, model, harness, scope):
    steps = [general("task_create", help=True), general("task_create", arguments={"title": "Sweep"}), Say("done")]
    # Codex sends no MCP tool to a model that it knows can search for tools.
    flags = ["--model=m1"] if harness == "codex" else []
    user.ok("run", f"--harness={harness}", f"--scope={scope}", *flags, model.script(*steps))
    assert all(2000 < prompts.tool_chars(request) <= MOST_CHARS for request in model.requests)
    assert "needs" in model.requests[1].tool_output
    assert [task["title"] for task in user.ok("task", "list")["tasks"]] == ["Sweep"]


@pytest.mark.full
def test_a_controller_has_work_done_and_lands_it(tiny, model, harness):
    task = "shell echo made >made && git add made && git commit -qm Made && echo it is made"
    spawn = Ours("agent_fleet_spawn", {"id": "hand", "task": task, "worktree": True})
    steps = [spawn, Ours("agent_fleet_wait"), general("diff", arguments={"id": "hand"})]
    steps += [general("land", arguments={"id": "hand", "dryRun": True}), Ours("agent_fleet_stop", {"ids": ["hand"]})]
    tiny.ok("run", f"--harness={harness}", "--scope=project_controller", model.script(*steps, Say("done")))
    _, waited, diff, landed, stopped = (request.tool_output for request in model.requests[1:])
    assert "it is made" in waited and "+made" in diff and '"error"' not in landed + stopped


@pytest.mark.full
def test_a_role_s_tools_and_hooks_name_what_is_listed(user, model):
    hooks = {"before_tool": [hook("echo Not today; exit 2", "mcp__fleet__agent_fleet_task_create")]}
    give(user, "mine", tools="Read, mcp__fleet__agent_fleet_link_list", hooks=hooks)
    steps = [Ours("task_create", {"title": "A"}), general("task_create", arguments={"title": "B"}), REPORT]
    assert "a tool of its own" in user.ok("run", "--harness=claude", "--role=mine", model.script(*steps))["reply"]
    assert "mcp__fleet__agent_fleet_link_list" in model.requests[0].tools
    assert "Not today" in model.requests[1].tool_output and not user.ok("task", "list")["tasks"]
