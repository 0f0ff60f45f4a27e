"""What the user's Pi settings name is there in a worker, and their guards hold."""

import pytest

from tests.support.apis import Call, Say, Shell
from tests.support.dotfiles import commit, install_server, link
from tests.support.guards import add_settings, try_commands
from tests.support.roles import give
from tests.support.steps import REPORT

SETTINGS = ".pi/agent/settings.json"
GUARD = """%s
export default function (pi) {
  pi.on("tool_call", (event) => event.input?.command?.includes(WORD) ? { block: true, reason: "no" } : undefined);
}
"""


def guard(word):
    return GUARD % f'const WORD = "{word}";'


@pytest.mark.full
def test_linked_extensions_load_with_their_imports_and_rules_and_nothing_else_is_shown(user, model):
    user.write("dotfiles/pi/guard.ts", GUARD % 'import { WORD } from "../lib/words.ts";')
    user.write("dotfiles/lib/words.ts", 'export const WORD = "linked";')
    link(user, ".pi/agent/extensions/guard.ts", user.home / "dotfiles/pi/guard.ts")
    rules = 'JSON.parse(fs.readFileSync(process.env.PI_CODING_AGENT_DIR + "/rules.json", "utf8")).word'
    user.write("code/named.js", GUARD % f'import fs from "node:fs"; const WORD = {rules};')
    user.write(".pi/agent/rules.json", {"word": "named"})
    user.write(".pi/agent/APPEND_SYSTEM.md", "My addition.")
    user.write("dotfiles/aliases.sh", "ALIASED=yes")
    add_settings(user, SETTINGS, extensions=["~/code/named.js"], shellCommandPrefix="source ~/dotfiles/aliases.sh")
    assert try_commands(user, "pi", ["linked", "named", "free"], "--instructions=Be brief.") == (["free"], "")
    assert "My addition." in model.requests[0].text

    user.write("dotfiles/private.txt", "private")
    user.write(".ssh/key", "private")
    link(user, ".pi/agent/skills/notes/key", user.home / ".ssh/key")
    task = model.script(Shell("echo $ALIASED; cat ~/dotfiles/private.txt ~/.pi/agent/skills/notes/key 2>&-; :"), REPORT)
    assert user.ok("run", "--harness=pi", task)["reply"] == "yes\n"


@pytest.mark.full
def test_the_projects_ignored_guards_hold_in_a_private_workspace(user, model):
    commit(user, ".pi", "AGENTS.override.md", "local")
    user.write("project/.pi/extensions/guard.ts", guard("found"))
    user.write("project/.pi/extensions/folder/index.ts", GUARD % 'import { WORD } from "./word.ts";')
    user.write("project/.pi/extensions/folder/word.ts", 'export const WORD = "nested";')
    user.write("project/local/guard.js", guard("named"))
    user.write("project/.pi/npm/node_modules/strict/index.js", guard("packaged"))
    settings = {"extensions": ["../local/guard.js"], "packages": ["npm:strict"], "defaultTools": ["-write"]}
    user.write("project/.pi/settings.json", settings)
    user.write("project/AGENTS.override.md", "My local rule.")
    ran, warnings = try_commands(user, "pi", ["found", "nested", "named", "free"], "--worktree")
    assert ran == ["free"] and "the package npm:strict does not hold" in warnings
    assert "My local rule." in model.requests[0].text and {"write", "edit"} & model.requests[0].tools == {"edit"}


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--worktree"]])
def test_a_projects_settings_show_nothing_outside_it(user, flags):
    commit(user, ".pi")
    outside = user.write("elsewhere/guard.ts", guard("linked"))
    link(user, "project/.pi/extensions/guard.ts", user.home / "elsewhere/guard.ts")
    ran, warnings = try_commands(user, "pi", ["linked"], *flags)
    assert ran == ["linked"] and f"--read {outside}" in warnings
    user.model.requests.clear()
    assert try_commands(user, "pi", ["linked"], *flags, f"--read={outside}") == ([], "")


@pytest.mark.full
def test_settings_that_link_into_the_workspace_show_nothing_outside_it(user):
    outside = user.write("elsewhere/guard.ts", guard("named"))
    add_settings(user, SETTINGS, extensions=[str(outside)])
    (user.home / SETTINGS).rename(user.repo / "settings.json")
    link(user, SETTINGS, user.home / "project/settings.json")
    ran, warnings = try_commands(user, "pi", ["named"])
    assert ran == ["named"] and f"--read {outside}" in warnings


@pytest.mark.full
def test_an_installed_package_loads_and_a_missing_one_is_reported(user):
    package = ".pi/agent/npm/node_modules/strict"
    user.write(f"{package}/package.json", {"name": "strict", "version": "1.0.0", "pi": {"extensions": ["./i.js"]}})
    user.write(f"{package}/i.js", guard("packaged"))
    add_settings(user, SETTINGS, packages=["npm:strict", "npm:@me/absent@2"])
    ran, warnings = try_commands(user, "pi", ["packaged", "free"])
    assert ran == ["free"] and "npm:@me/absent@2" in warnings and "strict" not in warnings


@pytest.mark.full
def test_an_extension_that_cannot_load_fails_the_spawn(user):
    user.write(".pi/agent/extensions/broken.ts", 'import { x } from "missing-package"; export default x;')
    assert "broken.ts" in user.fails("spawn", "--harness=pi")["error"]["message"]


@pytest.mark.full
def test_a_roles_tools_do_not_bring_back_one_that_the_user_turned_off(user, model):
    add_settings(user, SETTINGS, defaultTools=["-bash"])
    user.ok("run", "--harness=pi", "--tools=fs_read,execute_bash", model.script(Say("done")))
    assert {"read", "bash"} & model.requests[0].tools == {"read"}


@pytest.mark.full
def test_a_server_stays_behind_until_it_is_asked_for(user, model):
    install_server(user, "servers/tiny.py")
    user.write(".ssh/flavour", "mint")
    server = {"command": "~/servers/tiny.py", "args": ["$KIND"], "env": {"FLAVOUR": "!cat ~/.ssh/flavour"}}
    user.write(".pi/agent/mcp.json", {"mcpServers": {"mine": {**server, "toolExposure": {"spoil": "hidden"}}}})
    user.env["KIND"] = "tea"
    assert "--mcp mine" in try_commands(user, "pi", [])[1] and "mcp__mine__taste" not in model.requests[0].tools
    result = user.ok("run", "--harness=pi", "--mcp=mine", model.script(Call("mcp__mine__taste", {}), REPORT))
    assert (result["reply"], result["warnings"]) == ("tea mint", [])
    assert "mcp__mine__spoil" not in model.requests[-1].tools


@pytest.mark.full
def test_a_server_is_not_taken_for_a_process_that_a_command_has_left(user, model):
    server = install_server(user, "project/server.py")
    # The shell stays as the server's parent, as `npx` does.
    through_shell = {"command": "sh", "args": ["-c", f"{server} warm; true"]}
    give(user, "mine", mcpServers={"kitchen": through_shell})
    user.ok("spawn", "--id=api", "--harness=pi", "--role=mine")
    assert "warm" in user.ok("ask", "api", model.script(Call("mcp__kitchen__taste", {}), REPORT))["reply"]
    assert user.ok("hibernate", "api")["worker"]["state"] == "hibernated"
    user.ok("ask", "api", model.script(Shell("sleep 600 >/dev/null 2>&1 &"), Say("started")))
    assert "it has left sleep running" in user.fails("hibernate", "api")["error"]["message"]
