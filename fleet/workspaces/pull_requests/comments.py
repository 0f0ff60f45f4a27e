"""Finds the comments on a pull request that wait for an answer, and posts the answers. Every method blocks.

Each answer ends in a hidden mark that names the comments it is for. GitHub itself therefore holds the record of what
has been answered, so no crash and no new job leads to a second answer.
"""

from __future__ import annotations

import functools
import re
import time
from typing import NamedTuple

from pydantic import BaseModel

from fleet.wire import Json
from fleet.workspaces.github import GitHub
from fleet.workspaces.hosting import untrusted
from fleet.workspaces.hosting.writers import Writers, author_of, is_by_bot

_COMMENT_CHARS = 8000
_HUNK_LINES = 8
_THREADS_SECONDS = 300
# It must be the last line, so that a person's reply which quotes an answer is not taken for one.
_MARK = re.compile(r"^<!-- agent-fleet answers ([\w ,-]+) -->\s*\Z", re.MULTILINE)
_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      pageInfo { hasNextPage endCursor }
    }
  } }
}"""


class Comment(BaseModel):
    """Holds a comment by a person with write access. It is stored with the round that sends it to the worker."""

    # The kind and the id, such as `line-12`. Each kind of comment has ids of its own.
    key: str
    author: str
    url: str
    text: str
    # For a comment on the diff: its file and line, the lines that it is about, and the first comment of its thread.
    place: str = ""
    hunk: str = ""
    thread: int | None = None
    # What people with write access have said in the thread before, and the answers to that.
    earlier: str = ""


class Discussion(NamedTuple):
    """Says what people have written on a pull request."""

    unanswered: list[Comment]
    # The reviewers with write access whose last verdict asks for changes.
    asking_for_changes: list[str]
    # The people without write access whose comments are passed over.
    passed_over: list[str]


class Comments:
    """Reads and answers the comments on one pull request."""

    def __init__(self, github: GitHub, number: int) -> None:
        self._github = github
        self._api = github.api
        self._number = number
        # The threads that were resolved when GitHub was last asked, the comments that were unanswered, and the time.
        self._resolved: set[int] = set()
        self._asked_for: list[str] = []
        self._asked_at = 0.0

    @functools.cached_property
    def writers(self) -> Writers:
        """Return the lookup of who has write access."""
        return Writers(self._api, self._github.base)

    @property
    def _path(self) -> str:
        return self._github.base.path

    def read(self, pull: Json) -> Discussion:
        """Return the state of the discussion. `pull` is the pull request as GitHub describes it."""
        reviews = self._api.get_all(f"{self._path}/pulls/{self._number}/reviews")
        unsent = {review["id"] for review in reviews if review["state"] == "PENDING"}
        on_lines = [each for each in self._on_lines() if each.get("pull_request_review_id") not in unsent]
        general = self._general()
        answered = self._answered(pull, [*on_lines, *general])
        # An approval needs no answer, and a dismissed review no longer counts.
        summaries = [each for each in reviews if each["state"] in ("CHANGES_REQUESTED", "COMMENTED")]
        unanswered, passed_over = [], []
        for kind, written in (("review", summaries), ("line", on_lines), ("comment", general)):
            for each in written:
                key, text = f"{kind}-{each['id']}", untrusted.visible(each["body"], _COMMENT_CHARS)
                if key in answered or not text or _MARK.search(each["body"]):
                    continue
                if self._counts(each, pull):
                    url = untrusted.one_line(each["html_url"], 300)
                    comment = Comment(key=key, author=author_of(each), url=url, text=text)
                    unanswered.append(self._placed(comment, each, on_lines) if kind == "line" else comment)
                elif not is_by_bot(each):
                    passed_over.append(author_of(each))
        return Discussion(
            self._unresolved(unanswered), self._asking_for_changes(reviews), list(dict.fromkeys(passed_over))
        )

    def answer(self, comments: list[Comment], text: str) -> None:
        """Post one answer to the comments of one thread, or to comments that have no thread, unless it is there."""
        keys, thread = [each.key for each in comments], comments[0].thread
        pull = self._api.get(f"{self._path}/pulls/{self._number}")
        if self._answered(pull, self._on_lines() if thread else self._general()).issuperset(keys):
            return
        path = f"pulls/{self._number}/comments/{thread}/replies" if thread else f"issues/{self._number}/comments"
        body = f"{text}\n\n<!-- agent-fleet answers {', '.join(keys)} -->"
        self._api.send("POST", f"{self._github.path_for_changes}/{path}", {"body": body})

    def _counts(self, written: Json, pull: Json) -> bool:
        """Say whether a comment is by a writer, or by the user, who has no write access if the work is in a fork."""
        is_by_user = author_of(written) == author_of(pull) and not is_by_bot(written)
        return is_by_user or self.writers.include_author_of(written)

    def _on_lines(self) -> list[Json]:
        return self._api.get_all(f"{self._path}/pulls/{self._number}/comments")

    def _general(self) -> list[Json]:
        return self._api.get_all(f"{self._path}/issues/{self._number}/comments")

    def _answered(self, pull: Json, written: list[Json]) -> set[str]:
        """Return the keys that answers name. A stranger's mark does not count, or it could silence a reviewer."""
        keys: set[str] = set()
        for each in written:
            mark = _MARK.search(each["body"] or "")
            if mark and (author_of(each) == author_of(pull) or self.writers.include_author_of(each)):
                keys.update(mark[1].split(", "))
        return keys

    def _placed(self, comment: Comment, written: Json, on_lines: list[Json]) -> Comment:
        """Add the file, the line and the thread to a comment on the diff."""
        comment.thread = written.get("in_reply_to_id") or written["id"]
        comment.place = _place_of(written)
        hunk = untrusted.plain(written.get("diff_hunk")).split("\n")
        comment.hunk = "\n".join(line[:300] for line in hunk[-_HUNK_LINES:])
        before = on_lines[: on_lines.index(written)]
        earlier = [
            f"{author_of(each)}: {untrusted.visible(each['body'], _COMMENT_CHARS)}"
            for each in before
            if comment.thread in (each["id"], each.get("in_reply_to_id")) and self.writers.include_author_of(each)
        ]
        comment.earlier = "\n".join(earlier)[-_COMMENT_CHARS:]
        return comment

    def _asking_for_changes(self, reviews: list[Json]) -> list[str]:
        verdicts = (each for each in reviews if each["state"] in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED"))
        latest = {author_of(each): each for each in verdicts}
        return [
            author
            for author, review in latest.items()
            if review["state"] == "CHANGES_REQUESTED" and self.writers.include_author_of(review)
        ]

    def _unresolved(self, comments: list[Comment]) -> list[Comment]:
        """Leave out the comments in resolved threads. GraphQL has no ETags, so it is asked only now and then."""
        keys = [each.key for each in comments if each.thread]
        if keys and (keys != self._asked_for or time.monotonic() - self._asked_at > _THREADS_SECONDS):
            self._resolved, self._asked_for, self._asked_at = self._resolved_threads(), keys, time.monotonic()
        return [each for each in comments if each.thread not in self._resolved]

    def _resolved_threads(self) -> set[int]:
        owner, _, name = self._github.base.name.partition("/")
        resolved, after = set[int](), None
        while True:
            data = self._api.graphql(_THREADS, owner=owner, name=name, number=self._number, after=after)
            threads = data["repository"]["pullRequest"]["reviewThreads"]
            for thread in (each for each in threads["nodes"] if each["isResolved"]):
                resolved.update(int(first["fullDatabaseId"]) for first in thread["comments"]["nodes"])
            if not threads["pageInfo"]["hasNextPage"]:
                return resolved
            after = threads["pageInfo"]["endCursor"]


def _place_of(written: Json) -> str:
    """Return a comment's file and line. GitHub gives no `line` once the lines have changed, or for a whole file."""
    path = untrusted.one_line(written["path"], 500)
    line, first = written.get("line"), written.get("start_line")
    if written.get("subject_type") == "file" or not (line or written.get("original_line")):
        return path
    if line is None:
        return f"{path}:{written['original_line']}, in an earlier commit"
    lines = f"{first}-{line}" if first else str(line)
    return f"{path}:{lines}, before your change" if written.get("side") == "LEFT" else f"{path}:{lines}"
