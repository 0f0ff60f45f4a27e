"""Keeps a person's comments on the lines of a worker's diff, and sends them to the worker as one message."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.review import Review, ReviewComment
from fleet.results.dashboard import ReviewCommentView, ReviewResult
from fleet.services.access import Access
from fleet.services.messaging import MessagingService
from fleet.services.request import RequestContext
from fleet.services.spawning import SpawningService
from fleet.workers.records import Records

_MOST_COMMENTS, _COMMENT_CHARS = 200, 10_000
_QUOTE_CHARS = 300
_KEPT_MARKS = 5000


class ReviewCommentService:
    """Stores the comments and the "reviewed" marks of the web interface, so that every browser shows the same ones."""

    def __init__(
        self, records: Records, access: Access, *, messaging: MessagingService, spawning: SpawningService
    ) -> None:
        self._records = records
        self._reviews = records.store.reviews
        self._access = access
        self._messaging = messaging
        self._spawning = spawning

    def show(self, request: RequestContext, worker_id: str) -> ReviewResult:
        """Return the unsent comments on a worker's work, and the marks of its reviewed files."""
        request.require_command("review-show")
        return _result(self._review_of(request, worker_id))

    def add(
        self, request: RequestContext, worker_id: str, text: str, *, path: str, line: int, is_old: bool, quote: str
    ) -> ReviewResult:
        """Store a comment on a line. `is_old` says that the line is one which the change removes."""
        request.require_command("review-comment")
        review = self._review_of(request, worker_id)
        if not text.strip() or len(text) > _COMMENT_CHARS:
            raise FleetError(ErrorCode.USAGE, "cannot keep that comment", f"write 1 to {_COMMENT_CHARS:,} characters")
        if all(comment.id != request.id for comment in review.comments):
            if len(review.comments) >= _MOST_COMMENTS:
                raise FleetError(ErrorCode.TOO_LARGE, f"{_MOST_COMMENTS} comments are waiting", "send those first")
            comment = ReviewComment(
                id=request.id,
                path=path,
                side="old" if is_old else "new",
                line=line,
                quote=quote[:_QUOTE_CHARS],
                text=text,
            )
            review.comments.append(comment)
        return self._save(review, worker_id)

    def remove(self, request: RequestContext, worker_id: str, comment_id: str) -> ReviewResult:
        """Delete a comment that has not been sent."""
        request.require_command("review-remove")
        review = self._review_of(request, worker_id)
        review.comments = [comment for comment in review.comments if comment.id != comment_id]
        return self._save(review, worker_id)

    def mark(self, request: RequestContext, worker_id: str, digest: str, *, is_reviewed: bool) -> ReviewResult:
        """Mark the diff of one file as reviewed, or take the mark away. `digest` is a hash of that diff."""
        request.require_command("review-mark")
        review = self._review_of(request, worker_id)
        others = [each for each in review.reviewed if each != digest]
        review.reviewed = [*others, digest][-_KEPT_MARKS:] if is_reviewed else others
        return self._save(review, worker_id)

    async def send(self, request: RequestContext, worker_id: str, note: str) -> ReviewResult:
        """Send every comment as one message, and then delete them. A worker that has ended is resumed for this."""
        request.require_command("review-send")
        worker = self._access.find_managed(request.principal, worker_id, "message")
        sent = self._review_of(request, worker_id).comments
        if self._records.store.message(request.id) is None:  # Otherwise the request is repeated after a crash.
            if not sent and not note.strip():
                raise FleetError(ErrorCode.USAGE, "there is no comment to send", "comment on a line first")
            if worker.ended_at is None:
                self._messaging.send(request, worker.id, _message(sent, note))
            else:
                await self._spawning.spawn(request, _message(sent, note), {"id": worker.id, "cwd": worker.launch.cwd})
        review = self._review_of(request, worker_id)
        review.comments = [comment for comment in review.comments if comment not in sent]
        return self._save(review, worker_id)

    def _review_of(self, request: RequestContext, worker_id: str) -> Review:
        conversation_id = self._access.find_visible(request.principal, worker_id).conversation.id
        return self._reviews.get(conversation_id) or Review(id=conversation_id)

    def _save(self, review: Review, worker_id: str) -> ReviewResult:
        self._reviews.save(review)
        self._records.changes.notify(worker_id)  # Other browsers then show the change.
        return _result(review)


def _result(review: Review) -> ReviewResult:
    return ReviewResult(
        comments=[ReviewCommentView(**dict(each)) for each in review.comments], reviewed=review.reviewed
    )


def _message(comments: list[ReviewComment], note: str) -> str:
    """Return the message that gives a worker the comments, in the order of the files and their lines."""
    parts = ["Your work has been reviewed. Deal with each comment, and say what you did about it."]
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        removed = " (a line that you removed)" if comment.side == "old" else ""
        parts.append(f"{comment.path}:{comment.line}{removed}\n> {comment.quote}\n{comment.text.strip()}")
    return "\n\n".join(filter(None, [*parts, note.strip()]))
