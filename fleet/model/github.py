"""Defines the records of an imported GitHub issue and of a pull request that is being followed."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

# waiting: checks are running. fixing: the worker has a failed check, a conflict or a comment. ready: nothing is left
# for the worker, so a person can review and merge. stopped: the following was cancelled.
FollowState = Literal["waiting", "fixing", "ready", "needs_person", "merged", "closed", "stopped"]


class IssueLink(BaseModel):
    """Identifies the GitHub issue that a task was made from."""

    # The issue's repository, as OWNER/NAME.
    repository: str
    number: int
    url: str


class PullRequestStatus(BaseModel):
    """Says how a followed pull request stood when it was last read."""

    # The id of the job that follows the pull request.
    job: str
    number: int
    url: str
    worker: str
    task: str | None = None
    state: FollowState = "waiting"
    # One sentence that names the pull request and says why it is in this state.
    summary: str
    # The command for a person's next step, or "" if there is nothing to do.
    next_step: str = ""
    # How often feedback has been sent to the worker.
    rounds: int = 0
    changed_at: float
