"""Workspaces and landings, as text for people."""

from __future__ import annotations

from collections.abc import Callable

from fleet.wire import Json


def workspace(shown: Json) -> str:
    parts = [shown["branch"]]
    if shown["files"]:
        parts.append(f"{shown['files']} file{'s' * (shown['files'] > 1)} +{shown['insertions']} -{shown['deletions']}")
    if checks := shown["checks"]:
        parts.append("checks failed" if any(check["exitCode"] for check in checks) else "checks passed")
    landing = shown["landing"] and shown["landing"]["outcome"].replace("_", " ")
    if shown["unlanded"] or landing:
        parts.append("unlanded" + " (conflict)" * (landing == "conflict") if shown["unlanded"] else landing)
    return ", ".join(parts)


def _landed(document: Json) -> str:
    landing = document["landing"]
    checks = [f"{'failed' if each['exitCode'] else 'passed'}: {each['command']}" for each in landing["checks"]]
    return "\n".join([*checks, landing["summary"]])


RENDERERS: dict[str, Callable[[Json], str]] = {
    "diff": lambda document: document["diff"],
    "reintegrate": _landed,
    "complete": _landed,
}
