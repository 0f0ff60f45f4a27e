"""The ACP driver asks an agent only for what the agent has declared, and counts the cost that the agent reports."""

import json

import pytest

from fleet.drivers.acp.protocol import Protocol
from tests.support.apis import Say

SERVERS = {
    "local": {"command": "/bin/server"},
    "web": {"url": "http://127.0.0.1:9/mcp"},
    "old": {"url": "http://127.0.0.1:9/sse", "type": "sse"},
}


class Agent:
    """Stands in for the shim, and lets a test play the agent's side of the handshake."""

    def __init__(self, capabilities, *, version=1, **plan):
        self.requests, self.events = [], []
        defaults = {"options": {}, "sessionId": None, "servers": {}, "model": None, "effort": None, "cwd": "/work"}
        self.driver = Protocol({**defaults, "instructionsChanged": False, "metered": False, **plan}, self)
        self.driver.start()
        self.answer({"protocolVersion": version, "agentCapabilities": capabilities})

    def write(self, message):
        self.requests.append(message)

    def emit(self, event):
        self.events.append(event)

    def answer(self, result):
        self.driver.receive({"id": self.requests[-1]["id"], "result": result})

    def report_cost(self, amount, currency="USD"):
        update = {"sessionUpdate": "usage_update", "used": 1, "size": 9}
        update["cost"] = {"amount": amount, "currency": currency}
        self.driver.receive({"method": "session/update", "params": {"sessionId": "s1", "update": update}})

    def reported(self, kind, key):
        return [event[key] for event in self.events if event["type"] == kind]


def test_another_version_of_the_protocol_fails_the_start():
    agent = Agent({}, version=2)
    assert "speaks version 2" in agent.reported("ended", "text")[0]
    assert [request["method"] for request in agent.requests] == ["initialize"]


@pytest.mark.parametrize(
    ("declared", "options", "given"),
    [
        (None, {}, {"local": None}),
        ({"http": True, "sse": False}, {}, {"local": None, "web": "http"}),
        ({"sse": True}, {}, {"local": None, "old": "sse"}),
        ({}, {"takesHttpServers": True}, {"local": None, "web": "http"}),
    ],
)
def test_a_server_is_given_only_if_its_transport_is_supported(declared, options, given):
    agent = Agent({"mcpCapabilities": declared}, servers=SERVERS, options=options)
    assert {each["name"]: each.get("type") for each in agent.requests[-1]["params"]["mcpServers"]} == given
    assert {text.split()[3] for text in agent.reported("warning", "text")} == SERVERS.keys() - given


@pytest.mark.parametrize(
    ("capabilities", "method"),
    [
        ({"sessionCapabilities": {"resume": {}}}, "session/resume"),
        ({"sessionCapabilities": {"resume": {}}, "loadSession": True}, "session/load"),
        ({"sessionCapabilities": {"resume": None}}, "session/new"),
    ],
)
def test_a_session_is_taken_up_in_the_way_that_the_agent_declares(capabilities, method):
    agent = Agent(capabilities, sessionId="s1")
    assert agent.requests[-1]["method"] == method
    agent.answer({"sessionId": "s2"} if method == "session/new" else {"configOptions": []})
    assert agent.reported("ready", "resumed") == agent.reported("ready", "resumable") == [method != "session/new"]


def test_a_resume_may_be_answered_with_nothing():
    agent = Agent({"sessionCapabilities": {"resume": {}}}, sessionId="s1", model="large")
    agent.answer({})
    assert agent.reported("ready", "resumed") == [True]
    assert "without offering a way to choose large" in agent.reported("warning", "text")[0]


def test_a_refused_resume_starts_a_new_session():
    agent = Agent({"sessionCapabilities": {"resume": {}}}, sessionId="s1")
    agent.driver.receive({"id": agent.requests[-1]["id"], "error": {"code": -32002, "message": "unknown"}})
    agent.answer({"sessionId": "s2"})
    assert (agent.reported("ready", "sessionId"), agent.reported("ready", "resumed")) == (["s2"], [False])


@pytest.mark.parametrize(
    ("while_loading", "totals", "counted"),
    [([], [2, 2.5, 2.5, 4], [0.5, 1.5]), ([3], [4], [1]), ([], [0.5, 1], [0.5, 0.5])],
)
def test_only_the_cost_that_is_new_is_counted(while_loading, totals, counted):
    agent = Agent({"loadSession": True}, sessionId="s1", costSoFar=2)
    for total in while_loading:
        agent.report_cost(total)
    agent.answer({"configOptions": []})
    for total in totals:
        agent.report_cost(total)
    assert agent.reported("used", "costUsd") == counted


def test_a_cost_in_another_currency_is_not_taken_for_dollars():
    agent = Agent({})
    agent.answer({"sessionId": "s1"})
    agent.report_cost(1, "EUR")
    agent.report_cost(2, "EUR")
    assert agent.reported("used", "costUsd") == []
    assert ["EUR" in text for text in agent.reported("warning", "text")] == [True]


@pytest.mark.full
def test_a_real_agents_cost_is_counted_once_across_a_resume(user, model):
    definition = {"title": "OpenCode over ACP", "driver": "acp", "command": "opencode", "passEnv": ["SCRIPTED_KEY"]}
    definition |= {"stateFolder": ".config/opencode", "capabilities": {"usage": "cost"}}
    definition["profiles"] = {"over-acp": {"args": ["acp"], "options": {"copy": ["opencode.json"]}}}
    user.write(".config/agent-fleet/harnesses/over-acp.yaml", definition)
    config = json.loads((user.home / ".config/opencode/opencode.json").read_text())
    # It sends `usage_update` only for a model whose context size it knows.
    config["provider"]["scripted"]["models"]["m1"]["limit"] = {"context": 10**6, "output": 10**4}
    user.write(".config/opencode/opencode.json", config)
    first = user.ok("run", "--id=w1", "--harness=over-acp", model.script(Say("one")))["worker"]["usage"]["costUsd"]
    user.ok("run", "--id=w1", model.script(Say("two")))
    assert first > 0 and user.status("w1")["usage"]["costUsd"] == pytest.approx(2 * first)
