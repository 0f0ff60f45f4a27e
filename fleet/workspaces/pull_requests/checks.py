"""Reads a commit's checks on GitHub, and the end of a failed check's log. Every function blocks."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from fleet.wire import Json
from fleet.workspaces.hosting import untrusted
from fleet.workspaces.hosting.api import Api, RateLimitedError, RefusedError, UnavailableError
from fleet.workspaces.hosting.remotes import Repository

_DOWNLOADED_BYTES = 1_000_000
_LOG_LINES, _LINE_CHARS, _LOG_CHARS = 100, 1000, 6000
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?")

# A check is `held` if only a person can move it on, because it was cancelled or waits for an approval.
Outcome = Literal["passed", "running", "failed", "held"]
_CONCLUSIONS: dict[str, Outcome] = {
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "failure": "failed",
    "timed_out": "failed",
    "startup_failure": "failed",
}
_STATES: dict[str, Outcome] = {"success": "passed", "pending": "running"}


class HostedCheck(NamedTuple):
    """Describes a check run or a commit status."""

    name: str
    outcome: Outcome
    # What the check says about itself, and where its details are.
    report: str
    # The job of GitHub Actions that has its log, if it is one.
    job_id: int | None = None


def of_commit(api: Api, repository: Repository, commit: str) -> list[HostedCheck]:
    """Return the latest run of each of a commit's checks. Services report through either of two APIs."""
    path = f"{repository.path}/commits/{commit}"
    runs = api.get_all(f"{path}/check-runs", key="check_runs", filter="latest")
    # The combined state is of no use, since it is `pending` for a commit that has no status.
    statuses = api.get_all(f"{path}/status", key="statuses")
    return [*map(_of_run, _without_replaced(runs)), *map(_of_status, statuses)]


def explain(api: Api, repository: Repository, check: HostedCheck) -> str:
    """Return the end of a failed check's log or, if GitHub has no log, what the check has reported."""
    if check.job_id is None:
        return check.report
    try:
        log = api.end_of_text(f"{repository.path}/actions/jobs/{check.job_id}/logs", _DOWNLOADED_BYTES)
    except (RefusedError, UnavailableError) as error:
        if isinstance(error, RateLimitedError):
            raise
        return f"{check.report}\nIts log could not be read: {error.message}".strip()
    return end_of_log(log) or check.report


def end_of_log(log: str) -> str:
    """Return the lines that lead up to a log's last error. The clean-up steps that follow it explain nothing."""
    lines = [_TIMESTAMP.sub("", line) for line in untrusted.plain(log).split("\n")]
    errors = [index for index, line in enumerate(lines) if line.startswith("##[error]")]
    kept = [line[:_LINE_CHARS] for line in lines[: errors[-1] + 1 if errors else None] if line.strip()]
    return "\n".join(kept[-_LOG_LINES:])[-_LOG_CHARS:]


def _without_replaced(runs: list[Json]) -> list[Json]:
    """Leave out a cancelled run that a later run of the same name has replaced, as concurrency groups cause."""
    newest = {run["name"]: run["id"] for run in sorted(runs, key=lambda run: run["id"])}
    return [run for run in runs if run["conclusion"] != "cancelled" or run["id"] == newest[run["name"]]]


def _of_run(run: Json) -> HostedCheck:
    outcome: Outcome = "held" if run["status"] == "waiting" else "running"
    if run["status"] == "completed":
        outcome = _CONCLUSIONS.get(run["conclusion"], "held")
    output = run["output"]
    report = _report(output["title"], output["summary"], output["text"], run.get("details_url") or run["html_url"])
    is_action = (run.get("app") or {}).get("slug") == "github-actions"
    return HostedCheck(untrusted.one_line(run["name"], 100), outcome, report, run["id"] if is_action else None)


def _of_status(status: Json) -> HostedCheck:
    report = _report(status["description"], status["target_url"])
    return HostedCheck(untrusted.one_line(status["context"], 100), _STATES.get(status["state"], "failed"), report)


def _report(*parts: str | None) -> str:
    return untrusted.plain("\n".join(filter(None, parts)))[-_LOG_CHARS:]
