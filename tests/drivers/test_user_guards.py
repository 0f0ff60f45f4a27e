"""The user's hooks and deny rules hold in Claude Code and Codex workers, or else the spawn says so."""

import subprocess

import pytest

from tests.support.apis import Call, Say, Shell
from tests.support.dotfiles import GUARD, append, commit, hook_settings, link, outputs, trust_codex_hooks
from tests.support.marks import only_in_full
from tests.support.steps import REPORT, SKILL

REFUSED = "refused by my hook"
BOTH = pytest.mark.parametrize("harness", ["claude", "codex"])


def give_hook(user, harness, command, *, folder="", **more):
    name = {"claude": "settings.local.json" if folder else "settings.json", "codex": "hooks.json"}[harness]
    user.write(f"{folder}.{harness}/{name}", hook_settings(command, **more))
    if harness == "codex":
        trust_codex_hooks(user)


@BOTH
def test_a_linked_hook_refuses_and_the_other_dotfiles_stay_hidden(user, harness):
    user.write("dotfiles/hooks/lib.sh", GUARD)
    script = user.write("dotfiles/hooks/guard", '#!/bin/sh\n. "$(dirname "$(realpath "$0")")/lib.sh"', executable=True)
    link(user, f".{harness}/hooks/guard", link(user, "generations/current/guard", script))
    give_hook(user, harness, f"~/.{harness}/hooks/guard")
    private = [user.write(name, "private") for name in ("dotfiles/hooks/notes", ".ssh/id", ".codex/auth.json")]
    user.write(".codex/auth.json", {"note": "private"})
    for path in private[1:]:
        link(user, f".{harness}/skills/deep/er/{path.name}", path)
    reading = f"cat {' '.join(map(str, private))} ~/.{harness}/skills/deep/er/*; echo ran"
    (refused, read), warnings = outputs(user, harness, ["touch forbidden", reading])
    assert REFUSED in refused and not (user.repo / "forbidden").exists()
    assert "ran" in read and "private" not in read and warnings == []


@BOTH
@pytest.mark.full
@pytest.mark.parametrize(
    "flags", [["--permission-profile=trusted"], ["--role=reviewer"], ["--network=none", "--worktree"], ["--role=mine"]]
)
def test_a_hook_outside_the_harness_s_folder_holds_in_every_kind_of_worker(user, harness, flags):
    user.write(".config/agent-fleet/profiles/mine.md", "---\ntools: Bash(touch:*), Read\n---\nWork.")
    user.write("my tools/rules.py", "WORD = 'forbidden'")
    refusal = (
        f"import sys, rules\nif rules.WORD in sys.stdin.read():\n print({REFUSED!r}, file=sys.stderr); sys.exit(2)"
    )
    user.write("my tools/guard.py", refusal)
    user.env["MY_TOOLS"] = str(user.home / "my tools")
    give_hook(user, harness, 'python3 "$MY_TOOLS/guard.py"', timeout=20, statusMessage="Checking…")
    for _ in ("new", "resumed"):
        [refused], _ = outputs(user, harness, ["touch forbidden"], "--id=same", *flags)
        assert REFUSED in refused


@BOTH
@pytest.mark.full
@pytest.mark.parametrize("is_ignored", [True, False])
def test_a_project_s_hook_holds_in_a_private_workspace(user, harness, is_ignored):
    user.write(f"project/.{harness}/guard.sh", GUARD, executable=True)
    root = {"claude": '"$CLAUDE_PROJECT_DIR"', "codex": '"$(git rev-parse --show-toplevel)"'}[harness]
    give_hook(user, harness, f"{root}/.{harness}/guard.sh", folder="project/")
    commit(user, *([f".{harness}"] if is_ignored else []))
    for flags in (["--worktree"], []):
        (refused, allowed), warnings = outputs(user, harness, ["touch forbidden", "echo fine"], *flags)
        assert REFUSED in refused and "fine" in allowed and warnings == []


@BOTH
@pytest.mark.full
def test_a_project_s_hook_shows_nothing_outside_it_and_every_spawn_names_the_flag(user, harness):
    script = user.write("elsewhere/guard.sh", GUARD, executable=True)
    give_hook(user, harness, str(script), folder="project/")
    for _ in range(2):
        [read], warnings = outputs(user, harness, [f"cat {script}"])
        assert "No such file" in read and f"add --read {script}" in warnings[0] and "hook failed" in warnings[1]
    [refused], warnings = outputs(user, harness, ["touch forbidden"], f"--read={script}")
    assert REFUSED in refused and warnings == []


@pytest.mark.parametrize("where", ["a private workspace", *only_in_full("a linked worktree", "a subfolder")])
def test_claude_s_ignored_settings_and_instructions_apply(user, model, where):
    user.write("project/sub/secrets/key", "the secret")
    commit(user, "*.local.*")
    rules = ["Bash(touch:*)", "Read(~/*/sub/secrets/**)", f"Edit(/{user.repo}/sub/locked)"]
    user.write("project/.claude/settings.local.json", {"permissions": {"deny": rules[:1]}})
    user.write(".claude/settings.json", {"permissions": {"deny": rules[1:]}})
    user.write("project/CLAUDE.local.md", "My local rule.")
    user.write("CLAUDE.md", "A rule above the repository.")
    user.git("worktree", "add", user.home / "linked")
    cwd = {"a linked worktree": user.home / "linked", "a subfolder": user.repo / "sub"}.get(where, user.repo)
    sub = "." if where == "a subfolder" else "sub"
    steps = [
        Call("Bash", {"command": "touch made"}),
        Call("Read", {"file_path": f"{sub}/secrets/key"}),
        Call("Write", {"file_path": f"{sub}/locked", "content": "x"}),
    ]
    flags = [] if where == "a linked worktree" else ["--worktree"]
    user.ok("run", "--harness=claude", *flags, model.script(*steps, Say("done")), cwd=cwd)
    is_denied = ["denied" in request.tool_output for request in model.requests[1:]]
    assert is_denied == [True, True, bool(flags)]
    assert "A rule above" in model.requests[0].text
    assert ("My local rule." in model.requests[0].text) == bool(flags)


@pytest.mark.full
def test_a_worker_cannot_turn_off_claude_s_hooks_for_the_next(user):
    give_hook(user, "claude", str(user.write("guard", GUARD, executable=True)))
    user.write("project/.claude/settings.local.json", {"disableAllHooks": True})
    [refused], [warning] = outputs(user, "claude", ["touch forbidden"])
    assert REFUSED in refused and "despite disableAllHooks" in warning


@BOTH
@pytest.mark.full
def test_a_hook_that_guards_a_path_in_the_checkout_guards_the_workspace_or_says_that_it_cannot(user, harness):
    script = user.write("guard", f"#!/bin/sh\n! grep -q {user.repo}/other", executable=True)
    give_hook(user, harness, f'if grep -q "$HOME/project/locked"; then echo {REFUSED} >&2; exit 2; fi; {script}')
    worker = user.ok("spawn", f"--harness={harness}", "--worktree", "--id=one")
    assert ["names your checkout" in warning for warning in worker["warnings"]] == [True]
    task = user.model.script(Shell(f"touch {worker['worker']['cwd']}/locked"), REPORT)
    assert REFUSED in user.ok("ask", "one", task)["reply"]


@pytest.mark.full
def test_claude_s_hook_without_a_shell_holds(user):
    user.write("project/local/guard.sh", GUARD)
    commit(user, "local")
    give_hook(user, "claude", "sh", args=["${CLAUDE_PROJECT_DIR}/local/guard.sh"])
    refused, allowed = outputs(user, "claude", ["touch forbidden", "echo fine"], "--worktree")[0]
    assert REFUSED in refused and "fine" in allowed


@pytest.mark.full
def test_a_hook_in_codex_s_config_holds_only_while_it_is_as_the_user_trusted_it(user):
    script = user.write("guard", GUARD, executable=True)
    table = f'[[hooks.PreToolUse]]\n[[hooks.PreToolUse.hooks]]\ntype = "command"\ncommand = "{script} first"'
    append(user, ".codex/config.toml", table)
    [output], [warning] = outputs(user, "codex", ["echo forbidden"])
    assert REFUSED not in output and "trust it with /hooks" in warning
    trust_codex_hooks(user)
    assert REFUSED in outputs(user, "codex", ["echo forbidden"])[0][0]
    config = user.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(" first", " second"))
    [output], [warning] = outputs(user, "codex", ["echo forbidden"])
    assert REFUSED not in output and "does not trust it as it is now" in warning


@pytest.mark.full
def test_codex_s_rules_hold_in_a_private_workspace(user, model):
    rule = 'prefix_rule(pattern=["{}"], decision="{}")\n'
    user.write("project/deploy", "#!/bin/sh\necho deployed", executable=True)
    user.write("project/.codex/rules/team.rules", rule.format("id", "forbidden"))
    commit(user, "mine.rules", "AGENTS.override.md")
    user.write("project/.codex/rules/mine.rules", rule.format("touch", "forbidden"))
    user.write("project/AGENTS.override.md", "My local rule.")
    user.write(".codex/AGENTS.md", "My global rule.")
    link(user, ".codex/rules/linked.rules", user.write("dotfiles/a.rules", rule.format("mkdir", "prompt")))
    link(user, ".codex/rules/key.rules", user.write(".ssh/id", "# private"))
    commands = ["id", "touch a", "mkdir b", "rm -rf c; cat ~/.codex/rules/*"]
    told, warnings = outputs(user, "codex", commands, "--worktree")
    assert ["reject" in output.lower() for output in told] == [True, True, True, False]
    assert "private" not in told[-1] and warnings == []
    assert "My local rule." in model.requests[0].text and "My global rule." in model.requests[0].text


@pytest.mark.full
def test_a_codex_plugin_s_skills_and_hooks_carry_over(user, model):
    plugins = [{"name": "kit", "source": {"source": "local", "path": "./kit"}}]
    user.write("market/.agents/plugins/marketplace.json", {"name": "market", "plugins": plugins})
    user.write("market/kit/.codex-plugin/plugin.json", {"name": "kit", "version": "1.0.0"})
    user.write("market/kit/skills/plugged/SKILL.md", SKILL.format("plugged"))
    user.write("market/kit/hooks/hooks.json", hook_settings("${PLUGIN_ROOT}/guard"))
    user.write("market/kit/guard", GUARD, executable=True)
    for arguments in (["marketplace", "add", user.home / "market"], ["add", "kit@market"]):
        subprocess.run(["codex", "plugin", *arguments], env=user.env, cwd=user.home, check=True)
    trust_codex_hooks(user)
    [refused], warnings = outputs(user, "codex", ["touch forbidden"])
    assert REFUSED in refused and warnings == [] and "plugged/SKILL.md" in model.requests[0].text


@pytest.mark.full
@pytest.mark.parametrize("file", [".codex/config.toml", "project/.codex/config.toml"])
def test_codex_s_filters_for_variables_apply_and_the_key_stays_hidden(user, file):
    (user.repo / ".codex").mkdir()
    append(user, file, '[shell_environment_policy.filters]\n"DROPPED_*" = "exclude"')
    [output], _ = outputs(user, "codex", ["env"], "--env=DROPPED_ONE=1", "--env=KEPT_ONE=1")
    assert "KEPT_ONE" in output and "DROPPED_ONE" not in output and "SCRIPTED_KEY" not in output
