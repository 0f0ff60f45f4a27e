"""Shows the results of the `host` commands as text."""

from __future__ import annotations

from fleet.display.text import Renderer, cell, clock, table
from fleet.wire import Json

_STATUS_WIDTH = 9


def _memory(megabytes: int | None) -> str:
    if megabytes is None:
        return "?"
    return f"{megabytes}M" if 0 < megabytes < 1024 else f"{round(megabytes / 1024, 1):g}G"


def _added(document: Json) -> str:
    lines = []
    for check in document["checks"]:
        text = f"{check['name']}: {check['detail']}" + (f"\nfix: {check['fix']}" if check["fix"] else "")
        lines.append(f"{check['status']:<{_STATUS_WIDTH}}" + text.replace("\n", "\n" + " " * _STATUS_WIDTH))
    if not document["changes"]:
        return "\n".join(lines)
    name = document["name"]
    offer = f"{_memory(document['memoryMb'])} of memory for workers of {', '.join(document['harnesses'])}"
    if document["labels"]:
        offer += f", and the {'label' if len(document['labels']) == 1 else 'labels'} {', '.join(document['labels'])}"
    if document["executed"]:
        return "\n".join([*lines, "", f"{name} is ready, with {offer}.", f"Try it: agent_fleet run --host {name} TASK"])
    lines += ["", f"{name} would have {offer}. The command would:"]
    lines += [f"  - {change}" for change in document["changes"]]
    return "\n".join([*lines, "Nothing is changed yet: add --execute."])


def _state(host: Json) -> str:
    if not host["reachable"]:
        state = "outdated" if host["problem"]["code"] == "host_version" else "unreachable"
        return f"{state}, draining" if host["draining"] else state
    if host["draining"]:
        return "draining"
    return "not ready" if host["problem"] else "ready"


def _reason(name: str, reason: Json) -> str:
    message = reason["message"] if name in reason["message"] else f"{name}: {reason['message']}"
    return f"{message}\n  hint: {reason['hint']}" if reason["hint"] else message


def _listed_problem(host: Json) -> str:
    """Return a host's problem, without the usual advice to run `host list`, which the reader has just done."""
    hint = (host["problem"]["hint"] or "").removesuffix("; `agent_fleet host list` shows each host's state")
    return _reason(host["name"], {**host["problem"], "hint": hint})


def _listed(document: Json) -> str:
    if not document["hosts"]:
        return "no other hosts; add one with: agent_fleet host add NAME SSH-TARGET"
    rows = [["NAME", "STATE", "SINCE", "MEMORY", "WORKERS", "LABELS", "HARNESSES", "BUILD"]]
    for host in document["hosts"]:
        memory = f"{_memory(host['reservedMb'])} of {_memory(host['memoryMb'])}"
        lists = [cell(host[key]) for key in ("workers", "labels", "harnesses")]
        rows.append([host["name"], _state(host), clock(host["since"]), memory, *lists, host["build"]])
    problems = [_listed_problem(host) for host in document["hosts"] if host["problem"]]
    return "\n\n".join([table(rows, optional=["BUILD", "HARNESSES"]), *problems])


def _upgraded(document: Json) -> str:
    lines = []
    for host in document["hosts"]:
        if host["status"] == "failed":
            lines.append(_reason(host["name"], host["reason"]))
        elif host["status"] == "current":
            lines.append(f"{host['name']} already had {document['build']}, and is ready")
        else:
            lines.append(f"{host['name']} went from {host['earlierBuild']} to {document['build']}, and is ready")
    return "\n".join(lines) or "there are no other hosts"


def _removed(document: Json) -> str:
    files = "with agent-fleet's units and files there" if document["cleaned"] else "but our files are still there"
    lines = [f"{document['name']} is removed, {files}"]
    if document["givenUp"]:
        lines.append(f"its workers were given up: {', '.join(document['givenUp'])}")
    if document["wasLast"]:
        lines.append("it was the last host, so nothing runs for hosts any more, and the daemon exits when it is idle")
    return "\n".join(lines)


def after_shutdown(document: Json, *, is_uninstall: bool) -> str:
    """Return the lines that say what `shutdown` or `uninstall` did about other hosts."""
    names = ", ".join(host["name"] for host in document["hosts"])
    if not is_uninstall:
        return f"Nomad and our other units have stopped here and on {names}. They start at the next command or boot."
    return (
        f"The units on {names} are removed too, but agent-fleet's files there are kept.\n"
        "To delete those: agent_fleet host remove NAME. To use the hosts again: agent_fleet host upgrade"
    )


RENDERERS: dict[str, Renderer] = {
    "host add": _added,
    "host list": _listed,
    "host upgrade": _upgraded,
    "host remove": _removed,
}
