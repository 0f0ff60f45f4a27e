"""Works out which features a role needs from a harness, and whether the role can change files. It does no I/O."""

from __future__ import annotations

from collections.abc import Collection

from fleet.roles import tools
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
    """Replace a role's list of tools with the caller's. What the role forbids stays forbidden.

    Each name that means nothing to us is added to `unknown`.
    """
    listed, rules = tools.allowed([] if written.strip() == "none" else tools.words(written), unknown)
    tool_rules = [*role.tool_rules, rules] if rules else role.tool_rules
    return role.model_copy(update={"tools": listed, "tool_rules": tool_rules})
