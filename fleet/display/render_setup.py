"""Shows how the machine is set up, as text for people: routing, sandboxes, the config, the doctor and updates."""

from __future__ import annotations

import json

from fleet.display.text import Renderer, cell, listing, one_line, setting, table
from fleet.wire import Json

SANDBOX_NAMES = {
    "namespaces": "Linux namespaces",
    "landlock": "Landlock alone, which guards against accidents only",
    "none": "no sandbox",
    None: "not started",
}
_PROMISE_STATUSES = {"held": "held", "broken": "BROKEN", "unavailable": "not available"}
_STATUS_WIDTH = 9


def launch_settings(worker: Json) -> str:
    """Return the role, launch profile, model, effort and permission profile of a worker or a route, as one line."""
    settings = {
        "role": worker["role"],
        "launch profile": worker["profile"],
        "model": worker.get("activeModel") or worker["model"],
        "effort": worker["effort"],
        "permission profile": permission_profile(worker),
    }
    return ", ".join(f"{name} {value}" for name, value in settings.items() if value)


def permission_profile(worker: Json) -> str:
    """Return the name of a worker's permission profile, with a caution if only Landlock enforces it."""
    caution = " (Landlock: accidents only)" if worker.get("sandbox") == "landlock" else ""
    return f"{worker['permissionProfile']}{caution}"


def promise_lines(report: Json, *, brief: bool = False) -> list[str]:
    """Return a line for each promise of a sandbox. With `brief`, the promises that hold are only counted."""
    findings = [*report["promises"], *report["browser"]]
    shown = [finding for finding in findings if not brief or finding["status"] != "held"]
    rows = []
    for finding in shown:
        detail = f" ({finding['detail']})" if finding["detail"] else ""
        rows.append([_PROMISE_STATUSES[finding["status"]], finding["promise"] + detail])
    held = len(findings) - len(shown)
    summary = [f"{held} of {len(findings)} promises hold"] if held else []
    return [*summary, *table(rows).splitlines()]


def _sandbox_reports(document: Json, *, brief: bool = False) -> str:
    blocks = []
    for report in document["sandboxes"]:
        name = report["permissionProfile"]
        was_tried = report["promises"] or report["problem"]
        state = (
            SANDBOX_NAMES[report["sandbox"]]
            if was_tried
            else f"not tried yet. To try it: agent_fleet permissions verify {name}"
        )
        blocks.append("\n  ".join([f"{name}: {state}", *promise_lines(report, brief=brief)]))
    separator = "\n" if brief else "\n\n"
    return separator.join(blocks)


def _capabilities(document: Json) -> str:
    harnesses = listing("harnesses", "name", "steer", "subagents", "reportsFailures", "usage", "program")
    sandboxes = _sandbox_reports(document, brief=True)
    return f"{harnesses(document)}\n\nThe sandbox of each permission profile, when it last started here:\n{sandboxes}"


def _permissions(document: Json) -> str:
    shown = listing("permissions", "name", "workspace", "git", "network", "description")(document)
    reach = {each["network"]: each["reaches"] for each in document["permissions"]}
    return "\n".join(
        [shown, "", *(f"With the network mode `{mode}`, a worker reaches {what}." for mode, what in reach.items())]
    )


def _unit_properties(document: Json) -> str:
    lines = []
    for name, values in document["properties"].items():
        for value in values if isinstance(values, list) else [values]:
            shown = ":".join(value) if isinstance(value, list | tuple) else cell(value)
            lines.append(f"{name}={shown}")
    return "\n".join([*lines, *(f"# the proxy admits {host}" for host in document["hosts"])])


def _route(document: Json) -> str:
    rows = [
        [str(each["rank"]), each["harness"], "chosen" if each["chosen"] else "passed over", each["reason"]]
        for each in document["candidates"]
    ]
    unchecked = ", and ".join(document["unchecked"])
    parts = [
        f"A worker would use {launch_settings(document)}.",
        table([["RANK", "HARNESS", "RESULT", "WHY"], *rows]) if rows else "",
        _placement(document["placement"]) if document.get("placement") else "",
        f"Only starting the worker can confirm {unchecked}." if unchecked else "",
    ]
    return "\n\n".join(filter(None, parts))


def _placement(placement: Json) -> str:
    rows = [
        [each["host"], "eligible" if each["eligible"] else "passed over", each["reason"]] for each in placement["hosts"]
    ]
    heading = f"It would reserve {placement['reservedMib']:,} MiB on an eligible host, or wait until one has room."
    return f"{heading}\n\n{table([['HOST', 'RESULT', 'WHY'], *rows])}"


def _setup_changes(document: Json) -> str:
    if not document["changes"]:
        return "nothing to change"
    blocks = []
    for change in document["changes"]:
        indented = "".join(f"    {line}" if line.strip() else line for line in change["text"].splitlines(keepends=True))
        blocks.append(f"{change['action']} {change['path']}\n{indented}")
    closing = "Done. Restart the harness." if document["executed"] else "Nothing is changed yet: add --execute."
    return "\n".join([*blocks, closing])


def _doctor(document: Json) -> str:
    lines = []
    for check in document["checks"]:
        text = f"{check['name']}: {check['detail']}"
        if check["fix"] and check["fix"] not in document["rootCommands"]:
            text += f"\nfix: {check['fix']}"
        lines.append(f"{check['status']:<{_STATUS_WIDTH}}" + text.replace("\n", "\n" + " " * _STATUS_WIDTH))
    if document["fixed"]:
        lines.append(f"\nfixed: {', '.join(document['fixed'])}")
    if document["rootCommands"]:
        lines.append(f"\nTo fix the problems above that need root, run:\n\n{document['rootCommands']}")
    return "\n".join(lines)


def _updates(document: Json) -> str:
    lines = []
    for step in document["updates"]:
        lines += [f"# {step['name']} ({step['source']}): {step['reason'] or step['status']}", *step["commands"]]
    if not document["executed"]:
        lines.append("# Nothing is updated yet. Add --execute to run these commands.")
    return "\n".join(lines)


def _config(document: Json) -> str:
    rows = []
    for each in document["settings"]:
        source = each["source"] if each["inEffect"] else f"{each['source']} (no effect)"
        rows.append([each["key"], one_line(setting(each["value"]), 50), source])
    return table([["KEY", "VALUE", "FROM"], *rows])


RENDERERS: dict[str, Renderer] = {
    "route": _route,
    "profiles": listing("profiles", "name", "harness", "mode", "description"),
    "permissions": _permissions,
    "permissions show": _unit_properties,
    "permissions verify": _sandbox_reports,
    "permissions check": lambda document: "allowed" if document["allowed"] else f"refused\n{document['refusal']}",
    "capabilities": _capabilities,
    "models": listing("models", "harness", "model", "efforts", if_empty="no harness has reported any models"),
    "variants": listing("variants", "harness", "model", "efforts"),
    "setup": _setup_changes,
    "doctor": _doctor,
    "versions": listing("versions", "name", "version", "source", "status", "latest"),
    "update": _updates,
    "completion": lambda document: document["script"],
    "complete-word": lambda document: "\n".join(document["words"]),
    "config": _config,
    "config get": lambda document: setting(document["value"]),
    "config set": lambda document: f"saved {document['path']}",
    "config unset": lambda document: f"saved {document['path']}",
    "config path": lambda document: document["path"],
    "config validate": lambda document: f"{document['path']} is valid",
    "config schema": lambda document: json.dumps(document, indent=2),
}
