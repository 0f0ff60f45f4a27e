"""What a role needs of a harness, and what follows from it for the sandbox. Pure."""

from __future__ import annotations

from collections.abc import Collection

from fleet.roles import tools
from fleet.roles.model import Role

# By the names in a harness's `enforces`. All else that a role sets is the shim's work, and holds everywhere.
FEATURES = {
    "toolLimits": "limits on its tools",
    "readWithoutShell": "file tools without a shell",
    "toolHooks": "hooks or patterns around its tool calls",
    "skills": "a choice of skills",
    "mcpServers": "MCP servers of its own",
    "nativeAgent": "an agent of the harness's own",
}


def needs(role: Role) -> list[str]:
    listed = tools.effective(role)
    wanted = {
        "toolLimits": not all(tools.has(listed, word) for word in tools.BASIC),
        "readWithoutShell": not tools.has(listed, "execute_bash")
        and (tools.has(listed, "fs_read") or tools.has(listed, "fs_list")),
        "toolHooks": role.has_tool_hooks,
        "skills": role.skills is not None,
        "mcpServers": any(tools.has(listed, f"@{name}") for name in role.mcp_servers),
        "nativeAgent": role.native_agent,
    }
    return [feature for feature, is_wanted in wanted.items() if is_wanted]


def unmet(role: Role, enforced: Collection[str]) -> list[str]:
    return [FEATURES[feature] for feature in needs(role) if feature not in enforced]


def changes_nothing(role: Role) -> bool:
    listed = tools.effective(role)
    return not tools.has(listed, "fs_write") and not tools.has(listed, "execute_bash")


def with_tools(role: Role, written: str, unknown: list[str]) -> Role:
    """The caller's list, in place of the role's. What the role forbids stays forbidden."""
    listed, rules = tools.allowed([] if written.strip() == "none" else tools.words(written), unknown)
    return role.model_copy(update={"tools": listed, "tool_rules": [*role.tool_rules, *([rules] if rules else [])]})
