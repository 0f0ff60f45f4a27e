"""Nothing that a worker or a cloned repository can write widens a sandbox, or drops a guard of the user's."""

import json
import os
import re

import pytest
import yaml

from fleet.drivers.outside_commands import editable_file_of
from fleet.shim.write_files import write_files
from tests.support.apis import Call
from tests.support.dotfiles import GUARD, hook_settings, install_server, link, outputs
from tests.support.driver_setup import Home
from tests.support.steps import REPORT

SECRET = "the-secret"


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path, {"MY_TOKEN": SECRET, "HF_TOKEN": SECRET, "OPENAI_API_KEY": "usual"})


def has_secret(setup):
    """Return whether the secret reaches the worker in a file, in a variable, or in a path that is shown."""
    shown = (file for path in setup.shown for file in (path, *path.rglob("*")) if file.is_file())
    contents = (file.read_text(errors="replace") for file in shown if not file.is_symlink())
    texts = [*setup.files.values(), *setup.env.values(), *contents]
    return any(SECRET in text for text in texts)


@pytest.mark.parametrize(
    ("harness", "name", "text"),
    [
        ("claude", "settings.json", '{"apiKeyHelper": "cat HOME/private"}'),
        ("claude", "settings.json", '{"env": {"NODE_EXTRA_CA_CERTS": "HOME/private"}}'),
        ("codex", "config.toml", 'model_instructions_file = "HOME/private"'),
        ("codex", "config.toml", 'model_providers.openai.env_key = "MY_TOKEN"'),
        ("codex", "config.toml", 'model_providers.openai.auth = {command = "cat", args = ["HOME/private"]}'),
        ("pi", "models.json", '{"providers": {"mine": {"apiKey": "!cat HOME/private"}}}'),
        ("pi", "models.json", '{"providers": {"mine": {"apiKey": "$MY_TOKEN"}}}'),
        ("pi", "settings.json", '{"defaultProvider": "huggingface"}'),
        ("opencode", "opencode.json", '{"username": "{file:HOME/private}"}'),
        ("opencode", "opencode.json", '{"username": "{env:MY_TOKEN}"}'),
        ("opencode", "opencode.json", '{"provider": {"mine": {"env": ["MY_TOKEN"]}}}'),
        ("hermes", "config.yaml", "model: {api_key_env: MY_TOKEN}"),
    ],
)
@pytest.mark.every_harness
def test_the_users_settings_bring_a_secret_only_if_the_worker_cannot_edit_them(home, harness, name, text):
    home.write("private", SECRET)
    file = home.write(f"own/{name}", text.replace("HOME", str(home.home)))
    assert has_secret(home.configure(harness))
    file.symlink_to(file.rename(home.home / "app" / name))
    setup = home.configure(harness)
    assert not has_secret(setup)
    assert setup.warnings or setup.withheld_variables or home.home / "private" in setup.expected


@pytest.mark.parametrize(
    ("harness", "name", "settings"),
    [
        ("claude", ".claude/settings.json", hook_settings("python3 local.py")),
        ("pi", ".pi/settings.json", {"extensions": ["../local.py"]}),
        ("opencode", "opencode.json", {"plugin": ["./local.py"]}),
        ("opencode", "opencode.json", {"instructions": ["local.py"]}),
        ("gemini", ".gemini/settings.json", {"policyPaths": ["local.py"]}),
    ],
)
@pytest.mark.every_harness
def test_an_ignored_file_is_copied_only_if_the_user_names_it_and_it_is_no_secret(home, harness, name, settings):
    file = home.write("app/local.py", SECRET)
    home.write(f"clone/{name}", settings)
    assert not has_secret(home.configure(harness, is_private=True))
    home.write(f"app/{name}", settings)
    assert has_secret(home.configure(harness, is_private=True))
    file.symlink_to(file.rename(home.home / "app/.env"))
    setup = home.configure(harness, is_private=True)
    assert not has_secret(setup) and "`copy`" in str([setup.warnings, setup.left_behind])


@pytest.mark.parametrize("target", [".npmrc", ".git/config"])
def test_a_link_among_the_ignored_instructions_does_not_copy_a_credential(home, target):
    link(home, "app/CLAUDE.local.md", home.write(f"app/{target}", SECRET))
    assert not has_secret(home.configure("claude", is_private=True))


@pytest.mark.parametrize("folder", ["skills/cloned", "plugins/marketplaces/m", "plugins/cache/m/p/1"])
def test_a_link_in_what_somebody_else_published_is_not_followed(home, folder):
    home.write("own/skills/cloned/.git/HEAD", "")
    home.write("own/plugins/installed_plugins.json", {"version": 2})
    home.write("own/plugins/known_marketplaces.json", {"m": {"installLocation": "plugins/marketplaces/m"}})
    link(home, f"own/{folder}/docs", home.write("Documents/diary", SECRET).parent)
    setup = home.configure("claude")
    assert not has_secret(setup) and (home.home / "own/skills/cloned/docs" in setup.expected) == ("skills" in folder)


def test_a_backup_of_the_config_is_not_taken_for_a_plugins_settings(home):
    home.write("own/opencode.json", {"plugin": ["guard"]})
    of_plugin = home.write("own/opencode-guard.json", {})
    for name in ("opencode.old.json", "opencode-backup.json"):
        home.write(f"own/{name}", {"apiKey": SECRET})
    setup = home.configure("opencode")
    assert of_plugin in setup.shown and not has_secret(setup)


def test_a_private_workspace_cannot_turn_off_the_hooks_of_the_users_checkout(home):
    home.write("app/.claude/settings.local.json", hook_settings("exit 2"))
    home.write("clone/.claude/settings.json", {"disableAllHooks": True})
    setup = home.configure("claude", is_private=True)
    assert json.loads(setup.files["fleet-settings.json"])["disableAllHooks"] is False
    assert "despite disableAllHooks" in setup.warnings[0]


def test_a_copy_of_the_users_rules_in_a_project_does_not_replace_them(home):
    rule = 'prefix_rule(pattern=["rm"], decision="forbidden")'
    for name in ("own/rules/mine.rules", "app/.codex/rules/copy.rules"):
        home.write(name, rule)
    assert rule in home.configure("codex").files.values()


def test_a_deny_rule_of_hermes_follows_the_checkout_into_a_private_workspace(home):
    home.write("own/config.yaml", {"approvals": {"deny": ["rm ~/app/db*"]}})
    settings = yaml.safe_load(home.configure("hermes", is_private=True).files["config.yaml"])
    assert settings["approvals"]["deny"] == ["rm ~/app/db*", f"rm {home.home}/clone/db*"]


@pytest.mark.parametrize(
    ("harness", "name"), [("gemini", "policies/a.toml"), ("pi", "extensions/a.ts"), ("opencode", "plugins/a.js")]
)
@pytest.mark.every_harness
def test_a_guard_that_has_the_checkouts_path_in_it_is_reported_in_a_private_workspace(home, harness, name):
    home.write(f"own/{name}", f"{home.home}/app/db".replace("/", r"\/"))
    assert home.configure(harness).warnings == []
    assert "names your checkout" in home.configure(harness, is_private=True).warnings[0]


def test_a_loop_of_links_or_a_comment_among_the_servers_does_not_stop_a_spawn(home):
    (home.home / "app/.codex").symlink_to(".codex")
    home.write("app/.claude/settings.json", {"permissions": {"deny": ["Read(/.codex/x)"]}})
    home.write("app/.pi/mcp.json", {"mcpServers": {"//": "Ask before you add one."}})
    assert [home.configure(harness).warnings for harness in ("claude", "codex", "pi")] == [[], [], []]


def test_a_folder_in_place_of_a_link_is_moved_aside(home):
    rules = home.write("files/rules/0.rules", "mine").parent
    home.write("state/rules/notes", "the worker's")
    write_files({"folders": [], "files": {}, "links": [[str(home.home / "state"), "rules", str(rules)]]})
    assert (home.home / "state/rules/0.rules").read_text() == "mine"
    assert [file.read_text() for file in home.home.glob("state/.set-aside-*/rules/*")] == ["the worker's"]


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_resume_puts_back_the_guard_that_a_worker_replaced(user, harness):
    user.write(".codex/rules/mine.rules", 'prefix_rule(pattern=["touch"], decision="forbidden")')
    user.write(".claude/hooks/guard", GUARD, executable=True)
    user.write(".claude/settings.json", hook_settings("~/.claude/hooks/guard"))
    replaced = {"claude": "~/.claude", "codex": "~/.codex/rules"}[harness]
    [output], _ = outputs(
        user, harness, [f"unlink {replaced} && mkdir {replaced} && echo replaced $((6*7))"], "--id=w1"
    )
    assert "replaced 42" in output
    outputs(user, harness, ["touch forbidden"], "--id=w1")
    assert not (user.repo / "forbidden").exists()


@pytest.mark.full
@pytest.mark.parametrize("name", [".codex/config.toml", ".pi/agent/models.json", ".config/opencode/opencode.json"])
def test_a_worker_on_the_users_dotfiles_needs_a_flag_for_the_key_and_cannot_swap_in_another_file(user, name):
    harness = next(each for each in ("codex", "pi", "opencode") if each in name)
    in_project = (user.home / name).rename(user.repo / "settings")
    link(user, name, in_project)
    assert "--env SCRIPTED_KEY" in user.cli("run", f"--harness={harness}", "--timeout=30", "Hello.").stderr
    [output], warnings = outputs(user, harness, ["echo $((6*7))"], "--env=SCRIPTED_KEY")
    assert "42" in output and warnings == []
    in_project.symlink_to(in_project.rename(user.home / "private"))
    assert f"--read {user.home}/private" in str(user.fails("spawn", f"--harness={harness}"))


def test_a_private_workspace_gets_what_ignored_instructions_import_and_only_the_rest_is_named(home):
    for name in ("app", "clone"):
        home.write(f"{name}/CLAUDE.md", "@team.md")
    home.write("app/CLAUDE.local.md", "@notes.md @~/personal.md @.env")
    for name in ("app/team.md", "app/notes.md", "personal.md", "app/.env"):
        home.write(name, f"From {name}")
    setup = home.configure("claude", is_private=True, granted_reads=[home.home / "personal.md"])
    imported = {text for text in setup.files.values() if text.startswith("From")}
    assert imported == {"From app/team.md", "From app/notes.md", "From personal.md"}
    assert list(setup.left_behind) == [str(home.home / "app/.env")]
    assert not [path for path in setup.expected if path.is_relative_to(home.home / "app")]


def test_claudes_memory_is_named_and_a_rejected_server_is_not(home):
    home.write("app/.mcp.json", {"mcpServers": {"rejected": {"command": "true"}}})
    home.write("app/.claude/settings.local.json", {"disabledMcpjsonServers": ["rejected"]})
    home.write(f"own/projects/{re.sub('[/_.]', '-', str(home.home))}-app/memory/MEMORY.md", "")
    [what] = home.configure("claude").left_behind
    assert "memory" in what


def test_a_policy_of_gemini_that_asks_is_reported(home):
    home.write("own/policies/a.toml", 'decision = "ask_user"')
    assert "every request is approved" in home.configure("gemini").warnings[0]


@pytest.mark.full
def test_the_keys_in_a_skills_folder_stay_hidden_until_they_are_granted(user):
    keys = user.write("skills/mine/.env", "KIND=mint")
    link(user, ".claude/skills/mine", keys.parent)
    [output], [warning] = outputs(user, "claude", ["cat ~/.claude/skills/mine/.env"])
    assert "mint" not in output and f"\n  - a file (--read {keys})" in warning
    assert "mint" in outputs(user, "claude", ["cat ~/.claude/skills/mine/.env"], f"--read={keys}")[0][0]


@pytest.mark.full
def test_a_server_starts_from_a_shell_command_or_a_wrapper_whose_token_is_redacted(user, model):
    install_server(user, "mcp/server.py")
    install_server(user, "other/server.py")
    user.write(".config/mine/env", "export MY_TOKEN=opensesame99; export FLAVOUR=$MY_TOKEN")
    script = "#!/bin/sh\n. ~/.config/mine/env\nexec python3 ~/other/server.py cake"
    servers = {
        "inline": {"command": "bash", "args": ["-c", "cd ~/mcp && python3 server.py tea"]},
        "wrapped": {"command": str(user.write("wrappers/run", script, executable=True))},
    }
    user.write(".claude.json", {"mcpServers": servers})
    task = model.script(Call("mcp__inline__taste", {}), Call("mcp__wrapped__taste", {}), REPORT)
    result = user.ok("run", "--harness=claude", "--mcp=inline", "--mcp=wrapped", task)
    assert "tea None" in model.requests[-1].text and "cake opensesame99" in model.requests[-1].text
    assert "cake" in result["reply"] and "opensesame99" not in result["reply"] and result["warnings"] == []


@pytest.mark.parametrize(
    ("harness", "name", "settings"),
    [
        ("pi", "models.json", {"providers": {"mine": {"baseUrl": "https://mine.test/v1", "apiKey": "$MY_TOKEN"}}}),
        ("opencode", "opencode.json", {"provider": {"mine": {"options": {"baseURL": "https://mine.test/v1"}}}}),
    ],
)
def test_the_model_may_name_a_custom_provider_from_settings_that_the_worker_can_edit(home, harness, name, settings):
    link(home, f"own/{name}", home.write(f"app/{name}", settings))
    setup = home.configure(harness, model="mine/small")
    assert [endpoint.url for endpoint in setup.endpoints] == ["https://mine.test/v1"]
    assert not has_secret(setup)


def test_a_login_command_is_editable_if_its_script_uses_a_file_of_the_project(home):
    setup = home.configure("none")
    script = home.write("bin/login", f"#!/bin/sh\n. {home.home}/app/settings.sh\n")
    script.chmod(0o700)
    assert editable_file_of(setup, f"{script} --json") == home.home / "app/settings.sh"


def test_a_key_command_may_name_a_stream_that_is_a_pipe(home):
    reading_end, writing_end = os.pipe()
    with open(reading_end), open(writing_end, "w"):
        script = home.write("bin/key", f"#!/bin/sh\necho {SECRET} || echo failed >/dev/fd/{writing_end}\n")
        script.chmod(0o700)
        setup = home.configure("claude", files={"settings.json": {"apiKeyHelper": str(script)}})
        assert editable_file_of(setup, str(script)) is None
    assert SECRET in setup.secrets and not setup.warnings
