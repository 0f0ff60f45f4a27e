"""What the user's settings for Gemini CLI and Hermes name is there in a worker, and their guards hold."""

import json

import pytest

from tests.support.apis import Call
from tests.support.dotfiles import commit, install_server, link
from tests.support.guards import add_settings, try_commands
from tests.support.readable_keys import other_warnings
from tests.support.steps import REPORT, SKILL

pytestmark = pytest.mark.full

GEMINI = ".gemini/settings.json"
HERMES = ".hermes/config.yaml"
POLICY = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "echo {}"\ndecision = "deny"\npriority = 900\n'
HERMES_PLUGIN = """
def register(context):
    def check(args=None, **_):
        return {"action": "block", "message": "no"} if "plugged" in str(args) else None
    context.register_hook("pre_tool_call", check)
"""


def write_hook(user, name, word):
    text = f"""#!/bin/sh\nif grep -q 'echo {word}'; then echo '{{"decision": "block", "reason": "no"}}'; fi\n"""
    return user.write(name, text, executable=True)


def write_context_hook(user, name):
    output = {"hookSpecificOutput": {"hookEventName": "BeforeAgent", "additionalContext": "From my hook."}}
    user.write(name, f"#!/bin/sh\necho '{json.dumps(output)}'\n", executable=True)


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def test_geminis_hooks_policies_extensions_and_skills_carry_over(user, model):
    write_context_hook(user, "dotfiles/hook.sh")
    link(user, ".gemini/hooks/hook.sh", user.home / "dotfiles/hook.sh")
    user.write("dotfiles/policies/mine.toml", POLICY.format("policed"))
    user.write("code/strict/gemini-extension.json", {"name": "strict", "version": "1.0.0"})
    user.write("code/strict/policies/strict.toml", POLICY.format("extended"))
    pointer = {"type": "link", "source": str(user.home / "code/strict")}
    user.write(".gemini/extensions/strict/.gemini-extension-install.json", pointer)
    user.write(".agents/skills/shared/SKILL.md", SKILL.format("shared"))
    user.write("library/marker-file.txt", "")
    context = {"includeDirectories": ["~/library"]}
    hooks = hook("BeforeAgent", "~/.gemini/hooks/hook.sh")
    add_settings(user, GEMINI, hooks=hooks, policyPaths=["~/dotfiles/policies"], context=context)
    ran, warnings = try_commands(user, "gemini", ["policed", "extended", "free"])
    assert ran == ["free"] and warnings.endswith(f"(--write {user.home}/library)")
    assert "From my hook." in model.requests[0].text
    assert "About shared." in model.requests[0].text and "marker-file.txt" in model.requests[0].text


@pytest.mark.parametrize("committed", [None, "hook", "nothing"])
def test_geminis_project_guards_hold_in_a_private_workspace(user, model, committed):
    hooks = hook("BeforeAgent", "$GEMINI_PROJECT_DIR/local/hook.sh")
    if committed:
        user.write("project/.gemini/settings.json", {"hooks": hooks} if committed == "hook" else {})
    commit(user, "local", ".geminiignore", "" if committed else ".gemini")
    write_context_hook(user, "project/local/hook.sh")
    user.write("project/local/rules.toml", POLICY.format("policed"))
    user.write("project/.geminiignore", "secrets")
    settings = {"hooks": hooks, "policyPaths": ["local/rules.toml"], "tools": {"exclude": ["write_file"]}}
    user.write("project/.gemini/settings.json", settings)
    ran, warnings = try_commands(user, "gemini", ["policed", "free"], "--worktree")
    assert "From my hook." in model.requests[0].text
    assert ran == ["free"] and ".geminiignore does not hold" in warnings
    declared = {tool["name"] for tool in model.requests[0].body["tools"][0]["functionDeclarations"]}
    assert {"write_file", "read_file"} & declared == {"read_file"}


def test_a_tool_hook_that_gemini_does_not_run_is_reported(user):
    add_settings(user, GEMINI, hooks=hook("BeforeTool", str(write_hook(user, "hook.sh", "hooked"))))
    ran, warnings = try_commands(user, "gemini", ["hooked"])
    assert ran == ["hooked"] and f"hooks.BeforeTool in {user.home / GEMINI} does not hold" in warnings


def test_the_hooks_plugins_and_skills_of_hermes_carry_over(user, model):
    commit(user, "local")
    write_hook(user, "dotfiles/hook.sh", "hooked")
    link(user, ".hermes/agent-hooks/hook.sh", user.home / "dotfiles/hook.sh")
    commands = ["~/.hermes/agent-hooks/hook.sh", str(write_hook(user, "project/local/hook.sh", "moved"))]
    approvals = [{"event": "pre_tool_call", "command": command} for command in commands]
    user.write(".hermes/shell-hooks-allowlist.json", {"approvals": approvals})
    user.write(".hermes/plugins/strict/plugin.yaml", "name: strict\n")
    user.write(".hermes/plugins/strict/__init__.py", HERMES_PLUGIN)
    user.write("team/shared/SKILL.md", SKILL.format("shared"))
    add_settings(
        user,
        HERMES,
        hooks={"pre_tool_call": [{"command": command} for command in commands]},
        plugins={"enabled": ["strict"]},
        approvals={"deny": ["echo denied*"]},
        skills={"external_dirs": ["~/team"]},
        agent={"disabled_toolsets": ["file"]},
    )
    ran, warnings = try_commands(user, "hermes", ["hooked", "moved", "plugged", "denied", "free"], "--worktree")
    assert ran == ["free"] and "About shared." in model.requests[0].text
    assert "read_file" in model.requests[0].tools and "agent.disabled_toolsets" in warnings


@pytest.mark.parametrize(
    ("name", "file", "key", "tool_filter", "tool"),
    [
        ("gemini", GEMINI, "mcpServers", {"excludeTools": ["spoil"]}, "mcp_mine_{}"),
        ("hermes", HERMES, "mcp_servers", {"tools": {"exclude": ["spoil"]}}, "mcp__mine__{}"),
    ],
)
def test_a_server_stays_behind_until_it_is_asked_for(user, model, name, file, key, tool_filter, tool):
    program = install_server(user, "servers/tiny.py")
    server = {"command": str(program), "args": ["tea"], "env": {"FLAVOUR": "${KIND}"}, **tool_filter}
    add_settings(user, file, **{key: {"mine": server}})
    user.write(f".{name}/.env", "SCRIPTED_KEY=dummy\nexport KIND='mint'\n")
    assert "--mcp mine" in try_commands(user, name, [])[1] and tool.format("taste") not in model.requests[0].text
    result = user.ok("run", f"--harness={name}", "--mcp=mine", model.script(Call(tool.format("taste"), {}), REPORT))
    assert "tea mint" in result["reply"] and other_warnings(result["warnings"]) == []
    assert tool.format("spoil") not in model.requests[-1].text


def test_gemini_starts_the_repositorys_server_only_when_it_is_asked_for(user, model):
    program = install_server(user, "project/tiny.py")
    user.write("project/.gemini/settings.json", {"mcpServers": {"ours": {"command": str(program), "args": ["cake"]}}})
    assert "--mcp ours" in try_commands(user, "gemini", [])[1] and "mcp_ours_taste" not in model.requests[0].text
    task = model.script(Call("mcp_ours_taste", {}), REPORT)
    assert "cake" in user.ok("run", "--harness=gemini", "--mcp=ours", task)["reply"]
