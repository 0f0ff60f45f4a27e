"""The hook runner applies a role's rules to a tool call, whatever its harness calls that tool."""

import json
import subprocess

import pytest

from fleet.config.syntax import shipped
from fleet.entry_points import Script, script_command

PATCH = "*** Begin Patch\n*** Update File: open.txt\n*** Add File: locked/new.txt\n*** End Patch"


def before_tool(folder, name, tool_input, *, rules=(), hooks=()):
    settings = {
        "phases": {"before_tool": [{"command": command, "timeout": 60, "tools": []} for command in hooks]},
        "rules": [[{"tool": tool, "given": given, "allow": False} for tool, given in rules]],
        "tools": None,
        "servers": ["fleet"],
        "conventions": shipped("harnesses", "shared/hooks"),
        "cwd": str(folder),
    }
    (folder / "hooks.json").write_text(json.dumps(settings))
    event = json.dumps({"tool_name": name, "tool_input": tool_input})
    command = [*script_command(Script.HOOK), folder / "hooks.json", "before_tool"]
    done = subprocess.run(command, input=event, capture_output=True, text=True, env={})
    return done.returncode, done.stderr.strip()


@pytest.mark.parametrize(
    ("name", "tool_input", "refused"),
    [
        ("bash", {"command": "ls && rm x"}, "Bash for `rm x`"),
        ("Bash", {"command": "ls"}, None),
        ("edit", {"filePath": "locked/a"}, "Edit for `locked/a`"),
        ("edit", {"path": "open.txt"}, None),
        ("apply_patch", {"command": PATCH}, "Edit for `locked/new.txt`"),
        ("patch", {"patchText": PATCH}, "Edit for `locked/new.txt`"),
        ("fleet_spawn", {}, "mcp__fleet__spawn"),
    ],
)
def test_a_rule_holds_under_each_name_of_its_tool(tmp_path, name, tool_input, refused):
    rules = [("Bash", "rm *"), ("Edit", "locked/*"), ("mcp__fleet__spawn", "*")]
    expected = (2, f"your role may not use {refused}") if refused else (0, "")
    assert before_tool(tmp_path, name, tool_input, rules=rules) == expected


def test_a_hook_gets_its_folder_and_the_first_refusal_stops_the_rest(tmp_path):
    hooks = ['echo "$CLAUDE_PROJECT_DIR"; exit 3', "echo second; exit 4"]
    expected = (2, f"a before_tool hook failed (exit status 3): {tmp_path}")
    assert before_tool(tmp_path, "read", {"path": "a"}, hooks=hooks) == expected


def test_a_hook_that_fails_without_output_is_reported_without_a_colon(tmp_path):
    expected = (2, "a before_tool hook failed (exit status 3)")
    assert before_tool(tmp_path, "read", {"path": "a"}, hooks=["exit 3"]) == expected
