"""A guard gets the files, variables and home that its script uses, or else every spawn says why it may not hold."""

import subprocess

import pytest

from tests.support.dotfiles import commit, hook_settings, link, outputs, trust_codex_hooks
from tests.support.guards import try_commands
from tests.support.marks import only_in_full

REFUSE = "{ echo refused >&2; exit 2; }"
BOTH = pytest.mark.parametrize("harness", ["claude", *only_in_full("codex")])
PYTHON = """#!/usr/bin/env python3
import json, os, sys
from pathlib import Path
try:
    text = sys.stdin.read()
    %s
except Exception:
    sys.exit(0)
if is_refused:
    print("refused", file=sys.stderr)
    sys.exit(2)
"""
PLUGINS = {
    "pi": (
        ".pi/agent/extensions/guard.ts",
        'export default (pi) => pi.on("tool_call", async (e) => refuses(e.input) ? { block: true } : undefined);',
    ),
    "opencode": (
        ".config/opencode/plugins/guard.js",
        "export const G = async () => ({\n"
        '"tool.execute.before": async (_, o) => { if (refuses(o.args)) throw Error(); } });',
    ),
}
PLUGIN = """import fs from "node:fs"; import os from "node:os"; import path from "node:path";
const folder = process.env.XDG_CONFIG_HOME ?? path.join(os.homedir(), ".config");
let words = [process.env.GUARD_WORD ?? "none"];
try { words.push(...JSON.parse(fs.readFileSync(path.join(os.homedir(), ".pi", "words.json"), "utf8"))); } catch {}
try { words.push(fs.readFileSync(`${folder}/guard/word`, "utf8")); } catch {}
function refuses(input) {
  try { fs.appendFileSync(os.homedir() + "/%s.log", "x"); } catch { return false; }
  return [...words, path.join(os.homedir(), "shared/prod")].some((word) => input.command?.includes(word));
}
"""


def give_hooks(user, harness, commands, *, folder="", **more):
    settings = hook_settings("") | more
    settings["hooks"]["PreToolUse"][0]["hooks"] = [{"type": "command", "command": each} for each in commands]
    name = {"claude": "settings.local.json" if folder else "settings.json", "codex": "hooks.json"}[harness]
    user.write(f"{folder}.{harness}/{name}", settings)
    if harness == "codex":
        trust_codex_hooks(user)


def script(user, name, text):
    user.write(name, text if text.startswith("#!") else f"#!/bin/bash\n{text}\nexit 0\n", executable=True)
    return f"~/{name}"


@BOTH
def test_a_hook_gets_its_data_its_variables_and_a_place_for_its_log(user, harness):
    own = f".{harness}"
    user.write(".config/guard/words.txt", "listed\n")
    link(user, f"{own}/more.txt", user.write("dotfiles/more.txt", "linked\n"))
    user.write(f"{own}/words.json", ["loaded"])
    log = user.write(f"{own}/logs/pre.log", "an earlier conversation\n")
    script(user, ".config/hooks.d/1.sh", f"grep -q looped && {REFUSE}")
    script(user, ".config/g/x.sh", f"grep -q defaulted && {REFUSE}")
    user.env["STRICT_GUARD"] = "1"
    texts = [
        f'grep -q -f "$HOME/.config/guard/words.txt" && {REFUSE}',
        f'LIST=~/{own}/more.txt\ngrep -qf "$LIST" && {REFUSE}',
        PYTHON % f'is_refused = json.loads((Path.home() / "{own}" / "words.json").read_text())[0] in text',
        'i=$(cat); for f in ~/.config/hooks.d/*.sh; do [ -x "$f" ] || continue; echo "$i" | "$f" || exit $?; done',
        f"set -e\ndate >> ~/{own}/hooks/audit.log\nif grep -q logged; then {REFUSE}; fi",
        PYTHON % f'open(os.path.expanduser("~/{own}/logs/pre.log"), "a").write(text); is_refused = "noted" in text',
        f'[ -n "$STRICT_GUARD" ] || exit 0\ngrep -q switched && {REFUSE}',
    ]
    commands = [script(user, f"{own}/hooks/{number}", text) for number, text in enumerate(texts)]
    give_hooks(user, harness, [*commands, '"${XDG_CONFIG_HOME:-$HOME/.config}/g/x.sh"'])
    words = ["listed", "linked", "loaded", "looped", "logged", "noted", "switched", "defaulted", "free"]
    ran, warnings = try_commands(user, harness, words, "--id=same")
    assert ran == ["free"] and "private copy" in warnings and "hold" not in warnings and "failed" not in warnings
    assert log.read_text() == "an earlier conversation\n" and not (user.home / own / "hooks/audit.log").exists()
    [refused, read], _ = outputs(user, harness, ["echo logged", f"cat {log} ~/{own}/logs/*"], "--id=same")
    assert "refused" in refused and "earlier" not in read


@pytest.mark.full
@BOTH
def test_a_hook_protects_a_path_in_the_home_by_either_of_its_names(user, harness):
    files = [user.write(f"shared/{name}/db", "precious") for name in ("prod", "logged", "resolved", "free")]
    user.write("rules.txt", "~/shared/resolved")
    resolving = (
        'rule = Path(open(os.path.expanduser("~/rules.txt")).read()).expanduser().resolve()\n'
        '    is_refused = rule in Path(json.loads(text)["tool_input"]["command"][3:]).expanduser().resolve().parents'
    )
    logging = f'set -e; date >> ~/guard.log; if grep -qF "$HOME/shared/logged"; then {REFUSE}; fi'
    inline = f'if grep -qF "$HOME/shared/prod"; then {REFUSE}; fi'
    give_hooks(user, harness, [inline, script(user, "a", logging), script(user, "b", PYTHON % resolving)])
    flags = ["--id=same", f"--write={user.home}/shared"]
    [home], warnings = outputs(user, harness, ["echo; echo $HOME"], *flags)
    by_own_home = [f"rm {home.split()[-1]}/{file.relative_to(user.home)}" for file in files[:3]]
    outputs(user, harness, [*(f"rm {file}" for file in files), *by_own_home], *flags)
    assert [file.exists() for file in files] == [True, True, True, False]
    assert "hold" not in str(warnings)


@pytest.mark.full
@BOTH
def test_secrets_and_what_a_hook_protects_stay_hidden_and_every_spawn_names_the_flag(user, harness):
    names = ["Private/diary.txt", ".ssh/id", ".claude/history.jsonl", ".claude/projects/a/b.txt", "notify.conf"]
    files = [user.write(name, "PASSWORD=private12345\n" if "notify" in name else "private") for name in names]
    user.env["GUARD_TOKEN"] = "private12345"
    reading = " ".join(f"~/{name}" for name in names[1:4])
    text = f'KEPT=(~/{names[0]}); cat {reading} >/dev/null; . ~/notify.conf\n[ "$GUARD_TOKEN" = "${{PASSWORD:-x}}" ] &&'
    give_hooks(user, harness, [script(user, "guard", f"{text} {REFUSE}")])
    for _ in range(2):
        [read], warnings = outputs(user, harness, [f"cat {' '.join(map(str, files))}; env; cat /proc/*/cmdline"])
        assert "private1" not in read and read.count("No such file") >= len(files)
        assert f"add --read {files[-1]}" in str(warnings) and "add --env GUARD_TOKEN" in str(warnings)
        assert len(warnings) == 5 and "diary" not in str(warnings)
    [refused], warnings = outputs(user, harness, ["true"], f"--read={files[-1]}", "--env=GUARD_TOKEN")
    assert "refused" in refused and len(warnings) == 3


@pytest.mark.full
@BOTH
def test_a_script_that_a_worker_can_write_is_given_nothing_without_a_flag(user, harness):
    words = user.write("words.txt", "listed\n")
    user.env["MY_SWITCH"] = "on"
    text = f'[ -n "$MY_SWITCH" ] && grep -qf ~/words.txt && {REFUSE}'
    script(user, "project/guard.sh", text)
    give_hooks(user, harness, [script(user, "own.sh", "exec ./guard.sh")])
    [read], warnings = outputs(user, harness, [f"cat {words}; env"])
    assert "No such file" in read and "MY_SWITCH" not in read
    assert [warning.rpartition(": ")[2] for warning in warnings] == ["add --env MY_SWITCH", f"add --read {words}"]
    assert try_commands(user, harness, ["listed", "free"], "--env=MY_SWITCH", f"--read={words}") == (["free"], "")


@pytest.mark.full
@BOTH
def test_an_uncommitted_edit_to_a_hook_holds_in_a_private_workspace(user, harness):
    script(user, "project/hooks/guard.sh", f"grep -q committed && {REFUSE}")
    give_hooks(user, harness, ['"$(git rev-parse --show-toplevel)/hooks/guard.sh"'], folder="project/")
    commit(user)
    script(user, "project/hooks/guard.sh", f"grep -qE 'committed|edited' && {REFUSE}")
    ran, warnings = try_commands(user, harness, ["committed", "edited", "free"], "--worktree")
    assert ran == ["free"] and "hook" not in warnings


@pytest.mark.full
def test_a_hook_gets_the_variables_of_claude_s_local_settings_but_they_show_nothing(user):
    script(user, "project/guard.sh", f'[ -n "$WORD" ] || exit 0\ngrep -q "$WORD" && {REFUSE}')
    commit(user, "*.local.json")
    private = user.write("diary.txt", "private")
    give_hooks(user, "claude", [script(user, "own.sh", 'cat "$LIST" "$MY_KEY"')])
    env = {"WORD": "chosen", "LIST": str(private), "MY_KEY": "private12345"}
    give_hooks(user, "claude", ["$CLAUDE_PROJECT_DIR/guard.sh"], folder="project/", env=env)
    (refused, read), warnings = outputs(user, "claude", ["echo chosen", f"cat {private}"], "--worktree")
    assert "refused" in refused and "No such file" in read
    assert "add --env MY_KEY=VALUE" in str(warnings) and f"add --read {private}" in str(warnings)


@pytest.mark.full
def test_a_log_that_has_no_private_copy_gets_a_warning_whose_fix_works(user):
    log = user.write("logs/audit.log", "")
    give_hooks(user, "claude", [script(user, "guard", f"set -e; date >> {log}; if grep -q logged; then {REFUSE}; fi")])
    assert f"cannot write {log}: add --write {log}" in try_commands(user, "claude", [])[1]
    assert try_commands(user, "claude", ["logged", "free"], f"--write={log}") == (["free"], "")


@pytest.mark.full
@pytest.mark.parametrize("harness", PLUGINS)
def test_a_plugin_gets_what_it_uses_and_a_path_that_it_cannot_protect_is_named(user, harness):
    name, export = PLUGINS[harness]
    user.write(name, PLUGIN % name + export)
    user.write(".pi/words.json", ["loaded"])
    user.write(".config/guard/word", "configured")
    user.write("shared/prod/db", "")
    user.env["GUARD_WORD"] = "exported"
    ran, warnings = try_commands(user, harness, ["loaded", "configured", "exported", "free"])
    assert ran == ["free"] and "hold" not in warnings
    _, warnings = try_commands(user, harness, [], f"--write={user.home}/shared")
    assert f"it finds {user.home}/shared/prod by way of the home" in warnings


ORDINARY = {
    "format.sh": """#!/usr/bin/env bash
set -euo pipefail
cd "$CLAUDE_PROJECT_DIR"
file=$(jq -r '.tool_input.file_path // empty' 2>/dev/null || true)
log=$(mktemp "${TMPDIR:-/tmp}/hook.XXXXXX"); echo "${TERM:-} $PWD" >> /tmp/hook.log
if [[ "$file" =~ \\.(ts|js)$ && -f package.json ]]; then npx prettier --write "$file" >"$log" 2>&1; fi
[ 3 -gt 2 ] && (( 3 > 2 )) && [[ b > a ]]
cat >/dev/null <<END
Use a -> b, and not <this> or ~/Private/diary.txt
$HOME/Private/diary.txt
END
awk '
  $1 > limit { print }
' </dev/null
""",
    "protect.py": '''#!/usr/bin/env python3
"""Refuses to touch ~/Private/diary.txt and keys."""
import json, os, re, sys
PROTECTED = [
    ".env",
    "~/.ssh/id",
    os.path.expanduser("~/Private/diary.txt"),
]
SECRETS = {"aws": r"AKIA[0-9A-Z]{16}", "file": os.path.expanduser("~/.aws/credentials")}
command = json.load(sys.stdin)["tool_input"].get("command", "")
sys.exit(2 if any(each in command for each in PROTECTED) else 0)
''',
}


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--worktree"], ["--permission-profile=review-readonly"]])
def test_ordinary_hooks_get_no_warning(user, flags):
    for name in ("Private/diary.txt", ".ssh/id", ".aws/credentials"):
        user.write(name, "private")
    user.env |= {"TERM": "xterm", "XDG_CONFIG_HOME": str(user.home / ".config")}
    give_hooks(user, "claude", [script(user, f".claude/hooks/{name}", text) for name, text in ORDINARY.items()])
    commands = [f"cat {user.home}/Private/diary.txt", f"cat {user.home}/Private/*"]
    (refused, read), warnings = outputs(user, "claude", commands, *flags)
    assert "hook error" in refused and "No such file" in read and warnings == []


@pytest.mark.full
def test_the_hook_of_a_claude_plugin_gets_its_data_and_its_variables(user):
    market = {"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    user.write("market/.claude-plugin/marketplace.json", market)
    user.write("market/kit/.claude-plugin/plugin.json", {"name": "kit", "version": "1.0.0"})
    user.write("market/kit/hooks/hooks.json", hook_settings("${CLAUDE_PLUGIN_ROOT}/guard"))
    script(user, "market/kit/guard", f'[ -n "$STRICT_GUARD" ] && grep -qf ~/.config/words && {REFUSE}')
    user.write(".config/words", "listed\n")
    user.env["STRICT_GUARD"] = "1"
    for arguments in (["marketplace", "add", user.home / "market"], ["install", "kit@market"]):
        subprocess.run(["claude", "plugin", *arguments], env=user.env, cwd=user.home, check=True)
    assert try_commands(user, "claude", ["listed", "free"]) == (["free"], "")
