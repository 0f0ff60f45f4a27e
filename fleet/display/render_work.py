"""Shows workspaces and landings as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer, counted
from fleet.wire import Json


def workspace(view: Json) -> str:
    """Return one line on a workspace: its branch, the size of its work, its checks, and whether the work has landed."""
    parts = [view["branch"]]
    if view["files"]:
        parts.append(f"{counted(view['files'], 'file')} +{view['insertions']} -{view['deletions']}")
    if checks := view["checks"]:
        parts.append("checks failed" if any(check["exitCode"] for check in checks) else "checks passed")
    outcome = view["landing"]["outcome"] if view["landing"] else None
    if view["unlanded"]:
        parts.append("unlanded (conflict)" if outcome == "conflict" else "unlanded")
    elif outcome:
        parts.append(outcome.replace("_", " "))
    return ", ".join(parts)


def _landed(document: Json) -> str:
    landing = document["landing"]
    checks = [f"{'failed' if each['exitCode'] else 'passed'}: {each['command']}" for each in landing["checks"]]
    return "\n".join([*checks, landing["summary"]])


RENDERERS: dict[str, Renderer] = {
    "diff": lambda document: document["diff"],
    "reintegrate": _landed,
    "complete": _landed,
}
