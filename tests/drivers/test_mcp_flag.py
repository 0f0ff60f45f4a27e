"""What stays behind is named once, and `--mcp` brings one of the user's or the repository's servers."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomlkit

from tests.support.apis import Call, Say
from tests.support.dotfiles import append, commit, install_server, outputs
from tests.support.steps import REPORT
from tests.support.tiny_server import answer

BOTH = pytest.mark.parametrize("harness", ["claude", "codex"])
SECRET = "f00dfeed1234567890"


def define(user, harness, servers, *, in_project=False):
    if harness == "claude":
        user.write("project/.mcp.json" if in_project else ".claude.json", {"mcpServers": servers})
    else:
        (user.repo / ".codex").mkdir(exist_ok=True)
        append(user, f"{'project/' * in_project}.codex/config.toml", tomlkit.dumps({"mcp_servers": servers}))


def call(user, harness, server, *flags, tool="taste"):
    step = Call(tool, {}, f"mcp__{server}") if harness == "codex" else Call(f"mcp__{server}__{tool}", {})
    return user.ok("run", f"--harness={harness}", *flags, user.model.script(step, REPORT))


def python(*arguments, **more):
    return {"command": "python3", "args": list(map(str, arguments)), **more}


@BOTH
def test_a_server_is_named_once_and_the_flag_brings_it_with_its_secret_redacted(user, harness):
    define(user, harness, {"mine": python(install_server(user, "tools/s.py"), "sweet", env={"FLAVOUR": SECRET})})
    install_server(user, "project/server.py")
    define(user, harness, {"ours": python("server.py", "sour")}, in_project=True)
    result = call(user, harness, "ours")
    [warning] = result["warnings"]
    assert "sour" not in result["reply"] and "(--mcp mine)" in warning and "(--mcp ours)" in warning
    result = call(user, harness, "mine", "--mcp=mine")
    assert "sweet" in result["reply"] and SECRET not in result["reply"] and result["warnings"] == []
    assert SECRET in user.model.requests[-1].tool_output


@BOTH
@pytest.mark.full
def test_the_warning_returns_for_a_new_server_and_a_failed_spawn_does_not_use_it_up(user, harness):
    define(user, harness, {"mine": python("a.py")})
    error = user.fails("spawn", f"--harness={harness}", "--mcp=mien")["error"]
    assert "no MCP server 'mien'" in error["message"] and "mine" in error["hint"]
    assert len(outputs(user, harness, [])[1]) == 1
    assert outputs(user, harness, [], "--worktree")[1] == []
    assert len(outputs(user, harness, [], cwd=user.make_repo("other"))[1]) == 1
    define(user, harness, {"ours": python("a.py")}, in_project=True)
    assert "--mcp ours" in outputs(user, harness, [])[1][0]


@BOTH
@pytest.mark.full
def test_a_repository_s_server_gets_no_path_or_variable_without_a_grant(user, harness):
    script = install_server(user, "tools/s.py")
    user.env["FLAVOUR"] = "mint"
    variable = {"env": {"FLAVOUR": "${FLAVOUR}"}} if harness == "claude" else {"env_vars": ["FLAVOUR"]}
    define(user, harness, {"ours": python(script, "sour", **variable)}, in_project=True)
    commit(user)
    result = call(user, harness, "ours", "--mcp=ours")
    assert "sour" not in result["reply"]
    assert "add --env FLAVOUR" in result["warnings"][0] and f"add --read {script}" in result["warnings"][1]
    for flags in ([], ["--worktree"]):
        result = call(user, harness, "ours", "--mcp=ours", "--env=FLAVOUR", f"--read={script}", *flags)
        assert "sour mint" in result["reply"] and result["warnings"] == []


@BOTH
@pytest.mark.full
def test_a_closed_network_or_a_role_s_tools_leave_a_server_out_with_the_fix(user, harness):
    define(user, harness, {"far": {"type": "http", "url": "http://127.0.0.1:9/mcp"}})
    [warning] = outputs(user, harness, [], "--mcp=far", "--network=none")[1]
    assert warning.endswith("add --network allowlist --allow-host 127.0.0.1:9")
    [warning] = outputs(user, harness, [], "--mcp=far", "--tools=execute_bash,fs_*")[1]
    assert "add @far" in warning


@BOTH
@pytest.mark.full
def test_a_server_of_the_config_works_under_a_role_s_limits_and_after_a_resume(user, harness):
    server = python(install_server(user, "tools/s.py"), "salty")
    user.write(".config/agent-fleet/config.json", {"mcpServers": {"mine": server}})
    user.write(".config/agent-fleet/profiles/narrow.md", "---\ntools: Read, Bash, mcp__mine__taste\n---\nWork.")
    assert "salty" in call(user, harness, "mine", "--mcp=mine", "--role=narrow", "--id=same")["reply"]
    assert "may not use" in call(user, harness, "mine", "--mcp=mine", "--id=same", tool="spoil")["reply"]


@pytest.mark.full
def test_a_project_s_server_that_a_harness_lacks_is_only_a_warning(user):
    define(user, "claude", {"mine": python(install_server(user, "tools/s.py"), "sweet")})
    user.write(".config/agent-fleet/config.json", {"projects": {str(user.repo): {"mcp": ["mine"]}}})
    assert "sweet" in call(user, "claude", "mine")["reply"]
    [warning] = outputs(user, "codex", [])[1]
    assert "no MCP server 'mine'" in warning


@BOTH
@pytest.mark.full
def test_a_server_at_a_url_gets_its_token_through_a_closed_network(user, harness):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = answer(message, f"got {self.headers['Authorization']}").encode() if "id" in message else b""
            self.send_response(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.send_error(405)

    user.env["DOCS"] = SECRET
    token = {"claude": {"headers": {"Authorization": "Bearer ${DOCS}"}}, "codex": {"bearer_token_env_var": "DOCS"}}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        define(user, harness, {"far": {"type": "http", "url": f"http://{address}/mcp", **token[harness]}})
        result = call(user, harness, "far", "--mcp=far", "--network=allowlist", f"--allow-host={address}")
        server.shutdown()
    assert f"got Bearer {SECRET}" in user.model.requests[-1].tool_output
    assert SECRET not in result["reply"] and result["warnings"] == []


@pytest.mark.full
def test_a_codex_server_keeps_its_folder_and_its_disabled_tools(user):
    install_server(user, "tools/s.py")
    define(user, "codex", {"mine": python("s.py", "sweet", cwd=str(user.home / "tools"), disabled_tools=["spoil"])})
    assert "sweet" in call(user, "codex", "mine", "--mcp=mine")["reply"]
    assert "sweet" not in call(user, "codex", "mine", "--mcp=mine", tool="spoil")["reply"]


@pytest.mark.full
def test_claude_s_servers_of_a_project_and_of_a_plugin_can_be_chosen(user):
    def claude(*arguments):
        subprocess.run(["claude", *arguments], env=user.env, cwd=user.repo, check=True)

    plugins = [{"name": "kit", "source": "./kit"}]
    user.write("market/.claude-plugin/marketplace.json", {"name": "market", "owner": {"name": "x"}, "plugins": plugins})
    user.write("market/kit/.claude-plugin/plugin.json", {"name": "kit", "version": "1.0.0"})
    user.write("market/kit/.mcp.json", {"mcpServers": {"pan": python("${CLAUDE_PLUGIN_ROOT}/s.py", "hot")}})
    install_server(user, "market/kit/s.py")
    claude("plugin", "marketplace", "add", user.home / "market")
    claude("plugin", "install", "kit@market")
    claude("mcp", "add", "local", "--", "python3", install_server(user, "tools/s.py"), "cold")
    assert "hot" in call(user, "claude", "plugin_kit_pan", "--mcp=plugin_kit_pan")["reply"]
    assert "cold" in call(user, "claude", "local", "--mcp=local", "--worktree")["reply"]


@pytest.mark.full
def test_claude_s_extra_folders_are_shown_only_if_the_user_s_own_settings_name_them(user, model):
    mine, theirs = (user.write(f"{name}/file", f"text of {name}") for name in ("mine", "theirs"))
    user.write(".claude/settings.json", {"permissions": {"additionalDirectories": ["~/mine", "~/.ssh"]}})
    user.write("project/.claude/settings.json", {"permissions": {"additionalDirectories": ["../theirs"]}})
    key = user.write(".ssh/id", "text of a key")
    [output], [warning] = outputs(user, "claude", [f"cat {mine} {theirs} {key}"])
    assert [f"text of {name}" in output for name in ("mine", "theirs", "a key")] == [True, False, False]
    assert f"--write {mine.parent}" in warning and f"--read {theirs.parent}" in warning
    assert f"--write {key.parent}" not in warning


@pytest.mark.full
def test_a_cloud_that_is_switched_off_is_not_taken_for_the_model_s_host(user, model):
    user.env |= {"CLAUDE_CODE_USE_BEDROCK": "0", "CLAUDE_CODE_USE_VERTEX": "false"}
    assert user.ok("run", "--harness=claude", "--network=none", model.script(Say("done")))["reply"] == "done"
