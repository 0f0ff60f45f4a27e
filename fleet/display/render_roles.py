"""The results of the role commands, as text for people."""

from __future__ import annotations

import json
from collections.abc import Callable

from fleet.display.text import cell, fields, listing, one_line, table, value
from fleet.wire import Json

_SHOWN_APART = ("name", "prompt", "holds", "tools", "unknown")


def _listed(document: Json) -> str:
    def about(role: Json) -> str:
        shadows = f" (shadows {', '.join(role['shadows'])})" if role["shadows"] else ""
        return f"BROKEN: {role['error']}" if role["broken"] else one_line(role["description"], 70) + shadows

    rows = [[r["name"], r["origin"] if r["origin"] == "built-in" else r["source"], about(r)] for r in document["roles"]]
    return table([["NAME", "SOURCE", "DESCRIPTION"], *rows])


def _shown(document: Json) -> str:
    role = document["role"]
    set_fields = {
        key: each if key == "warnings" else [value(each)]
        for key, each in role.items()
        if each and key not in _SHOWN_APART
    }
    tools = "unrestricted" if role["tools"] is None else ", ".join(role["tools"]) or "none"
    needs = list(next(iter(role["holds"].values()), {}))
    rows = [[need, *(cell(holds[need]) for holds in role["holds"].values())] for need in needs]
    holds = table(
        [["HOLDS ON", *role["holds"]], *rows, ["all else" if rows else "everything", *["yes"] * len(role["holds"])]]
    )
    return "\n\n".join(["\n".join([role["name"], *fields({"tools": [tools], **set_fields})]), holds, role["prompt"]])


def _validated(document: Json) -> str:
    lines = []
    for role in document["roles"]:
        lines += [
            f"{'invalid' if role['error'] else 'valid':<9}{role['name']}",
            *(f"         {text}" for text in role["warnings"]),
        ]
        lines += [f"         {role['error']}"] if role["error"] and len(document["roles"]) > 1 else []
    return "\n".join(lines)


def _composed(document: Json) -> str:
    rows = [[f["field"], one_line(value(f["value"]), 60), ", ".join(f["setBy"]), f["rule"]] for f in document["fields"]]
    parts = [
        f"in order: {', '.join(document['order'])}",
        table([["FIELD", "VALUE", "SET BY", "RULE"], *rows]) if rows else "",
    ]
    return "\n\n".join(filter(None, [*parts, document["prompt"]]))


def _installed(document: Json) -> str:
    blocks = []
    for role in document["installed"]:
        servers = ((name, server or {}) for name, server in role["mcpServers"].items())
        would = {
            "hook": [f"{phase}: {hook['command']}" for phase, hooks in role["hooks"].items() for hook in hooks],
            "MCP server": [
                f"{n}: {s.get('url') or json.dumps([s.get('command'), *s.get('args', [])])}" for n, s in servers
            ],
            **{key: [value(role[key])] for key in ("shellRc", "args", "permissionProfile", "scope") if role[key]},
            "warning": role["warnings"],
        }
        blocks.append("\n".join([f"installed {role['name']} as {role['path']}", *fields(would)]))
    return "\n".join(blocks)


RENDERERS: dict[str, Callable[[Json], str]] = {
    "role list": _listed,
    "role show": _shown,
    "role validate": _validated,
    "role compose": _composed,
    "role templates": listing("templates", "name", "values", "description"),
    "role create": lambda document: f"made {document['path']}",
    "role install": _installed,
    "role remove": lambda document: f"removed {document['path']}",
    "memory store": lambda document: f"kept as {document['key']}",
    "memory recall": lambda document: "\n".join(f"{note['key']}: {note['content']}" for note in document["notes"]),
    "skill": lambda document: document["content"],
}
