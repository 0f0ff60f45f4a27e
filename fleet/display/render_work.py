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
    return "\n".join([*checks, landing["summary"], *_following(landing.get("follow"))])


def _following(follow: Json | None) -> list[str]:
    """Return the lines that say how a followed pull request stands, and how to stop following it."""
    if follow is None:
        return []
    lines = [follow["summary"], *([f"Next: {follow['nextStep']}"] if follow["nextStep"] else [])]
    if follow["state"] not in ("merged", "closed", "stopped"):
        lines.append(
            f"It is followed, and news comes to your inbox. To stop: agent_fleet pipeline cancel {follow['job']}"
        )
    return lines


def _landed(document: Json) -> str:
    landing = document["landing"]
    is_unchecked = landing["outcome"] == "merged" and not landing["checks"]
    no_checks = ["no check was run, because none is set for this project"] if is_unchecked else []
    return "\n".join([*no_checks, _completed(document), *how_to_merge(landing)])


def _imported(document: Json) -> str:
    lines = []
    for each in document["issues"]:
        task = each["task"]
        lines.append(f"task {task['id']} ({task['state']}, {each['outcome']}): #{each['number']} {task['title']}")
    if proposed := [each["task"]["id"] for each in document["issues"] if each["task"]["state"] == "proposed"]:
        lines.append(f"A proposed task waits for your approval. Read it first: agent_fleet task show {proposed[0]}")
        lines.append(f"Then approve it: agent_fleet task update {proposed[0]} --approve")
    return "\n".join(lines) or "No issue was imported."


RENDERERS: dict[str, Renderer] = {
    "task import": _imported,
    "reintegrate": _landed,
    "complete": _completed,
}
