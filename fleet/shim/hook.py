"""Runs a role's hooks, in the sandbox: `hook.py FILE PHASE...`, with the event as JSON on standard input.

It exits with 2, and says why on standard error, if one fails. Before a tool call it also applies the role's limits.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
from fnmatch import fnmatchcase

# Not typing's, whose import would be felt in every tool call.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.wire import Json
    from fleet.wire_types import HookFile

FAILED = 2
_SAID_CHARS = 4000
# Each harness's names, in Claude Code's spelling.
_NAMES = {
    **{
        name.lower(): name
        for name in ("Bash", "Read", "Write", "Edit", "Grep", "Glob", "WebFetch", "WebSearch", "TodoWrite")
    },
    "find": "Glob",
    "ls": "Glob",
    "list": "Glob",
    "task": "Agent",
    "skill": "Skill",
    "view_image": "Read",
    **dict.fromkeys(["apply_patch", "patch", "multiedit"], "Edit"),
}
_WORDS = {
    "Bash": "execute_bash",
    "Edit": "fs_write",
    "Write": "fs_write",
    "NotebookEdit": "fs_write",
    "Read": "fs_read",
}


def translated(event: Json, servers: list[str]) -> Json:
    name, given = str(event["tool_name"]), event.get("tool_input")
    given = dict(given) if isinstance(given, dict) else {"command": str(given)}
    # OpenCode calls a server's tool SERVER_TOOL.
    of_a_server = (f"mcp__{each}__{name[len(each) + 1 :]}" for each in servers if name.startswith(f"{each}_"))
    name = _NAMES.get(name) or next(of_a_server, name)
    patch = str(given.get("patchText") or given.get("command") or "") if name == "Edit" else ""
    paths = re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): (.+)$", patch)
    paths = paths or [str(given[key]) for key in ("file_path", "filePath", "path", "notebook_path") if given.get(key)]
    return {
        **event,
        "tool_name": name,
        "tool_input": {**given, **({"file_path": paths[0]} if paths else {})},
        "paths": paths,
    }


def objection(hooks: HookFile, event: Json) -> str | None:
    name = event["tool_name"]
    if hooks["tools"] is not None and name in _WORDS and _WORDS[name] not in hooks["tools"]:
        return f"your role may not use {name}"
    if name == "Bash":
        subjects = [
            [part.strip()]
            for part in re.split(r"&&|\|\||[;|\n`()]|(?<![<>])&|\$\(", str(event["tool_input"].get("command")))
        ]
        subjects = [forms for forms in subjects if forms[0].strip("$ ")]
    else:
        subjects = [[os.path.realpath(path), os.path.relpath(os.path.realpath(path))] for path in event["paths"]]
    for rules in hooks["rules"]:
        for forms in subjects or [[""]]:
            matching = [rule for rule in rules if fnmatchcase(name, rule["tool"]) and _matches(forms, rule["given"])]
            if matching and not matching[-1]["allow"]:
                return f"your role may not use {name}" + (f" for `{forms[-1][:200]}`" if forms[-1] else "")
    return None


def _matches(forms: list[str], pattern: str) -> bool:
    return any(fnmatchcase(form, each) for form in forms for each in (pattern, re.sub(r"^(\./|\*\*/)", "", pattern)))


def run(hook: Json, event: Json) -> str | None:
    """What went wrong, if anything did."""
    import subprocess
    import tempfile

    env = {**os.environ, "AGENT_FLEET_HOOK": event["hook_event_name"], "CLAUDE_PROJECT_DIR": os.getcwd()}
    # Files, not pipes: a hook may not read its input, and may leave a server running that keeps its output open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(json.dumps(event).encode())
        given.seek(0)
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        process = subprocess.Popen(
            [shell, "-c", hook["command"]], stdin=given, stdout=output, stderr=output, env=env, process_group=0
        )
        try:
            problem = f"exit status {status}" if (status := process.wait(hook["timeout"])) else ""
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            problem = f"no end in {hook['timeout']:g} s"
        output.seek(max(0, output.seek(0, os.SEEK_END) - _SAID_CHARS))
        said = output.read().decode(errors="replace").strip()
    # A hook that was written for Claude Code may refuse in words, and exit with 0.
    refuses = re.search(r'"(permissionDecision|decision)" *: *"(deny|block|ask)"', said)
    return (
        f"a {event['hook_event_name']} hook failed ({problem or 'it refused'}): {said}" if problem or refuses else None
    )


def main(file: str, *phases: str) -> None:
    with open(file, "rb") as opened:
        hooks: HookFile = json.load(opened)
    event = json.loads(sys.stdin.buffer.read() or "{}")
    with contextlib.suppress(OSError):
        os.chdir(hooks["cwd"])
    event = {**(translated(event, hooks["servers"]) if "tool_name" in event else event), "cwd": hooks["cwd"]}
    problems = [objection(hooks, event)] if "before_tool" in phases else []
    for phase in phases:
        for hook in hooks["phases"].get(phase, []):
            is_blocked = any(problems) and (phase.startswith("before_") or phase == "on_start")
            if not is_blocked and (not hook["tools"] or event.get("tool_name") in hook["tools"]):
                problems.append(run(hook, {**event, "hook_event_name": phase}))
    if any(problems):
        print(*filter(None, problems), sep="\n", file=sys.stderr)
        sys.exit(FAILED)


if __name__ == "__main__":
    main(*sys.argv[1:])
