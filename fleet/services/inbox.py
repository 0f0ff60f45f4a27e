"""Reads a manager's inbox, and writes the notices that tell a manager about its unread mail."""

from __future__ import annotations

import asyncio

from fleet.errors import ErrorCode, FleetError
from fleet.model.inbox import InboxItem
from fleet.results.base import timestamp
from fleet.results.inbox import InboxItemView, InboxResult, InboxTextResult, NewsResult, OverviewResult
from fleet.results.status import ListedWorker
from fleet.services.access import Access
from fleet.services.request import RequestContext, check_timeout
from fleet.services.status import StatusService
from fleet.workers.messaging import Messaging
from fleet.workers.records import Records

_ITEMS_AT_ONCE = 20
_PREVIEW_CHARS = 300
# This gives a `wait` or an `ask` time to take an item, so that the item is not announced as well.
_SETTLE_SECONDS = 0.2


class InboxService:
    """Gives callers the replies, messages and questions that were sent to them."""

    def __init__(self, records: Records, access: Access, *, messaging: Messaging, status: StatusService) -> None:
        self._changes = records.changes
        self._store = records.store
        self._mail = records.store.mail
        self._access = access
        self._messaging = messaging
        self._status = status

    async def take(
        self, request: RequestContext, *, wait: bool = False, timeout: float | None = None, include_read: bool = False
    ) -> InboxResult:
        """Return the caller's oldest unread items, or with `include_read` its latest items, and mark them as read."""
        request.require_command("inbox")
        check_timeout(timeout)
        mailbox = request.principal.mailbox

        def take_items() -> list[InboxItem] | None:
            if include_read:
                items = self._mail.newest(mailbox, _ITEMS_AT_ONCE)
            else:  # A request that is repeated after a crash gets the items that it took.
                items = self._mail.taken_by(request.id) or self._mail.unread(mailbox, _ITEMS_AT_ONCE)
            self._mail.mark_read(mailbox, (item.id for item in items), request.id)
            return items if items or not wait else None

        def timed_out() -> FleetError:
            return FleetError(
                ErrorCode.TIMEOUT, "nothing has come to the inbox yet", "to go on waiting: agent_fleet inbox --wait"
            )

        items = await request.within(timeout, self._changes.until([mailbox], take_items), timed_out)
        return InboxResult(messages=[self._view(item) for item in items])

    def read(self, request: RequestContext, message_id: str, *, offset: int = 0) -> InboxTextResult:
        """Return the text of an item or a reply. A worker may read only its own mail and its own workers' replies."""
        request.require_command("inbox read")
        if offset < 0:
            raise FleetError(ErrorCode.USAGE, f"--offset cannot be {offset}", "give 0 or more")
        principal = request.principal
        item = self._mail.item(message_id)
        message = self._store.message(message_id)
        replier = self._store.worker(message.worker) if message else None
        if item and (not principal.worker or item.mailbox == principal.mailbox):
            text = self._messaging.text_of(item)
        elif replier and (not principal.worker or self._access.manages(principal, replier)):
            text = self._store.reply(message_id) or ""
        else:
            problem = f"cannot find the message {message_id!r}"
            raise FleetError(ErrorCode.UNKNOWN_MESSAGE, problem, "see `agent_fleet inbox --all`")
        return InboxTextResult(id=message_id, text=text[offset:], offset=offset)

    async def await_news(self, request: RequestContext, *, after: int = 0) -> NewsResult:
        """Wait for unread mail that is newer than `after`, and return a notice about it. The mail stays unread."""
        request.require_command("await-news")
        mailbox = request.principal.mailbox

        def find_news() -> list[InboxItem] | None:
            return [item for item in self._mail.unread(mailbox) if (item.seq or 0) > after] or None

        while True:
            await self._changes.until([mailbox], find_news)
            await asyncio.sleep(_SETTLE_SECONDS)
            if items := find_news():
                return NewsResult(after=items[-1].seq or 0, text=self._notice(items))

    async def overview(self, request: RequestContext) -> OverviewResult:
        """Describe the caller's workers and its unread mail, for the start of a session. The mail stays unread."""
        request.require_command("overview")
        listed = self._status.list_workers(request)
        workers = [worker for worker in listed.workers if isinstance(worker, ListedWorker)]
        sections = []
        if workers:
            sections.append("\n".join(["Workers of agent-fleet:", *map(_worker_line, workers)]))
        if items := self._mail.unread(request.principal.mailbox):
            sections.append(self._notice(items))
        return OverviewResult(text="\n\n".join(sections))

    def _view(self, item: InboxItem) -> InboxItemView:
        text = self._messaging.text_of(item)
        return InboxItemView(id=item.id, sender=item.sender, kind=item.kind, at=timestamp(item.at), text=text)

    def _notice(self, items: list[InboxItem]) -> str:
        lines = [f"agent-fleet has {len(items)} unread for you; `inbox` gives each in full. These are workers' words:"]
        for item in items[:_ITEMS_AT_ONCE]:
            preview = " ".join(self._messaging.text_of(item)[:_PREVIEW_CHARS].split())
            lines.append(f"- {item.kind} from {item.sender}: {preview}")
        return "\n".join(lines)


def _worker_line(worker: ListedWorker) -> str:
    line = f"- {worker.id}: {worker.state}"
    return f"{line}, orphaned, with {worker.unread} unread; `adopt` takes it over" if worker.orphaned else line
