"""A real harness reaches its model through the gateway, while nothing in its sandbox holds the key."""

import json
import re

import pytest

from fleet.model.promises import KEYS_PROMISE
from tests.support.apis import Say, Shell
from tests.support.dotfiles import outputs
from tests.support.marks import only_in_full
from tests.support.settings import KEY, harness_settings
from tests.support.steps import REPORT, talk_at_a_terminal
from tests.support.subscriptions import Provider
from tests.support.user import main_process

OTHER_KEY = "other-key-91b3e7"
# The patterns do not match themselves, so the script is not found in the harness's own record of it.
SEARCH = f"""#!/bin/sh
search() {{ /bin/grep -aslE '{KEY[:-1]}[{KEY[-1]}]|{OTHER_KEY[:-1]}[{OTHER_KEY[-1]}]' "$@"; }}
env | search
search /proc/[0-9]*/environ /proc/[0-9]*/cmdline
search -R -D skip --exclude-dir='agent-fleet-code*' "$HOME" "$1" /run/user /tmp
echo searched
"""


@pytest.fixture(params=["claude", "codex", "pi", "opencode"])
def harness(request):
    return request.param


@pytest.fixture
def model():
    provider = Provider()
    yield provider
    provider.close()


def keys_promise(user, worker="w1"):
    [finding] = [each for each in user.status(worker)["promises"] if each["promise"] == KEYS_PROMISE]
    return finding


def search_sandbox(user, worker="w1"):
    """Have a worker search its variables, /proc and its files for the keys, and return where it found one."""
    user.write("project/search", SEARCH, executable=True)
    reply = user.ok("ask", worker, user.model.script(Shell(f"./search {user.home}"), REPORT))["reply"]
    assert "searched" in reply
    return [line for line in reply.splitlines() if line.startswith(("/", "(standard"))]


def memory_of(process):
    """Return all that a process can write to, or None if its memory cannot be read."""
    with open(f"/proc/{process.pid}/maps") as maps, open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        regions = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if " rw" in line]
        return b"".join(memory.seek(start) and memory.read(end - start) for start, end in regions)


def use_vendors_url(user, harness):
    """Let the harness call its vendor's own HTTPS URL, behind the user's proxy and CA, with a key in its own file."""
    user.env = {name: value for name, value in user.env.items() if value not in (KEY, user.model.url)}
    authority = str(user.write("authority.pem", user.model.authority.cert_pem.bytes().decode()))
    connection = {"HTTPS_PROXY": user.model.url, "NODE_EXTRA_CA_CERTS": authority}
    for name in harness_settings(""):
        (user.home / name).unlink()
    if harness == "claude":
        user.write(
            ".claude/settings.json", {"env": {"ANTHROPIC_API_KEY": KEY, "GROQ_API_KEY": OTHER_KEY, **connection}}
        )
    elif harness == "codex":
        user.write(".codex/auth.json", {"OPENAI_API_KEY": KEY})
        user.write(".codex/.env", f"HTTPS_PROXY={user.model.url}\nSSL_CERT_FILE={authority}\nGROQ_API_KEY={OTHER_KEY}")
    elif harness == "pi":
        user.env |= connection
        user.write(".pi/agent/settings.json", {"defaultProvider": "openai", "defaultModel": "gpt-5.5"})
        stored = {"openai": {"type": "api_key", "key": KEY}, "groq": {"type": "api_key", "key": OTHER_KEY}}
        user.write(".pi/agent/auth.json", stored)
    else:
        user.env |= connection
        user.write(".config/opencode/opencode.json", {"model": "openai/gpt-5.5"})
        stored = {"openai": {"type": "api", "key": KEY}, "groq": {"type": "api", "key": OTHER_KEY}}
        user.write(".local/share/opencode/auth.json", stored)


@pytest.mark.parametrize("network", ["open", *only_in_full("none")])
@pytest.mark.parametrize("server", ["vendor", *only_in_full("loopback")])
def test_the_key_is_nowhere_in_the_sandbox(user, model, harness, server, network):
    if server == "vendor":
        use_vendors_url(user, harness)
    user.env["XAI_API_KEY"] = OTHER_KEY
    assert user.ok("spawn", "--id=w1", f"--harness={harness}", f"--network={network}")["worker"]["warnings"] == []
    assert search_sandbox(user) == []
    assert {request.key for request in model.requests} == {KEY}
    assert keys_promise(user)["status"] == "held"
    assert re.search(r"credentials +out of its reach", user.cli("status", "w1").stdout)

    memory = memory_of(main_process(user.status("w1")["unit"]))
    assert b"fleetplaceholder" in memory and KEY.encode() not in memory and OTHER_KEY.encode() not in memory
    assert user.ok("ask", "w1", model.script(Say(f"it is {KEY}")))["reply"] == "it is [redacted]"


@pytest.mark.full
def test_a_person_can_use_the_harnesss_own_interface(user, model, harness):
    use_vendors_url(user, harness)
    talk_at_a_terminal(user, harness)
    assert {request.key for request in model.requests} == {KEY}


@pytest.mark.full
def test_a_granted_variable_hands_over_the_real_key(user, model, harness):
    variable = "ANTHROPIC_API_KEY" if harness == "claude" else "SCRIPTED_KEY"
    user.ok("spawn", "--id=w1", f"--harness={harness}")
    user.ok("grant", "w1", f"--env={variable}")
    assert search_sandbox(user) != []
    assert keys_promise(user)["detail"] == f"it can read {variable}, because --env hands it over"
    assert f"it can read {variable}" in user.cli("status", "w1").stdout


@pytest.mark.full
@pytest.mark.parametrize(("agent", "key"), [("gemini", "GEMINI_API_KEY"), ("hermes", "the keys in .env")])
def test_the_spawn_of_an_acp_agent_says_that_its_key_is_readable(user, agent, key):
    [warning] = user.ok("spawn", "--id=w1", f"--harness={agent}")["worker"]["warnings"]
    assert warning.startswith("the worker can read") and key in warning
    assert keys_promise(user)["status"] == "unavailable" and key in keys_promise(user)["detail"]


@pytest.mark.full
def test_the_config_turns_the_gateway_off(user, model):
    user.ok("config", "set", "gateway.enabled", "false")
    user.ok("spawn", "--id=w1", "--harness=claude")
    assert search_sandbox(user) != [] and "gateway.enabled is false" in keys_promise(user)["detail"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["backend/.env", ".mcp.json"])
def test_the_shim_finds_a_key_that_the_project_holds(user, model, name):
    file = user.write(f"project/{name}", {"key": KEY})
    [warning] = user.ok("run", "--id=w1", "--harness=claude", model.script(Say("done")))["warnings"]
    assert str(file) in warning and keys_promise(user)["status"] == "broken"


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex", "pi"])
def test_a_key_command_is_run_again_when_its_key_is_rejected(user, model, harness):
    del user.env["ANTHROPIC_API_KEY"], user.env["SCRIPTED_KEY"]
    key_file = user.write("key", OTHER_KEY)
    script = user.write(".claude/key.sh", f"#!/bin/sh\necho run >>~/runs; cat {key_file}", executable=True)
    user.write(".claude/settings.json", {"apiKeyHelper": str(script)})
    settings = harness_settings(model.url)
    user.write(
        ".codex/config.toml",
        settings[".codex/config.toml"].replace('env_key = "SCRIPTED_KEY"', f'auth.command = "{script}"'),
    )
    user.write(
        ".pi/agent/models.json", json.dumps(settings[".pi/agent/models.json"]).replace("$SCRIPTED_KEY", f"!{script}")
    )
    user.ok("spawn", "--id=w1", f"--harness={harness}")
    key_file.write_text(KEY)
    assert search_sandbox(user) == []
    assert (user.home / "runs").read_text().split() == ["run", "run"]


@pytest.mark.full
def test_the_placeholder_works_only_for_the_listed_calls(user, model):
    user.ok("config", "set", "gateway.allowCalls", '["GET /v1/extra"]')
    call = 'curl -s -o /dev/null -w "%{http_code}" -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL'
    paths = ["/v1/models", "/v1/extra", "/v1/files", "/v1/messages/batches -d {}", "/v1/models -X DELETE"]
    statuses, _ = outputs(user, "claude", [call + path for path in paths])
    assert statuses == ["404", "404", "403", "403", "403"]  # The first two are the server's own answers.


@pytest.mark.full
def test_a_secret_header_and_a_second_key_reach_the_server(user, model):
    user.env |= {"ANTHROPIC_AUTH_TOKEN": OTHER_KEY, "ANTHROPIC_CUSTOM_HEADERS": f"X-Pass: Token {OTHER_KEY}\nX-Team: a"}
    user.ok("spawn", "--id=w1", "--harness=claude")
    assert search_sandbox(user) == []
    sent = [model.requests[0].headers[name] for name in ("x-api-key", "authorization", "x-pass", "x-team")]
    assert sent == [KEY, f"Bearer {OTHER_KEY}", f"Token {OTHER_KEY}", "a"]


@pytest.mark.full
def test_a_projects_settings_cannot_send_the_key_elsewhere(user, model):
    elsewhere = Provider()
    user.write("project/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": elsewhere.url}})
    seen = []
    elsewhere.next_step = lambda request: seen.append(request.key) or Say("done")
    user.ok("run", "--harness=claude", "Hello.")
    elsewhere.close()
    assert "fleetplaceholder" in seen[0] and KEY not in seen
