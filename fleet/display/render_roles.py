"""Shows roles, and their notes and skills, as text for people."""

from __future__ import annotations

import json

from fleet.display.text import Renderer, cell, fields, listing, one_line, setting, table, words
from fleet.wire import Json

# `role show` prints these keys in places of their own, or not at all.
_NOT_AMONG_THE_FIELDS = ("name", "prompt", "holds", "tools", "unknown")
_FIELD_NAMES = {"profile": "launch profile"}
_STATUS_WIDTH = 9


def _role_table(document: Json) -> str:
    rows = []
    for role in document["roles"]:
        source = "built-in" if role["origin"] == "built-in" else role["source"]
        rows.append([role["name"], source, _description(role)])
    return table([["NAME", "SOURCE", "DESCRIPTION"], *rows])


def _description(role: Json) -> str:
    if role["broken"]:
        return f"BROKEN: {role['error']}"
    shadows = f" (shadows {', '.join(role['shadows'])})" if role["shadows"] else ""
    return one_line(role["description"], 70) + shadows


def _role(document: Json) -> str:
    role = document["role"]
    tools = "unrestricted" if role["tools"] is None else ", ".join(role["tools"]) or "none"
    shown = {"tools": [tools]}
    for key, value in role.items():
        if value and key not in _NOT_AMONG_THE_FIELDS:
            shown[_FIELD_NAMES.get(key, words(key))] = value if key == "warnings" else [setting(value)]
    settings = "\n".join([role["name"], *fields(shown)])
    return "\n\n".join([settings, _support_table(role["holds"]), role["prompt"]])


def _support_table(by_harness: Json) -> str:
    """Show which of a role's requirements each harness can meet."""
    requirements: Json = next(iter(by_harness.values()), {})
    rows = [[name, *(cell(holds[name]) for holds in by_harness.values())] for name in requirements]
    rows.append(["its other settings" if rows else "all its settings", *("yes" for _ in by_harness)])
    return table([["SUPPORTED BY", *by_harness], *rows])


def _validated(document: Json) -> str:
    lines = []
    for role in document["roles"]:
        status = "invalid" if role["error"] else "valid"
        # The error of a single role is the command's own error, and is printed as that.
        errors = [role["error"]] if role["error"] and len(document["roles"]) > 1 else []
        lines.append(f"{status:<{_STATUS_WIDTH}}{role['name']}")
        lines += [" " * _STATUS_WIDTH + text for text in (*role["warnings"], *errors)]
    return "\n".join(lines)


def _composed(document: Json) -> str:
    rows = [
        [field["field"], one_line(setting(field["value"]), 60), ", ".join(field["setBy"]), field["rule"]]
        for field in document["fields"]
    ]
    parts = [
        f"The roles are applied in this order: {', '.join(document['order'])}",
        table([["FIELD", "VALUE", "SET BY", "RULE"], *rows]) if rows else "",
        document["prompt"],
    ]
    return "\n\n".join(filter(None, parts))


def _installed(document: Json) -> str:
    """Show each installed role with whatever it would run or be allowed, so that the user can review that."""
    blocks = []
    for role in document["installed"]:
        powers = {
            "hook": [f"{phase}: {hook['command']}" for phase, hooks in role["hooks"].items() for hook in hooks],
            "MCP server": [f"{name}: {_server(server or {})}" for name, server in role["mcpServers"].items()],
            **{key: [setting(role[key])] for key in ("shellRc", "args", "permissionProfile", "scope") if role[key]},
            "no effect": [", ".join(role["withoutEffect"])] if role["withoutEffect"] else [],
            "warning": role["warnings"],
        }
        blocks.append("\n".join([f"installed {role['name']} as {role['path']}", *fields(powers)]))
    return "\n".join(blocks)


def _server(server: Json) -> str:
    return server.get("url") or json.dumps([server.get("command"), *server.get("args", [])])


RENDERERS: dict[str, Renderer] = {
    "role list": _role_table,
    "role show": _role,
    "role validate": _validated,
    "role compose": _composed,
    "role templates": listing("templates", "name", "values", "description"),
    "role create": lambda document: f"created {document['path']}",
    "role install": _installed,
    "role remove": lambda document: f"removed {document['path']}",
    "memory store": lambda document: f"stored the note under the key {document['key']}",
    "memory recall": lambda document: "\n".join(f"{note['key']}: {note['content']}" for note in document["notes"]),
    "skill": lambda document: document["content"],
}
