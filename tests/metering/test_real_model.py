"""Each harness runs a command for a real model, through the gateway, and our counts equal the server's.

This checks the plumbing. It says nothing about a model's judgement: the chat template shows the model what to answer.
The settings are those of docs/guides/local-model.md.
"""

import pytest

from fleet.store.database import read_worker
from tests.support.local_model import MODEL, LocalModel
from tests.support.settings import KEY

pytestmark = pytest.mark.full

CODEX_CONFIG = """\
model_provider = "local"

[model_providers.local]
name = "llama.cpp"
base_url = "{url}/v1"
wire_api = "responses"
"""


@pytest.fixture
def server(tmp_path):
    started = LocalModel(tmp_path / "server.log")
    yield started
    started.close()


def point_harnesses_at(user, url):
    user.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
    user.write(".codex/config.toml", CODEX_CONFIG.format(url=url))
    pi_models = [{"id": MODEL, "contextWindow": 32768}]
    pi_provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": KEY, "models": pi_models}
    user.write(".pi/agent/models.json", {"providers": {"local": pi_provider}})
    opencode = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {MODEL: {}}}
    user.write(".config/opencode/opencode.json", {"provider": {"local": opencode}})


@pytest.mark.parametrize(
    ("harness", "name"), [("claude", MODEL), ("codex", MODEL), ("opencode", f"local/{MODEL}"), ("pi", f"local/{MODEL}")]
)
def test_a_real_model_runs_a_command_and_is_counted_as_its_server_counts(user, server, harness, name):
    point_harnesses_at(user, server.url)
    flags = ["--id=api", f"--harness={harness}", f"--model={name}", "--max-turns=4"]
    result = user.ok("run", *flags, "Run: echo hello > greeting")
    assert (user.repo / "greeting").read_text() == "hello\n"
    assert result["reply"].strip() == "Done."
    used, counted = result["usage"], server.counts()
    assert (used["inputTokens"], used["inputTokens"] - used["cachedTokens"], used["outputTokens"]) == counted
    assert used["cachedTokens"] > 0 == used["estimatedTokens"]
    assert (used["costUsd"], used["unpricedTokens"]) == (None, counted.prompt + counted.generated)
    # The counts are the gateway's, and not the harness's own report.
    assert read_worker(user.paths.database, "api").metering.has_calls
