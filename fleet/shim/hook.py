"""Runs a role's hooks in the sandbox, as `hook.py FILE PHASE...` with the event as JSON on standard input.

Before a tool call it also applies the role's limits. If a hook fails or a limit forbids the call, it says why on
standard error, and exits with 2.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
from fnmatch import fnmatchcase

# Importing `typing` for this would slow every tool call.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.wire import Json
    from fleet.wire_types import HookFile

FAILED = 2
_OUTPUT_BYTES = 4000
# For each tool that a role's limits apply to here, this is its word in the role's `tools`.
_TOOL_WORDS = {
    "Bash": "execute_bash",
    "Edit": "fs_write",
    "Write": "fs_write",
    "NotebookEdit": "fs_write",
    "Read": "fs_read",
}


def main(file: str, *phases: str) -> None:
    """Run the hooks of these phases on the event that is on standard input, and exit with 2 if any objects."""
    with open(file, "rb") as opened:
        hooks: HookFile = json.load(opened)
    event = json.loads(sys.stdin.buffer.read() or "{}")
    with contextlib.suppress(OSError):
        os.chdir(hooks["cwd"])
    if "tool_name" in event:
        event = _normalise_tool_call(hooks, event)
    event["cwd"] = hooks["cwd"]
    problems = [_objection(hooks, event)] if "before_tool" in phases else []
    for phase in phases:
        stops_at_first_problem = phase.startswith("before_") or phase == "on_start"
        for hook in hooks["phases"].get(phase, []):
            if stops_at_first_problem and any(problems):
                break
            if not hook["tools"] or event.get("tool_name") in hook["tools"]:
                problems.append(_run_hook(hooks, hook, {**event, "hook_event_name": phase}))
    if any(problems):
        print(*filter(None, problems), sep="\n", file=sys.stderr)
        sys.exit(FAILED)


def _normalise_tool_call(hooks: HookFile, event: Json) -> Json:
    """Return a harness's tool call in the one form that hooks and rules expect, with the `paths` that it acts on."""
    conventions = hooks["conventions"]
    name = _normalise_tool_name(hooks, str(event["tool_name"]))
    raw_input = event.get("tool_input")
    tool_input = dict(raw_input) if isinstance(raw_input, dict) else {"command": str(raw_input)}

    def values(keys: list[str]) -> list[str]:
        return [str(tool_input[key]) for key in keys if tool_input.get(key)]

    patches = values(conventions["patchKeys"]) if name == "Edit" else []
    paths = re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.+)$", patches[0]) if patches else []
    paths = paths or values(conventions["pathKeys"])
    if paths:
        tool_input["file_path"] = paths[0]
    return {**event, "tool_name": name, "tool_input": tool_input, "paths": paths}


def _normalise_tool_name(hooks: HookFile, name: str) -> str:
    if known := hooks["conventions"]["toolNames"].get(name):
        return known
    for server in hooks["servers"]:  # Some harnesses call an MCP server's tool SERVER_TOOL.
        if name.startswith(f"{server}_"):
            return f"mcp__{server}__{name.removeprefix(f'{server}_')}"
    return name


def _objection(hooks: HookFile, event: Json) -> str | None:
    """Return why the role's limits forbid this tool call, or None if they allow it."""
    name = event["tool_name"]
    refusal = f"your role may not use {name}"
    if hooks["tools"] is not None and name in _TOOL_WORDS and _TOOL_WORDS[name] not in hooks["tools"]:
        return refusal
    subjects = _subjects(event) or [[""]]
    # Every list of rules must allow every subject. Within a list, the last rule that matches decides.
    for rules in hooks["rules"]:
        for forms in subjects:
            matching = [rule for rule in rules if fnmatchcase(name, rule["tool"]) and _matches(forms, rule["given"])]
            if matching and not matching[-1]["allow"]:
                return f"{refusal} for `{forms[-1][:200]}`" if forms[-1] else refusal
    return None


def _subjects(event: Json) -> list[list[str]]:
    """Return the commands or paths of a tool call that rules are matched against, each as a list of its spellings."""
    if event["tool_name"] == "Bash":
        parts = re.split(r"&&|\|\||[;|\n`()]|(?<![<>])&|\$\(", str(event["tool_input"].get("command")))
        commands = (part.strip() for part in parts)
        return [[command] for command in commands if command.strip("$ ")]
    real_paths = map(os.path.realpath, event["paths"])
    return [[path, os.path.relpath(path)] for path in real_paths]


def _matches(forms: list[str], pattern: str) -> bool:
    patterns = (pattern, re.sub(r"^(\./|\*\*/)", "", pattern))
    return any(fnmatchcase(form, each) for form in forms for each in patterns)


def _run_hook(hooks: HookFile, hook: Json, event: Json) -> str | None:
    """Run one hook, and return what went wrong, or None if it succeeded."""
    # These are imported late, because most tool calls have no hook to run.
    import shutil
    import subprocess
    import tempfile

    phase = event["hook_event_name"]
    env = {**os.environ, "AGENT_FLEET_HOOK": phase}
    env |= dict.fromkeys(hooks["conventions"]["folderVariables"], os.getcwd())
    shell = "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "/bin/sh"
    # Pipes could block: a hook might never read its input, or might leave a server that keeps its output open.
    with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as output_file:
        input_file.write(json.dumps(event).encode())
        input_file.seek(0)
        command = [shell, "-c", hook["command"]]
        process = subprocess.Popen(
            command, stdin=input_file, stdout=output_file, stderr=output_file, env=env, process_group=0
        )
        try:
            status = process.wait(hook["timeout"])
            problem = f"exit status {status}" if status else ""
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            problem = f"it did not finish in {hook['timeout']:g} s"
        size = output_file.seek(0, os.SEEK_END)
        output_file.seek(max(0, size - _OUTPUT_BYTES))
        output = output_file.read().decode(errors="replace").strip()
    # A hook may also refuse by printing a decision as JSON, and exit with 0.
    if not problem and re.search(r'"(permissionDecision|decision)" *: *"(deny|block|ask)"', output):
        problem = "it refused"
    if not problem:
        return None
    article = "an" if phase.startswith(("on_", "after_")) else "a"
    failure = f"{article} {phase} hook failed ({problem})"
    return f"{failure}: {output}" if output else failure


if __name__ == "__main__":
    main(*sys.argv[1:])
