"""Works out which features a role needs from a harness, and whether the role can change files. It does no I/O."""

from __future__ import annotations

from collections.abc import Collection

from fleet.roles import foreign_tools, named_commands, tools
from fleet.roles.model import Role

# The keys are the names in a harness's `enforces`. The shim enforces the rest of a role, on every harness.
FEATURES = {
    "toolLimits": "limits on its tools",
    "readWithoutShell": "file tools without a shell",
    "toolHooks": "hooks or patterns around its tool calls",
    "skills": "a choice of skills",
    "mcpServers": "MCP servers of its own",
    "nativeAgent": "an agent of the harness's own",
}


def needs(role: Role) -> list[str]:
    """Return the features, by their keys in `FEATURES`, that a harness must have to run this role."""
    listed = tools.effective(role)
    reads_files = tools.has(listed, "fs_read") or tools.has(listed, "fs_list")
    wanted = {
        "toolLimits": not all(tools.has(listed, word) for word in tools.BASIC),
        "readWithoutShell": reads_files and not tools.has(listed, "execute_bash"),
        "toolHooks": role.has_tool_hooks,
        "skills": role.skills is not None,
        "mcpServers": any(tools.has(listed, f"@{name}") for name in role.mcp_servers),
        "nativeAgent": role.native_agent,
    }
    return [feature for feature, is_wanted in wanted.items() if is_wanted]


def unmet(role: Role, enforced: Collection[str]) -> list[str]:
    """Describe each feature that the role needs, and that is not among the enforced ones."""
    return [FEATURES[feature] for feature in needs(role) if feature not in enforced]


def changes_nothing(role: Role) -> bool:
    """Say whether the role can neither write a file nor run a shell."""
    listed = tools.effective(role)
    return not tools.has(listed, "fs_write") and not tools.has(listed, "execute_bash")


def with_tools(role: Role, written: str, unknown: list[str]) -> Role:
    """Replace a role's list of tools with the caller's `--tools`. What the role forbids stays forbidden.

    Each unknown tool name is added to `unknown`.
    """
    names = [] if written.strip() == "none" else tools.words(written)
    listed, rules = tools.allowed(names, unknown)
    tool_rules = [*role.tool_rules, rules] if rules else role.tool_rules
    aliases = list(dict.fromkeys([*role.tool_aliases, *foreign_tools.cao_tools(names)]))
    changed = role.model_copy(update={"tools": listed, "tool_rules": tool_rules, "tool_aliases": aliases})
    changed.named_commands = [*role.named_commands, *named_commands.in_text(written)]
    if (commands := tools.allowed_commands(names)) is not None:
        changed.permitted_actions = [command for command in commands if tools.has(role.permitted_actions, command)]
    return changed


def missing_delegation(role: Role, scope: str | None) -> list[str]:
    """Return a warning if a role's prompt calls a tool that starts workers, and its worker would lack that tool."""
    given = [name for name in foreign_tools.FOR_CONTROLLERS if name in role.tool_aliases]
    called = foreign_tools.called_in(role.prompt, given)
    if not called or scope not in (None, "worker"):
        return []
    fix = "spawn it with --scope project_controller, or add `scope: project_controller` to the role"
    if not tools.has(tools.effective(role), tools.OURS):
        fix = f"add {tools.OURS} to its tools, and {fix}"
    return [f"its prompt calls {called[0]}(), but only a controller has that tool: {fix}"]
