"""Generates the Claude plugin marketplace from the manifest."""

import json

import fleet
from fleet.drivers.claude.manager_setup import greeting
from fleet.drivers.manager_setup import WAIT_SECONDS
from fleet.manifest import public_commands
from fleet.paths import data_folder
from fleet.wire import SERVER_NAME


def files():
    families = {}
    for command in public_commands().values():
        if command.served in ("default", "all"):
            families.setdefault(command.family, []).append(command.name)
    plugins = {
        "agent-fleet": (
            [],
            f"{fleet.__doc__} This plugin has the tools that a manager needs, a skill and a session-start hook.",
        )
    }
    for family, names in families.items():
        plugins[f"agent-fleet-{family}"] = (
            [family],
            f"This plugin has one family of agent-fleet's tools: {', '.join(names)}.",
        )
    author = {"name": "agent-fleet"}
    made = {"plugins/agent-fleet/hooks/hooks.json": {"hooks": {"SessionStart": [greeting(["agent_fleet"])]}}}
    for name, (words, description) in plugins.items():
        server = {"command": "agent_fleet", "args": [*words, "mcp", "stdio", "--brief", f"--max-wait={WAIT_SECONDS}"]}
        manifest = {"name": name, "version": fleet.__version__, "description": description, "author": author}
        made[f"plugins/{name}/.claude-plugin/plugin.json"] = {**manifest, "mcpServers": {SERVER_NAME: server}}
    listed = [
        {"name": name, "source": f"./plugins/{name}", "description": about} for name, (_, about) in plugins.items()
    ]
    made[".claude-plugin/marketplace.json"] = {
        **author,
        "owner": author,
        "description": fleet.__doc__,
        "plugins": listed,
    }
    skill = {
        "plugins/agent-fleet/skills/agent-fleet/SKILL.md": (data_folder("harnesses") / "manager/SKILL.md").read_text()
    }
    return {name: json.dumps(document, indent=2) + "\n" for name, document in made.items()} | skill
