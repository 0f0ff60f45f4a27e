"""Defines a person's review of a worker's work: the comments that are not sent yet, and the files marked as read."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from fleet.model.row import Row


class ReviewComment(BaseModel):
    """Holds a comment on one line of a diff."""

    id: str
    path: str
    # Whether `line` counts in the file before the change, or in the file after it.
    side: Literal["old", "new"]
    line: int
    # The text of that line when the comment was written. The line may have moved since.
    quote: str
    text: str


class Review(Row):
    """Records the review of one worker's work, under the id of the worker's conversation."""

    comments: list[ReviewComment] = []
    # A hash of the diff of each file that is marked as reviewed. When the file changes, its hash is no longer here.
    reviewed: list[str] = []
