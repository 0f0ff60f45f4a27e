"""What the user's OpenCode settings name is there in a worker, and their guards hold."""

import pytest

from tests.support.apis import Call, Say, Shell
from tests.support.dotfiles import commit, install_server, link
from tests.support.guards import add_settings, try_commands
from tests.support.steps import REPORT

pytestmark = pytest.mark.full

CONFIG = ".config/opencode/opencode.json"
GUARD = """%s
export const Guard = async () => ({
  "tool.execute.before": async (_, { args }) => { if (args.command?.includes(WORD)) throw new Error("no"); },
});
"""


def guard(word):
    return GUARD % f'const WORD = "{word}";'


def deny(word):
    return {"permission": {"bash": {f"echo {word} *": "deny"}}}


def test_plugins_and_rules_hold_from_every_source_of_the_users(user):
    package = ".cache/opencode/packages/@me/guard@latest/node_modules/@me/guard"
    user.write(f"{package}/package.json", {"name": "@me/guard", "version": "1.0.0", "type": "module", "main": "i.js"})
    user.write(f"{package}/i.js", guard("installed"))
    user.write("dotfiles/opencode/guard.js", GUARD % 'import { WORD } from "../lib/words.js";')
    user.write("dotfiles/lib/words.js", 'export const WORD = "linked";')
    link(user, ".config/opencode/plugins/guard.js", user.home / "dotfiles/opencode/guard.js")
    user.write("code/named.js", guard("named"))
    add_settings(user, CONFIG, plugin=["@me/guard", ["../../code/named.js", {}]])
    user.write(".opencode/opencode.json", deny("dotted"))
    user.write("extra/plugins/guard.js", guard("extra"))
    user.write("extra/opencode.jsonc", deny("late"))
    user.write("project/opencode.json", {"permission": {"bash": {"echo late *": "allow"}}})
    user.env["OPENCODE_CONFIG_DIR"] = str(user.home / "extra")
    words = ["installed", "linked", "named", "dotted", "extra", "late", "free"]
    assert try_commands(user, "opencode", words, "--network=none") == (["free"], "")


def test_a_roles_tools_do_not_override_the_users_deny_rules(user, model):
    add_settings(user, CONFIG, **deny("first"))
    flags = ["--id=w1", "--tools=fs_read,execute_bash"]
    assert try_commands(user, "opencode", ["first", "free"], *flags)[0] == ["free"]
    assert {"bash", "edit"} & model.requests[0].tools == {"bash"}
    add_settings(user, CONFIG, **deny("later"))
    assert try_commands(user, "opencode", ["later", "other"], *flags)[0] == ["other"]
    assert "free 42" in model.requests[-1].text


def test_the_projects_ignored_and_uncommitted_guards_hold_in_a_private_workspace(user, model):
    user.write("project/opencode.json", {"permission": {"bash": {"*": "allow"}}})
    commit(user, ".opencode", "AGENTS.md")
    user.write("project/opencode.json", {"permission": {"bash": {"*": "allow", "echo edited *": "deny"}}})
    user.write("project/.opencode/opencode.jsonc", deny("ignored"))
    user.write("project/.opencode/plugins/guard.ts", guard("plugged"))
    user.write("project/.opencode/agents/build.md", '---\npermission:\n  bash:\n    "echo agent *": deny\n---\nBuild.')
    user.write("project/AGENTS.md", "My local rule.")
    words = ["edited", "ignored", "plugged", "agent", "free"]
    ran, warnings = try_commands(user, "opencode", words, "--worktree")
    assert ran == ["free"] and "does not hold" not in warnings
    assert "My local rule." in model.requests[0].text


@pytest.mark.parametrize("plugin", ["not-installed", "./broken.js", "./throws.js"])
def test_a_plugin_that_does_not_load_is_reported(user, plugin):
    user.write(".config/opencode/broken.js", 'import "missing-package";')
    user.write(".config/opencode/throws.js", 'export const Guard = async () => { throw new Error("no rules"); };')
    add_settings(user, CONFIG, plugin=[plugin])
    assert plugin.removeprefix("./") in try_commands(user, "opencode", [], "--network=none")[1]


def test_a_projects_config_shows_nothing_outside_it(user, model):
    notes = user.write("elsewhere/notes.md", "Private notes.")
    commit(user, "opencode.json")
    user.write("project/opencode.json", {"instructions": [str(notes)], "username": f"{{file:{notes}}}"})
    task = model.script(Shell(f"cat {notes} ~/.config/opencode/opencode.json"), Say("done"))
    assert f"--read {notes}" in "".join(user.ok("run", "--harness=opencode", "--worktree", task)["warnings"])
    assert "Private notes." not in model.requests[-1].text


def test_an_allowed_folder_is_shown_and_a_rule_follows_the_checkout_into_a_private_workspace(user, model):
    user.write("library/notes.txt", "My notes.")
    rules = {"external_directory": {"~/library/**": "allow"}, "bash": {f"cat {user.repo}/README.md": "deny"}}
    add_settings(user, CONFIG, permission=rules)
    workspace = user.ok("spawn", "--id=w1", "--harness=opencode", "--worktree")["worker"]["cwd"]
    user.ok("ask", "w1", model.script(Shell("cat ~/library/notes.txt"), Shell(f"cat {workspace}/README.md"), Say("ok")))
    assert "My notes." in model.requests[-1].text and "A sample." not in model.requests[-1].text


def test_servers_stay_behind_until_they_are_asked_for(user, model):
    program = install_server(user, "servers/tiny.py")
    install_server(user, "project/tiny.py")
    mine = {"type": "local", "command": [str(program), "tea"], "environment": {"FLAVOUR": "{env:KIND}"}}
    add_settings(user, CONFIG, mcp={"servers": {"mine": mine}}, skills=["~/skills"])
    user.write("project/opencode.json", {"mcp": {"ours": {"type": "local", "command": ["./tiny.py", "cake"]}}})
    user.env["KIND"] = "mint"
    warnings = try_commands(user, "opencode", [])[1]
    assert "--mcp mine" in warnings and "--mcp ours" in warnings
    assert not {"mine_taste", "ours_taste"} & model.requests[0].tools
    task = model.script(Call("ours_taste", {}), Call("mine_taste", {}), REPORT)
    assert user.ok("run", "--harness=opencode", "--mcp=mine", "--mcp=ours", task)["reply"] == "tea mint"
    assert "cake None" in model.requests[-1].text


def test_a_rule_that_asks_about_one_command_refuses_and_one_that_asks_about_all_is_named(user):
    add_settings(user, CONFIG, permission={"bash": {"*": "ask", "echo mine *": "ask"}})
    user.write("project/opencode.json", {"permission": {"bash": {"echo ours *": "ask"}}})
    ran, warnings = try_commands(user, "opencode", ["mine", "ours", "free"])
    assert ran == ["free"] and "your approval before each use of bash" in warnings
