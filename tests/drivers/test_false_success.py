"""A turn that did not go as it should says so, with the cause."""

import json
import subprocess

import pytest

from fleet.drivers.causes import cause_of
from tests.support.apis import INPUT_TOKENS, Ours, Reject, Say
from tests.support.readable_keys import other_warnings
from tests.support.roles import give
from tests.support.steps import REPORT, Gate
from tests.support.user import HARNESS_BIN, eventually, finish

OWN_PROTOCOLS = ["claude", "codex", pytest.param("opencode", marks=pytest.mark.full), "pi"]
LLAMA_CPP = "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"
VETO = {
    "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "! grep -q VETO || { cat words >&2; exit 2; }"}]}]
}
PI_VETO = """export default function (pi) {
  pi.on("input", ({ text }, { ui }) => {
    if (!text.includes("VETO")) return { action: "continue" };
    ui.notify("not on my watch", "error");
    return { action: "handled" };
  });
}"""
OPENCODE_VETO = """export const Veto = async () => ({
  "chat.message": async (_, { parts }) => {
    if (JSON.stringify(parts).includes("VETO")) throw new Error("not on my watch");
  },
})"""


def trust_codex_hooks(user):
    """Trust the repository and its hooks, as Codex does when a user approves them."""
    config = user.home / ".codex/config.toml"
    config.write_text(f'{config.read_text()}\n[projects."{user.repo}"]\ntrust_level = "trusted"\n')
    calls = {"initialize": {"clientInfo": {"name": "test", "version": "1"}}, "hooks/list": {"cwds": [str(user.repo)]}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([HARNESS_BIN / "codex", "app-server"], env=user.env, **pipes) as codex:
        for method, params in calls.items():
            print(json.dumps({"id": method, "method": method, "params": params}), file=codex.stdin, flush=True)
            answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == method)
        codex.terminate()
    [hook] = answer["result"]["data"][0]["hooks"]
    config.write_text(f'{config.read_text()}[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')


@pytest.mark.parametrize("harness", OWN_PROTOCOLS)
def test_a_cut_a_refusal_and_a_local_server_s_overflow_are_named(user, model, harness):
    user.ok("spawn", "--id=w1", f"--harness={harness}", model.script(Say("half a reply", stop="length")))
    # A worker is also idle for a moment before it takes up its task.
    eventually(lambda: user.status("w1")["unread"])
    [letter] = user.ok("inbox")["messages"]
    assert "(cut)" in letter["text"] and "half a reply" in letter["text"]
    waited = user.cli("wait", "w1")
    assert (waited.returncode, "half a reply" in waited.stdout, "token limit" in waited.stderr) == (1, True, True)
    assert user.status("w1")["lastMessage"]["cut"] and "error cut:" in user.cli("logs", "w1").stdout
    assert user.status("w1")["usage"]["inputTokens"] == INPUT_TOKENS * len(model.billed)

    refused = user.fails("ask", "w1", model.script(Say("half a reply", stop="filter")))
    assert (refused["error"]["code"], refused["reply"], refused["message"]["cut"]) == ("refusal", "half a reply", False)

    overflow = Reject(400, {"error": {"code": 400, "message": LLAMA_CPP, "type": "exceed_context_size_error"}})
    model.unscripted = lambda _: overflow
    assert user.fails("ask", "w1", model.script(overflow))["error"]["code"] == "context"


def test_a_reply_that_claude_code_finishes_after_a_cut_is_whole(user, model):
    task = model.script(Say("The first half, ", stop="length"), Say("and the second."))
    assert user.ok("run", "--harness=claude", task)["reply"] == "The first half, and the second."


@pytest.mark.full
def test_a_reply_that_hermes_cannot_finish_is_cut(user, model):
    model.unscripted = lambda _: Say("half a reply", stop="length")
    result = user.fails("run", "--harness=hermes", model.script(Say("half a reply", stop="length")))
    assert result["error"]["code"] == "cut" and result["reply"].startswith("half a reply")


def test_a_cut_run_prints_what_there_is_and_runs_no_check(tiny):
    done = tiny.cli("run", "stop max_tokens", "--check=touch checked")
    assert (done.returncode, done.stdout, "token limit" in done.stderr) == (1, "stop max_tokens\n", True)
    assert not (tiny.repo / "checked").exists()


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (400, LLAMA_CPP, "context"),
        (500, "Context size has been exceeded.", "context"),
        (400, "This model's maximum context length is 4096 tokens. However, you requested 9000 tokens", "context"),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 4096.", "context"),
        (400, "prompt too long; exceeded max context length by 900 tokens", "context"),
        (400, "However, the model is loaded with context length of only 4096 tokens", "context"),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)", "context"),
        (400, "ValidationException: Input is too long for requested model.", "context"),
        (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens", "context"),
        (400, "Please reduce the length of the messages or completion", "context"),
        (400, "prompt token count of 9000 exceeds the limit of 4096", "context"),
        (429, "Too many tokens, please wait before trying again.", "rate_limit"),
        (400, "The response was filtered due to the prompt triggering the content management policy", "refusal"),
    ],
)
def test_common_servers_errors_have_the_right_cause(status, text, cause):
    assert cause_of(status, text) == cause


@pytest.mark.parametrize("harness", OWN_PROTOCOLS)
def test_a_prompt_that_a_hook_blocks_fails_with_the_hook_s_words(user, model, harness):
    user.write("project/words", "not on my watch")
    user.write(".claude/settings.json", {"hooks": VETO})
    user.write("project/.codex/hooks.json", {"hooks": VETO})
    user.write(".pi/agent/extensions/veto.js", PI_VETO)
    user.write(".config/opencode/plugins/veto.js", OPENCODE_VETO)
    if harness == "codex":
        trust_codex_hooks(user)
    user.ok("spawn", "--id=w1", f"--harness={harness}")
    result = user.fails("ask", "w1", "VETO")
    assert (result["error"]["code"], result["reply"], model.requests) == ("prompt_blocked", None, [])
    assert "not on my watch" in result["error"]["message"]
    assert user.ok("ask", "w1", model.script(Say("allowed")))["reply"] == "allowed"

    gate = Gate(user)
    user.ok("send", "w1", model.script(gate.step, Say("unsteered")))
    gate.reached()
    steering = user.start("ask", "w1", "--json", "--steer", "VETO")
    eventually(lambda: user.cli("logs", "w1").stdout.count("operator: VETO") == 2)
    gate.open()
    assert json.loads(finish(steering).stdout)["error"]["code"] == "prompt_blocked"


def test_claude_code_without_its_bypass_mode_is_a_warning_at_spawn(user):
    user.write(".claude/settings.json", {"permissions": {"disableBypassPermissionsMode": "disable"}})
    assert "disableBypassPermissionsMode" in user.cli("spawn", "--harness=claude").stderr


def test_a_model_that_codex_s_provider_swaps_is_a_warning(user, model):
    user.ok("spawn", "--id=w1", "--harness=codex")
    model.reply_headers = {"openai-model": "gpt-5.5"}
    done = user.cli("ask", "w1", model.script(Say("done")))
    assert (done.stdout, "warning: the provider used gpt-5.5 in place of" in done.stderr) == ("done\n", True)
    assert user.status("w1")["activeModel"] == "gpt-5.5"


def test_each_mcp_server_that_cannot_start_is_a_warning_with_its_cause(user, model, harness):
    hidden = user.write(".ssh/server.py", "")
    servers = {
        "hidden": {"command": "python3", "args": [str(hidden)]},
        "missing": {"command": "no-such-program"},
        "closed": {"url": "http://127.0.0.1:9/mcp"},
        "wrong": {"url": f"{model.url}/mcp"},
    }
    give(user, "mine", mcpServers=servers)
    done = user.cli("spawn", "--id=w1", f"--harness={harness}", "--role=mine")
    causes = {"hidden": "can't open file", "missing": "no-such-program", "closed": "refused", "wrong": "HTTP 404"}
    for name, cause in causes.items():
        assert any(f"MCP server {name} " in line and cause in line for line in done.stderr.splitlines()), done.stderr
    result = user.ok("ask", "w1", model.script(Ours("agent_fleet_intercom_team"), REPORT))
    assert "w1" in result["reply"] and len(other_warnings(result["worker"]["warnings"])) == len(servers)
