"""A worker can use any provider in its harness's catalogue, and gets the secrets of the one that it uses."""

import fnmatch
import re
from urllib.parse import urlsplit

import pytest

from fleet.drivers.endpoints import known_providers, provider_urls
from fleet.roles.model import Role
from tests.support import catalogues
from tests.support.apis import Say, Shell
from tests.support.driver_setup import Home

AWS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "session"}
KEYS = {**AWS, "HF_TOKEN": "hf", "GITHUB_TOKEN": "github", "ANTHROPIC_API_KEY": "usual"}


@pytest.fixture
def configure(tmp_path):
    """Return a function that runs a driver's setup in a made-up home."""
    return Home(tmp_path).configure


def hosts(setup):
    return {urlsplit(endpoint.url).hostname for endpoint in setup.endpoints}


@pytest.mark.parametrize(("read", "at_least"), [(catalogues.pi_providers, 40), (catalogues.opencode_providers, 200)])
def test_each_provider_of_an_installed_catalogue_has_its_hosts_and_variables(read, at_least):
    catalogue = read()
    assert sum(bool(provider.variables) for provider in catalogue.values()) > at_least * 0.8
    env = {"GOOGLE_CLOUD_LOCATION": "x", "GOOGLE_VERTEX_ENDPOINT": "x-aiplatform.googleapis.com"}
    env["NEON_AI_GATEWAY_BASE_URL"] = "https://x"
    missing = []
    for name, provider in catalogue.items():
        entry = known_providers().get(name, {})
        patterns = [*entry.get("variables", []), *entry.get("variablesInUse", [])]
        missing += [(name, each) for each in provider.variables if not any(fnmatch.fnmatch(each, p) for p in patterns)]
        values = dict.fromkeys(re.findall(r"\{(\w+)\}", " ".join(provider.urls)), "x") | env
        ours = [urlsplit(url).netloc for url in provider_urls(name, values, own_url=None, is_subscription=False)]
        theirs = [urlsplit(url.replace("${", "{").format(**values)).netloc for url in provider.urls]
        missing += [(name, host) for host in theirs if not any(fnmatch.fnmatch(host, each) for each in ours)]
    assert missing == []


@pytest.mark.parametrize("driver", ["pi", "opencode"])
@pytest.mark.parametrize(
    ("model", "env", "passed"),
    [
        ("amazon-bedrock/any", KEYS, set(AWS)),
        ("amazon-bedrock/any", {**KEYS, "AWS_BEARER_TOKEN_BEDROCK": "narrow"}, set()),
        ("huggingface/openai/any", KEYS, {"HF_TOKEN"}),
        ("anthropic/any", KEYS, set()),
        (None, {**KEYS, "AWS_REGION": "eu-west-1"}, set()),
        (None, {"HF_TOKEN": "hf", "GITHUB_TOKEN": "github"}, {"HF_TOKEN"}),
    ],
)
def test_only_the_keys_that_the_model_needs_are_added(configure, driver, model, env, passed):
    assert configure(driver, env=env, model=model).env.keys() & KEYS == passed


@pytest.mark.parametrize(
    ("driver", "files"),
    [
        ("pi", {"settings.json": {"defaultProvider": "huggingface"}}),
        ("opencode", {"opencode.json": {"model": "huggingface/any"}}),
        ("opencode", {"opencode.json": {"model": "anthropic/any", "agent": {"explore": {"model": "huggingface/any"}}}}),
        ("opencode", {"../.local/state/opencode/model.json": {"recent": [{"providerID": "huggingface"}]}}),
    ],
)
def test_the_users_settings_can_choose_the_provider(configure, driver, files):
    setup = configure(driver, env=KEYS, files=files)
    assert setup.env.keys() & KEYS == {"HF_TOKEN"} and "router.huggingface.co" in hosts(setup)


@pytest.mark.parametrize(
    ("model", "fields", "flag"),
    [
        ("github-copilot/any", {}, "--env GITHUB_TOKEN"),
        ("amazon-bedrock/any", {"has_parent": True}, "--env AWS_SECRET_ACCESS_KEY"),
        ("huggingface/any", {"role": Role(model="huggingface/any", untrusted=True)}, "--env HF_TOKEN"),
    ],
)
def test_a_key_that_a_worker_could_have_asked_for_needs_a_flag(configure, model, fields, flag):
    setup = configure("opencode", env=KEYS, model=model, **fields)
    assert not setup.env.keys() & KEYS and flag in setup.warnings[0]


def test_a_region_decides_the_host(configure):
    vertex = configure("pi", env={"GOOGLE_CLOUD_LOCATION": "europe-west4"}, model="google-vertex/any")
    assert "europe-west4-aiplatform.googleapis.com" in hosts(vertex)
    files = {"opencode.json": {"provider": {"amazon-bedrock": {"options": {"region": "ap-south-1"}}}}}
    bedrock = configure("opencode", env=AWS, model="amazon-bedrock/any", files=files)
    assert "bedrock-runtime.ap-south-1.amazonaws.com" in hosts(bedrock)


@pytest.mark.parametrize("harness", ["pi", "opencode"])
def test_a_providers_token_reaches_its_model_and_other_keys_stay_outside(user, model, harness):
    url = f"{model.url}/v1"
    user.write(".pi/agent/models.json", {"providers": {"huggingface": {"baseUrl": url}}})
    user.write(".config/opencode/opencode.json", {"provider": {"huggingface": {"options": {"baseURL": url}}}})
    user.env |= {**AWS, "HF_TOKEN": "hf-token-1234"}
    task = model.script(Shell("echo ${AWS_SECRET_ACCESS_KEY:-absent}"), Say(lambda request: request.tool_output))
    flags = [f"--harness={harness}", "--model=huggingface/openai/gpt-oss-120b", "--network=none"]
    assert user.ok("run", *flags, task)["reply"].strip() == "absent"
    assert model.requests[0].key == "hf-token-1234"


@pytest.mark.full
@pytest.mark.parametrize("harness", ["pi", "opencode"])
def test_a_request_to_bedrock_is_signed_with_the_access_keys(user, model, harness, monkeypatch):
    signatures = []

    def refuse(handler, _):
        signatures.append(handler.headers["authorization"])
        handler.respond(403, '{"message": "no"}')

    monkeypatch.setattr(model.RequestHandlerClass, "answer", refuse)
    user.write(".pi/agent/models.json", {"providers": {"amazon-bedrock": {"baseUrl": model.url}}})
    user.write(".config/opencode/opencode.json", {"provider": {"amazon-bedrock": {"options": {"endpoint": model.url}}}})
    user.env |= {**AWS, "AWS_REGION": "eu-west-1", "AWS_BEDROCK_FORCE_HTTP1": "1"}
    user.fails("run", f"--harness={harness}", "--model=amazon-bedrock/amazon.nova-pro-v1:0", "--network=none", "Hi.")
    assert re.match(r"AWS4-HMAC-SHA256 Credential=id/\d+/eu-west-1/bedrock/", signatures[0])


def test_hermes_gets_the_variables_that_its_model_settings_name(configure):
    settings = {"model": {"provider": "huggingface", "api_key": "${MINE}"}, "telegram": {"token": "${OTHER}"}}
    setup = configure("hermes", env={**KEYS, "MINE": "1", "OTHER": "2"}, files={"config.yaml": settings})
    assert setup.env.keys() == {"HF_TOKEN", "MINE"} and hosts(setup) == {"router.huggingface.co"}
