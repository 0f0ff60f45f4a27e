"""Each driver's setup says where a worker calls its model, and where its credential comes from, without the secret."""

import os
from pathlib import Path

import pytest

from fleet.drivers.claude import login as claude_login
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, CredentialSource, ModelEndpoint
from tests.support.driver_setup import Home

SECRET = "s3cret-value-1234"
OWN_URL = "http://127.0.0.1:9/v1"
OAUTH = {"type": "oauth", "access": SECRET, "refresh": "r", "expires": 1}
CHATGPT = {"tokens": {"access_token": SECRET}}


@pytest.fixture
def endpoints(tmp_path, monkeypatch):
    """Return a function that runs a driver's setup in a made-up home, and gives its endpoints with relative paths."""
    monkeypatch.setattr("os.getuid", lambda: 1000)
    monkeypatch.setattr(claude_login, "why_it_is_unsafe", lambda *_: None)

    def configure(harness, **inputs):
        setup = Home(tmp_path).configure(harness, **inputs)
        assert SECRET not in repr(setup.endpoints)
        if setup.endpoints is None:
            return None
        return [each._replace(credential=relative(each.credential)) for each in setup.endpoints]

    def relative(credential):
        return credential._replace(file=credential.file and Path(os.path.relpath(credential.file, tmp_path / "own")))

    return configure


def variable(name):
    return CredentialSource("variable", name)


def stored(kind, name, file):
    return CredentialSource(kind, name, Path(file))


@pytest.mark.parametrize(
    ("env", "files", "credential"),
    [
        ({}, {}, UNKNOWN_CREDENTIAL),
        ({"ANTHROPIC_API_KEY": SECRET}, {}, variable("ANTHROPIC_API_KEY")),
        ({"CLAUDE_CODE_OAUTH_TOKEN": SECRET}, {}, variable("CLAUDE_CODE_OAUTH_TOKEN")),
        (
            {"ANTHROPIC_API_KEY": "overridden"},
            {"settings.json": {"env": {"ANTHROPIC_API_KEY": SECRET}}},
            stored("file", "env.ANTHROPIC_API_KEY", "settings.json"),
        ),
        ({}, {"settings.json": {"apiKeyHelper": f"echo {SECRET}"}}, stored("command", "apiKeyHelper", "settings.json")),
        ({}, {"../.claude.json": {"primaryApiKey": SECRET}}, stored("file", "primaryApiKey", "../.claude.json")),
        (
            {},
            {".credentials.json": {"claudeAiOauth": {"accessToken": SECRET}}},
            stored("subscription", "", ".credentials.json"),
        ),
    ],
)
def test_claude_names_the_credential_that_it_would_use(endpoints, env, files, credential):
    expected = ModelEndpoint("anthropic", "https://api.anthropic.com", credential)
    assert endpoints("claude", env=env, files=files) == [expected]


def test_claude_names_its_cloud(endpoints):
    expected = ModelEndpoint("amazon-bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com", UNKNOWN_CREDENTIAL)
    assert endpoints("claude", env={"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}) == [expected]


OWN_PROVIDER = f'model_provider = "own"\n[model_providers.own]\nbase_url = "{OWN_URL}"\n'


@pytest.mark.parametrize(
    ("env", "files", "expected"),
    [
        ({"OPENAI_API_KEY": SECRET}, {}, ("openai", "https://api.openai.com", variable("OPENAI_API_KEY"))),
        ({}, {"auth.json": CHATGPT}, ("openai", "https://chatgpt.com", stored("subscription", "", "auth.json"))),
        (
            {"CODEX_API_KEY": SECRET},
            {"auth.json": CHATGPT},
            ("openai", "https://api.openai.com", variable("CODEX_API_KEY")),
        ),
        ({"MINE": SECRET}, {"config.toml": OWN_PROVIDER + 'env_key = "MINE"'}, ("own", OWN_URL, variable("MINE"))),
        (
            {},
            {"config.toml": OWN_PROVIDER + f'auth = {{command = "/bin/echo", args = ["{SECRET}"]}}'},
            ("own", OWN_URL, stored("command", "model_providers.own.auth", "config.toml")),
        ),
        ({}, {"config.toml": 'model_provider = "ollama"'}, ("ollama", "http://localhost:11434", UNKNOWN_CREDENTIAL)),
    ],
)
def test_codex_names_its_provider_and_credential(endpoints, env, files, expected):
    assert endpoints("codex", env=env, files=files) == [expected]


def test_pi_names_each_provider_that_it_might_use(endpoints):
    providers = {"own": {"baseUrl": OWN_URL, "apiKey": "$MINE"}, "xai": {"apiKey": f"!echo {SECRET}"}}
    files = {
        "auth.json": {"groq": {"type": "api_key", "key": SECRET}, "openai-codex": OAUTH},
        "models.json": {"providers": providers},
    }
    assert endpoints("pi", env={"MINE": SECRET, "MISTRAL_API_KEY": SECRET}, files=files) == [
        ("groq", "https://api.groq.com", stored("file", "groq.key", "auth.json")),
        ("own", OWN_URL, variable("MINE")),
        ("xai", "https://api.x.ai", stored("command", "providers.xai.apiKey", "models.json")),
        ("openai-codex", "https://chatgpt.com", stored("subscription", "openai-codex", "auth.json")),
        ("mistral", "https://api.mistral.ai", variable("MISTRAL_API_KEY")),
    ]


def test_pi_names_only_the_provider_of_the_chosen_model(endpoints):
    env = {"ANTHROPIC_BASE_URL": OWN_URL, "ANTHROPIC_OAUTH_TOKEN": SECRET, "GROQ_API_KEY": SECRET}
    assert endpoints("pi", env=env, model="anthropic/any") == [
        ("anthropic", OWN_URL, variable("ANTHROPIC_OAUTH_TOKEN"))
    ]


def test_opencode_names_its_stored_keys_its_configured_keys_and_its_subscriptions(endpoints):
    auth = "../.local/share/opencode/auth.json"
    files = {
        auth: {"groq": {"type": "api", "key": SECRET}, "openai": OAUTH},
        "opencode.json": {"provider": {"own": {"options": {"baseURL": OWN_URL, "apiKey": SECRET}}}},
    }
    assert endpoints("opencode", files=files) == [
        ("groq", "https://api.groq.com", stored("file", "groq", auth)),
        ("openai", "https://chatgpt.com", stored("subscription", "openai", auth)),
        ("own", OWN_URL, stored("file", "provider.own.options.apiKey", "opencode.json")),
    ]


def test_an_acp_agent_has_the_endpoint_of_its_provider(endpoints):
    expected = ("google", "https://generativelanguage.googleapis.com", variable("GEMINI_API_KEY"))
    assert endpoints("acp", env={"GEMINI_API_KEY": SECRET}, profile={"provider": "google"}) == [expected]


def test_an_acp_agent_has_the_endpoints_that_its_pattern_finds(endpoints):
    options = {"copy": ["config.yaml"], "endpointPattern": r"url: (\S+)"}
    found = endpoints("acp", files={"config.yaml": f"url: {OWN_URL}"}, profile=options)
    assert found == [("", OWN_URL, UNKNOWN_CREDENTIAL)]


def test_a_sandbox_without_a_harness_calls_no_model(endpoints):
    assert endpoints("none") is None
