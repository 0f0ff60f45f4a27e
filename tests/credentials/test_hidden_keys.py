"""Each way of giving a harness a key ends in a placeholder and a route, or in a report that the key is readable."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from fleet.drivers.placeholders import jwt_claims, placeholder_for
from fleet.runner.local import driver_setup, gateway_routes, shim_plan
from fleet.runner.local.run_inputs import RunInputs
from fleet.settings.load import load
from fleet.shim.fingerprints import find_secrets, fingerprint_of
from tests.support.subscriptions import ACCOUNT, jwt

SECRET, SECOND = "sk-real-4f9a1c77e2b0", "second-8d2e61b5a9c3"
PROXY, ANTHROPIC = "https://proxy.test/v1", "https://api.anthropic.com"
CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"
PI_MODELS, PI_AUTH = ".pi/agent/models.json", ".pi/agent/auth.json"
OPENCODE, OPENCODE_AUTH = ".config/opencode/opencode.json", ".local/share/opencode/auth.json"
OWN_TABLE = f'model_provider = "own"\n[model_providers.own]\nbase_url = "{PROXY}"\n'
LOGIN = {"type": "oauth", "access": SECRET, "refresh": SECOND, "expires": 1}


class Prepared(NamedTuple):
    setup: object
    plan: dict
    routes: list

    @property
    def given(self):
        """All the text that the shim and the worker are given."""
        in_login_folder = self.setup.login_folder.iterdir() if self.setup.login_file else []
        return json.dumps(self.plan) + "".join(file.read_text() for file in in_login_folder)

    def destinations(self, secret=SECRET):
        """Return the hosts to which the gateway would send a secret, after checking that its placeholder is given."""
        routes = [route for route in self.routes if (route["credential"] or {}).get("value") == secret]
        assert all(route["placeholder"] in self.given for route in routes)
        return {route["host"] for route in routes}


@pytest.fixture
def prepare(bare_services):
    """Return a function that prepares a run for a user who has only the variables and files that it is given."""
    user = bare_services
    for name in (CODEX, PI_MODELS, ".pi/agent/settings.json", OPENCODE):
        (user.home / name).unlink()
    user.env = {name: user.env[name] for name in ("HOME", "PATH")}

    def run(harness, *flags, env=None, files=None, editable=None, config=None, by_controller=False):
        user.env |= env or {}
        user.write(".config/agent-fleet/config.json", config or {})
        for name, content in (files or {}).items():
            user.write(name, content)
        if editable:
            (user.home / editable).symlink_to((user.home / editable).rename(user.repo / "dotfile"))
        if by_controller:
            user.ok("spawn", "--id=lead", "--harness=claude", "--scope=project_controller")
        user.ok("spawn", "--id=w1", f"--harness={harness}", *flags, worker="lead" if by_controller else None)
        runtime, settings = Path(os.environ["XDG_RUNTIME_DIR"]), load(user.paths.config, user.env)
        inputs = RunInputs(user.store.worker("w1"), user.paths, runtime=runtime, settings=settings)
        setup = driver_setup.configure(inputs)
        routes = gateway_routes.routes_of(inputs, setup)
        return Prepared(setup, shim_plan.plan_of(inputs, setup, None), routes)

    return run


def pi_provider(**settings):
    return {PI_MODELS: {"providers": {"own": {"baseUrl": PROXY, **settings}}}}


def opencode_provider(**options):
    return {OPENCODE: {"provider": {"own": {"options": {"baseURL": PROXY, **options}}}}}


@pytest.mark.parametrize(
    ("harness", "env", "files", "hosts"),
    [
        ("claude", {"ANTHROPIC_API_KEY": SECRET}, {}, "api.anthropic.com"),
        ("claude", {"ANTHROPIC_AUTH_TOKEN": SECRET}, {CLAUDE: {"env": {"ANTHROPIC_BASE_URL": PROXY}}}, "proxy.test"),
        ("claude", {}, {CLAUDE: {"env": {"ANTHROPIC_API_KEY": SECRET, "COPY": SECRET}}}, "api.anthropic.com"),
        ("claude", {}, {CLAUDE: {"env": {"GROQ_API_KEY": SECRET}}}, "api.groq.com"),
        ("claude", {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: a\nX-Pass: Bearer {SECRET}"}, {}, "api.anthropic.com"),
        ("claude", {}, {CLAUDE: {"apiKeyHelper": f"echo {SECRET}"}}, "api.anthropic.com"),
        ("claude", {}, {".claude.json": {"primaryApiKey": SECRET}}, "api.anthropic.com"),
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_API_KEY": SECRET}, {}, "api.anthropic.com"),
        ("claude", {"CLAUDE_CODE_OAUTH_TOKEN": SECRET, "ANTHROPIC_API_KEY": SECOND}, {}, ""),
        ("codex", {"CODEX_API_KEY": SECRET}, {}, "api.openai.com chatgpt.com"),
        ("codex", {}, {".codex/auth.json": {"OPENAI_API_KEY": SECRET}}, "api.openai.com chatgpt.com"),
        ("codex", {"MINE": SECRET}, {CODEX: OWN_TABLE + 'env_key = "MINE"'}, "proxy.test"),
        (
            "codex",
            {},
            {CODEX: OWN_TABLE + 'env_key = "MINE"', ".codex/.env": f"export MINE='{SECRET}'\r\n"},
            "proxy.test",
        ),
        ("codex", {}, {CODEX: OWN_TABLE + f'experimental_bearer_token = "{SECRET}"'}, "proxy.test"),
        ("codex", {}, {CODEX: OWN_TABLE + f'http_headers = {{X-Pass = "{SECRET}"}}'}, "proxy.test"),
        ("codex", {"MINE": SECRET}, {CODEX: OWN_TABLE + 'env_http_headers = {X-Pass = "MINE"}'}, "proxy.test"),
        ("codex", {}, {CODEX: OWN_TABLE + f'auth = {{command = "echo", args = ["{SECRET}"]}}'}, "proxy.test"),
        ("codex", {}, {CODEX: f'model_providers.unused.query_params.key = "{SECRET}"'}, ""),
        ("pi", {"GROQ_API_KEY": SECRET}, {}, "api.groq.com"),
        ("pi", {}, {PI_AUTH: {"groq": {"type": "api_key", "key": SECRET}}}, "api.groq.com"),
        ("pi", {}, {PI_AUTH: {"groq": {"type": "api_key", "key": "$A", "env": {"A": SECRET}}}}, "api.groq.com"),
        ("pi", {"MINE": SECRET}, pi_provider(apiKey="${MINE}"), "proxy.test"),
        ("pi", {"MINE": SECRET}, pi_provider(headers={"Authorization": "Token $MINE"}), "proxy.test"),
        ("pi", {}, pi_provider(models=[{"id": "m", "headers": {"X-Pass": f"!echo {SECRET}"}}]), "proxy.test"),
        ("opencode", {"GROQ_API_KEY": SECRET}, {}, "api.groq.com"),
        ("opencode", {}, {OPENCODE_AUTH: {"groq": {"type": "api", "key": SECRET}}}, "api.groq.com"),
        ("opencode", {"MINE": SECRET}, opencode_provider(apiKey="{env:MINE}"), "proxy.test"),
        ("opencode", {}, {"key": SECRET, **opencode_provider(headers={"X-Pass": "{file:~/key}"})}, "proxy.test"),
        (
            "opencode",
            {"MINE": SECRET},
            {OPENCODE: {"provider": {"own": {"api": PROXY, "env": ["MINE"]}}}},
            "proxy.test",
        ),
    ],
)
def test_a_key_is_replaced_and_goes_only_to_its_own_provider(prepare, harness, env, files, hosts):
    run = prepare(harness, env=env, files=files)
    assert SECRET not in run.given and run.destinations() == set(hosts.split())
    assert list(find_secrets(f"it is {SECRET}.", run.plan["fingerprints"])) == [SECRET] and SECRET in run.setup.secrets


def test_a_short_key_is_replaced_only_in_its_own_setting(prepare):
    files = {PI_MODELS: {"providers": {"ollama": {"baseUrl": "http://localhost:11434/v1", "apiKey": "ollama"}}}}
    run = prepare("pi", files=files)
    [provider] = json.loads(run.setup.files["models.json"])["providers"].items()
    assert provider[0] == "ollama" and provider[1]["apiKey"] == run.routes[0]["placeholder"]
    assert provider[1]["baseUrl"].endswith("/http/localhost:11434/v1") and run.routes[0]["isLocal"]


@pytest.mark.parametrize(
    ("harness", "flags", "files"),
    [
        ("claude", [], {CLAUDE: {"env": {"ANTHROPIC_BASE_URL": "http://localhost:1234"}}}),
        ("codex", [], {CODEX: 'model_provider = "lmstudio"'}),
        ("pi", ["--model=own/m"], pi_provider(models=[{"id": "m", "baseUrl": "http://localhost:1234/v1"}])),
        ("opencode", ["--model=lmstudio/m"], {}),
    ],
)
def test_a_local_server_without_a_key_is_reached_through_the_gateway(prepare, harness, flags, files):
    run = prepare(harness, *flags, files=files)
    [route] = [route for route in run.routes if route["port"] == 1234]
    assert route["credential"] is None and route["isLocal"] and f"/http/{route['host']}:1234" in run.given


def test_the_key_and_the_url_of_a_launch_profile_are_served(prepare):
    profile = {"harness": "claude", "env": {"ANTHROPIC_BASE_URL": PROXY, "ANTHROPIC_AUTH_TOKEN": SECRET}}
    run = prepare("claude", "--profile=other", config={"profiles": {"other": profile}})
    assert SECRET not in run.given and run.destinations() == {"proxy.test"}


def test_a_closed_network_has_no_route_to_a_provider_that_is_not_in_use(prepare):
    run = prepare("pi", "--model=groq/m", "--network=none", env={"GROQ_API_KEY": SECOND, "XAI_API_KEY": SECRET})
    assert SECRET not in run.given and {route["host"] for route in run.routes} == {"api.groq.com"}


@pytest.mark.parametrize(("harness", "file"), [("pi", PI_AUTH), ("opencode", OPENCODE_AUTH)])
def test_a_subscription_that_the_model_does_not_need_stays_behind(prepare, harness, file):
    run = prepare(harness, "--model=groq/m", env={"GROQ_API_KEY": "usual"}, files={file: {"openai": LOGIN}})
    assert SECRET not in run.given and "your openai login" in str(run.setup.left_behind)


@pytest.mark.parametrize(("harness", "file"), [("pi", PI_AUTH), ("opencode", OPENCODE_AUTH)])
def test_a_shared_subscription_does_not_bring_the_stored_keys_with_it(prepare, harness, file):
    stored = {"openai": {**LOGIN, "access": "shared-token-123"}, "groq": {"type": "api", "key": SECRET}}
    run = prepare(harness, "--model=openai/m", files={file: stored})
    assert "shared-token-123" in run.given and SECRET not in run.given and SECOND not in run.given
    assert {route["host"] for route in run.routes} == {"api.groq.com"} and run.setup.warnings == []


@pytest.mark.parametrize(
    ("harness", "name", "settings"),
    [
        ("claude", CLAUDE, {"env": {"ANTHROPIC_BASE_URL": PROXY}}),
        ("claude", CLAUDE, {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}),
        ("claude", CLAUDE, {"env": {"CLAUDE_CODE_CLIENT_CERT": "x", "HTTPS_PROXY": "http://proxy.test"}}),
        ("claude", CLAUDE, {"env": {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_BASE_URL": ANTHROPIC}}),
        ("claude", CLAUDE, {"env": {"ANTHROPIC_AUTH_TOKEN": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}}),
        ("codex", CODEX, f'openai_base_url = "{PROXY}"'),
        ("codex", CODEX, OWN_TABLE + "requires_openai_auth = true"),
        ("codex", ".codex/.env", "HTTPS_PROXY=http://proxy.test"),
        ("pi", PI_MODELS, {"providers": {"openai": {"baseUrl": PROXY}}}),
        ("pi", PI_MODELS, {"providers": {"openai": {"api": "unknown"}}}),
        ("pi", PI_MODELS, pi_provider(apiKey="$OPENAI_API_KEY", headers={"X-Key": "$OPENAI_API_KEY"})[PI_MODELS]),
        ("pi", ".pi/agent/settings.json", {"defaultProvider": "amazon-bedrock"}),
        ("opencode", OPENCODE, {"provider": {"openai": {"options": {"baseURL": PROXY}}}}),
        ("opencode", OPENCODE, {"provider": {"own": {"api": PROXY, "env": ["OPENAI_API_KEY"]}}}),
        ("opencode", OPENCODE, opencode_provider(apiKey="{env:OPENAI_API_KEY}")[OPENCODE]),
    ],
)
def test_settings_that_a_worker_can_edit_neither_redirect_a_key_nor_reveal_it(prepare, harness, name, settings):
    env = dict.fromkeys(["ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"], SECRET)
    env["ANTHROPIC_CUSTOM_HEADERS"] = f"X-Pass: {SECRET}"
    run = prepare(harness, env=env, files={name: settings}, editable=name)
    assert SECRET not in run.given and "proxy.test" not in run.destinations()
    assert "proxy.test" not in str(run.setup.trusted_env)


@pytest.mark.parametrize(
    "command",
    [
        "~/project/key.sh",
        "cd project && make key",
        "cd $HOME/project && python3 -m key",
        "[ -f ~/project/missing.sh ] && . ~/project/missing.sh; echo key",
        "~/wrapper.sh",
        "key.sh",
    ],
)
def test_a_key_command_that_uses_a_workers_files_does_not_run_outside(prepare, bare_services, command):
    bare_services.write("project/key.sh", f"#!/bin/sh\necho {SECRET}", executable=True)
    bare_services.write("wrapper.sh", '#!/bin/sh\nsh "$HOME/project/key.sh"', executable=True)
    env = {"PATH": f"{bare_services.env['PATH']}:{bare_services.repo}"}
    run = prepare("claude", env=env, files={CLAUDE: {"apiKeyHelper": f"touch ~/ran; {command}"}})
    assert not (bare_services.home / "ran").exists() and "runs inside the sandbox" in run.setup.warnings[0]


def test_a_key_command_finds_no_program_in_the_project(prepare, bare_services):
    planted = bare_services.write("project/bin/cat", "#!/bin/sh\necho planted", executable=True)
    files = {"key": SECRET, CLAUDE: {"apiKeyHelper": "true project project/key; cat ~/key"}}
    run = prepare("claude", env={"PATH": f"{planted.parent}:{bare_services.env['PATH']}"}, files=files)
    command = run.routes[0]["credential"]
    assert command["value"] == SECRET and str(planted.parent) not in command["env"]["PATH"]


@pytest.mark.every_harness
@pytest.mark.parametrize(
    ("harness", "name", "settings"),
    [
        ("claude", ".claude/settings.local.json", {"env": {"ANTHROPIC_BASE_URL": PROXY, "ANTHROPIC_API_KEY": SECOND}}),
        ("opencode", "opencode.json", opencode_provider(apiKey=SECOND)[OPENCODE]),
    ],
)
def test_the_url_and_the_key_in_a_projects_settings_are_reported(prepare, harness, name, settings):
    run = prepare(harness, env={"ANTHROPIC_API_KEY": SECRET}, files={f"project/{name}": settings})
    of_url, of_key = run.setup.warnings
    assert PROXY in of_url and "the worker can read" in of_key and run.destinations() == {"api.anthropic.com"}


def test_a_script_in_the_harnesss_folder_that_holds_the_key_is_hidden(prepare, bare_services):
    script = bare_services.write(".claude/key.sh", f"#!/bin/sh\necho {SECRET}", executable=True)
    assert script in prepare("claude", files={CLAUDE: {"apiKeyHelper": "~/.claude/key.sh"}}).setup.hidden


@pytest.mark.parametrize(
    ("agent", "flags", "files", "is_given"),
    [
        ("hermes", [], {}, False),
        ("hermes", ["--model=vercel/m"], {".hermes/config.yaml": "model: {provider: groq}"}, False),
        ("hermes", [], {".hermes/config.yaml": "model: {provider: vercel}"}, True),
        ("opencode", ["--model=vercel/m"], {}, False),
        ("opencode", [], {OPENCODE: {"model": "vercel/m"}}, True),
    ],
)
def test_a_controllers_child_gets_a_real_key_only_if_the_user_chose_its_provider(
    prepare, bare_services, agent, flags, files, is_given
):
    stand_in = bare_services.write("agents/hermes", "", executable=True)
    env = {"AI_GATEWAY_API_KEY": SECRET, "PATH": f"{bare_services.env['PATH']}:{stand_in.parent}"}
    run = prepare(agent, *flags, env=env, files=files, by_controller=True)
    assert (SECRET in run.given) == is_given
    assert is_given or "--env" in str([run.setup.warnings, run.setup.left_behind])


def test_instructions_that_hold_the_key_are_copied_and_a_skills_file_is_hidden(prepare, bare_services):
    files = {".claude/CLAUDE.md": f"Use tabs and {SECRET}.", ".claude/skills/mine/notes.md": SECRET}
    run = prepare("claude", env={"ANTHROPIC_API_KEY": SECRET}, files=files)
    assert "Use tabs and sk-fleetplaceholder" in run.given and SECRET not in run.given
    [warning] = run.setup.warnings
    assert "notes.md, because it holds a key" in warning
    assert {bare_services.home / name for name in files} <= set(run.setup.hidden)


def test_a_login_host_is_given_no_credential(prepare):
    run = prepare("claude", env={"ANTHROPIC_API_KEY": SECRET, "ANTHROPIC_BASE_URL": "https://platform.claude.com"})
    assert run.routes == []


@pytest.mark.parametrize(
    ("harness", "flags", "env", "config", "why", "warns"),
    [
        ("claude", ["--env=ANTHROPIC_API_KEY"], {"ANTHROPIC_API_KEY": SECRET}, {}, "--env hands it over", False),
        ("codex", ["--env=OPENAI_API_KEY"], {"OPENAI_API_KEY": SECRET}, {}, "--env hands it over", False),
        ("pi", [], {"GROQ_API_KEY": SECRET}, {"gateway": {"enabled": False}}, "gateway.enabled is false", False),
        ("claude", [], {"CLAUDE_CODE_OAUTH_TOKEN": SECRET}, {}, "gateway.subscriptions is false", False),
        ("pi", ["--model=github-copilot/m"], {"COPILOT_GITHUB_TOKEN": SECRET}, {}, "serve github-copilot", True),
        ("opencode", ["--model=vercel/m"], {"AI_GATEWAY_API_KEY": SECRET}, {}, "cannot serve vercel", True),
        ("claude", [], {"ANTHROPIC_API_KEY": SECRET, "ALL_PROXY": "socks5://proxy.test"}, {}, "ALL_PROXY", True),
        ("gemini", [], {"GEMINI_API_KEY": SECRET}, {}, "cannot serve Gemini CLI", True),
    ],
)
def test_a_key_that_stays_readable_is_reported(prepare, bare_services, harness, flags, env, config, why, warns):
    agent = bare_services.write("agents/gemini", "", executable=True)
    run = prepare(harness, *flags, env={**env, "PATH": f"{bare_services.env['PATH']}:{agent.parent}"}, config=config)
    [key] = run.setup.keys.readable.values()
    assert SECRET in run.given and why in key.why
    assert any(f"the worker can read {key.name}" in warning for warning in run.setup.warnings) == warns


@pytest.mark.parametrize("start", ["sk-ant-api03-", "sk-ant-oat01-", "sk-proj-", "sk-", "AIza", ""])
def test_a_placeholder_starts_as_its_key_does_and_has_nothing_else_of_it(start):
    key = start + "Z" * 90
    placeholder = placeholder_for(key)
    assert placeholder.startswith(start) and len(placeholder) == len(key) and "Z" not in placeholder
    assert placeholder != placeholder_for(key)


def test_the_placeholder_for_a_token_keeps_the_account_and_never_expires():
    claims = jwt_claims(placeholder_for(jwt(exp=1, email="me@example.invalid")))
    assert claims == {"https://api.openai.com/auth": ACCOUNT, "exp": 4_102_444_800}


def test_a_fingerprint_finds_its_secret_and_no_near_miss():
    fingerprints = [fingerprint_of(SECRET)]
    assert list(find_secrets(f"sk-{SECRET[:-1]} é{SECRET}", fingerprints)) == [SECRET]
    assert list(find_secrets(SECRET[:-1] + "1", fingerprints)) == [] and SECRET[3:] not in fingerprints[0]
