"""Tools that run on a provider's servers don't lead around a closed network."""

import re

import pytest

from tests.support.apis import Say
from tests.support.roles import give
from tests.support.subscriptions import LIFETIME, Provider, log_in

# As each is named in a request to the model.
PROVIDER_TOOLS = {
    "claude": ["\nWebSearch", "\nWebFetch"],
    "codex": ["`web__run`", "`image_gen__imagegen`"],
    "opencode": ["\nwebfetch\n"],
    "gemini": ["\ngoogle_web_search\n", "\nweb_fetch\n"],
}
CONNECTOR_PATHS = re.compile("/ps/mcp|/mcp_servers")


@pytest.fixture
def model():
    provider = Provider()
    yield provider
    provider.close()


@pytest.mark.parametrize(
    "harness", ["claude", "codex", *(pytest.param(name, marks=pytest.mark.full) for name in ("opencode", "gemini"))]
)
def test_a_closed_network_has_no_web_tools_and_no_worker_has_connectors(user, model, harness):
    if harness != "gemini":
        log_in(user, harness, LIFETIME)
    user.write("project/.codex/config.toml", 'web_search = "live"\n[features]\napps = true\n')
    give(user, "mine", tools="fs_*, execute_bash, web_fetch, @builtin")
    names = PROVIDER_TOOLS[harness]

    def run(permission_profile):
        flags = [f"--harness={harness}", f"--permission-profile={permission_profile}", "--role=mine", "--id=w1"]
        result = user.ok("run", "--fresh", *flags, model.script(Say("done")))
        text = model.requests[-1].text
        assert "\nRemoteTrigger" not in text and "\nScheduleWakeup" not in text
        return [name for name in names if name in text], result["warnings"]

    assert run("review-offline") == ([], ["the role's web tools are off, because the network is closed"])
    assert "blocked" not in user.cli("logs", "w1").stdout
    assert run("review-readonly") == (names, [])
    assert list(filter(CONNECTOR_PATHS.search, model.paths)) == []
