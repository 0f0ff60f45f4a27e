"""Defines the hidden commands that serve the web pages and the HTTP API in the daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.best_of import BestOfResult
from fleet.results.dashboard import (
    ArtifactFileResult,
    DashboardResult,
    ProjectsResult,
    ReviewResult,
    TranscriptPageResult,
    WorkerExtrasResult,
)


@command("dashboard", hidden=True, reads=True)
async def overview(call: Call) -> DashboardResult:
    """Return the state of the whole fleet."""
    return await call.services.dashboard.overview(call.request)


@command("dashboard-projects", hidden=True, reads=True)
async def projects(call: Call) -> ProjectsResult:
    """List the folders of the known projects."""
    return await call.services.dashboard.projects(call.request)


@command("dashboard-worker", hidden=True, reads=True)
async def worker_extras(call: Call, id: WorkerId) -> WorkerExtrasResult:
    """Return what a worker's page shows besides the worker's status."""
    return await call.services.dashboard.worker_extras(call.request, id)


@command("dashboard-file", hidden=True, reads=True)
async def artifact_file(
    call: Call, id: WorkerId, name: Annotated[str, Arg("The file's path in the artifact folder.")]
) -> ArtifactFileResult:
    """Return a file from a worker's artifact folder."""
    return await call.services.dashboard.artifact_file(call.request, id, name)


@command("dashboard-transcript", hidden=True, reads=True)
def transcript_page(
    call: Call,
    id: WorkerId,
    *,
    before: Annotated[int | None, Arg("Return the page that precedes the entry with this number.")] = None,
    after: Annotated[int | None, Arg("Return the page that follows the entry with this number.")] = None,
) -> TranscriptPageResult:
    """Return one page of a worker's transcript, which is by default the last."""
    return call.services.dashboard.transcript_page(call.request, id, before=before, after=after)


@command("dashboard-comparison", hidden=True, reads=True)
def comparison(call: Call, run: Annotated[str, Arg("The id or the handle of the run.")]) -> BestOfResult:
    """Return the table of a finished `run --best-of`."""
    return call.services.dashboard.comparison(call.request, run)


@command("review-show", hidden=True, reads=True)
def show_review(call: Call, id: WorkerId) -> ReviewResult:
    """Return the unsent comments on a worker's work, and the marks of its reviewed files."""
    return call.services.review_comments.show(call.request, id)


@command("review-comment", hidden=True)
def add_comment(
    call: Call,
    id: WorkerId,
    text: Annotated[str, Arg("The comment.")],
    path: Annotated[str, Arg("The file that the comment is on.")],
    line: Annotated[int, Arg("The number of the line that the comment is on.")],
    *,
    old: Annotated[bool, Arg("Count the line in the file as it was before the change.")] = False,
    quote: Annotated[str, Arg("The text of that line.", "TEXT")] = "",
) -> ReviewResult:
    """Keep a comment on a line of a worker's diff."""
    return call.services.review_comments.add(call.request, id, text, path=path, line=line, is_old=old, quote=quote)


@command("review-remove", hidden=True)
def remove_comment(call: Call, id: WorkerId, comment: Annotated[str, Arg("The comment's id.")]) -> ReviewResult:
    """Delete a comment that has not been sent."""
    return call.services.review_comments.remove(call.request, id, comment)


@command("review-mark", hidden=True)
def mark_file(
    call: Call,
    id: WorkerId,
    digest: Annotated[str, Arg("The hash of the file's diff.")],
    *,
    reviewed: Annotated[bool, Arg("Set the mark, instead of taking it away.")] = False,
) -> ReviewResult:
    """Mark a file as reviewed, or take the mark away."""
    return call.services.review_comments.mark(call.request, id, digest, is_reviewed=reviewed)


@command("review-send", hidden=True, needs=("saved_settings", "environment"))
async def send_comments(
    call: Call, id: WorkerId, *, note: Annotated[str, Arg("Add this remark on the work as a whole.")] = ""
) -> ReviewResult:
    """Send a worker every comment on its work, as one message."""
    return await call.services.review_comments.send(call.request, id, note)


@command("worker-events", hidden=True, reads=True)
async def worker_events(
    call: Call,
    id: WorkerId,
    *,
    after: Annotated[int, Arg("Begin after the entry with this number.")] = 0,
    until_ended: Annotated[bool, Arg("Go on while the worker is idle.")] = False,
) -> None:
    """Stream a worker's transcript until the worker is idle."""
    await call.services.worker_events.follow(call.request, id, after=after, until_ended=until_ended)
