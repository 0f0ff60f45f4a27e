"""Shows workspaces and landings as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer, counted
from fleet.wire import Json

_OUTCOMES = {
    "fetched": "landed as a branch",
    "pull_request": "landed as a pull request",
    "kept": "kept in the workspace",
    "nothing": "nothing to land",
}


def workspace(view: Json) -> str:
    """Return one line on a workspace: its branch, the size of its work, its checks, and whether the work has landed."""
    parts = [f"branch {view['branch']}"]
    if view["files"]:
        parts.append(f"{counted(view['files'], 'file')} +{view['insertions']} -{view['deletions']}")
    if checks := view["checks"]:
        parts.append("checks failed" if any(check["exitCode"] for check in checks) else "checks passed")
    outcome = view["landing"]["outcome"] if view["landing"] else None
    if view["unlanded"]:
        parts.append("unlanded (conflict)" if outcome == "conflict" else "unlanded")
    elif outcome:
        parts.append(_OUTCOMES.get(outcome, outcome.replace("_", " ")))
    return ", ".join(parts)


def pull_request_url(view: Json) -> str:
    """Return the address of the pull request that a workspace's last landing made, or an empty text."""
    pull_request = (view["landing"] or {}).get("pullRequest")
    return str(pull_request["url"]) if pull_request else ""


def how_to_merge(landing: Json) -> list[str]:
    """Return the lines that say how to merge work which has only become a branch. Other outcomes have none."""
    if landing.get("outcome") != "fetched":
        return []
    # For files that need a git filter, a plain merge is wrong, and a warning has given the right commands.
    if any("--renormalize" in warning for warning in landing.get("warnings", [])):
        return ["Nothing is merged yet. To merge it, follow the warning about git's filters."]
    return [f"Nothing is merged yet. To merge it into your current branch: git merge {landing['branch']}"]


def _completed(document: Json) -> str:
    landing = document["landing"]
    checks = [f"check {'failed' if each['exitCode'] else 'passed'}: {each['command']}" for each in landing["checks"]]
    return "\n".join([*checks, landing["summary"]])


def _landed(document: Json) -> str:
    landing = document["landing"]
    is_unchecked = landing["outcome"] == "merged" and not landing["checks"]
    no_checks = ["no check was run, because none is set for this project"] if is_unchecked else []
    return "\n".join([*no_checks, _completed(document), *how_to_merge(landing)])


RENDERERS: dict[str, Renderer] = {
    "reintegrate": _landed,
    "complete": _completed,
}
