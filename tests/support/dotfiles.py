"""Sets up a user's hooks and MCP servers as people really keep them, and trusts hooks as Codex itself does."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.apis import Say, Shell

GUARD = '#!/bin/sh\nif grep -q forbidden; then echo "refused by my hook" >&2; exit 2; fi\n'


def link(user, name, target):
    """Make a relative link in the home, as stow does."""
    path = user.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def hook_settings(command, **more):
    return {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command, **more}]}]}}


def commit(user, *ignored):
    user.write("project/.gitignore", "\n".join(ignored))
    user.git("add", ".")
    user.git("commit", "-qm", "Add settings")


def append(user, name, text):
    with (user.home / name).open("a") as file:
        file.write(f"\n{text}\n")


def install_server(user, name):
    return shutil.copy(Path(__file__).with_name("tiny_server.py"), user.write(name, ""))


def outputs(user, harness, commands, *flags, **options):
    """Have the model run each command, and return what it was told of each, and the spawn's warnings."""
    first = len(user.model.requests)
    task = user.model.script(*map(Shell, commands), Say("done"))
    result = user.ok("run", f"--harness={harness}", *flags, task, **options)
    return [request.tool_output for request in user.model.requests[first + 1 :]], result["warnings"]


def trust_codex_hooks(user):
    """Trust the repository and every hook that the user's own Codex lists, as its /hooks command does."""
    append(user, ".codex/config.toml", f'[projects."{user.repo}"]\ntrust_level = "trusted"')
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(user.repo)]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], env=user.env, cwd=user.repo, **pipes) as codex:
        for request in requests:
            print(json.dumps(request), file=codex.stdin, flush=True)
            answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == request["id"])
    hooks = answer["result"]["data"][0]["hooks"]
    assert hooks
    for hook in hooks:
        append(user, ".codex/config.toml", f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"')
