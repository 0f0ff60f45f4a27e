"""usage and events."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.journal import Event

_LATEST, _PAGE = 100, 1000


@command("usage", gives="by rows totals", reads=True)
async def usage(
    call: Call,
    *,
    by: Annotated[str, Arg("worker, role, model or day.", "WHAT")] = "worker",
    days: Annotated[int, Arg("How many of the last days to count.", "N")] = 30,
) -> Json:
    """Report the whole fleet's tokens and cost. Tokens that their harness gave no price for are counted apart."""
    from fleet.model.usage import Usage
    from fleet.store.limits import GROUPINGS

    if by not in GROUPINGS:
        raise unknown("grouping", by, GROUPINGS)
    if days < 1:
        raise FleetError(ErrorCode.USAGE, f"cannot count {days} days", "give 1 or more; 1 is today")
    first_day = time.strftime("%Y-%m-%d", time.localtime(max(0, time.time() - min(days - 1, 10**5) * 86400)))
    groups = call.core.records.store.limits.usage(by, first_day)
    total = views.usage(sum((used for _, used, _ in groups), Usage()))
    rows = [{by: name or None, **views.usage(used), "unpricedTokens": unpriced} for name, used, unpriced in groups]
    return {"by": by, "rows": rows, "totals": {**total, "unpricedTokens": sum(unpriced for *_, unpriced in groups)}}


@command("events", gives="events", reads=True)
async def events(
    call: Call,
    *,
    since: Annotated[int | None, Arg("The 1,000 after this number. By default, the last 100.", "N")] = None,
    follow: Annotated[bool, Arg("Go on printing.", for_people=True)] = False,
) -> Json | None:
    """Print the one ordered log of all that happened in the fleet."""
    from fleet.workers.changes import JOURNAL

    if since is not None and since < 0:
        raise FleetError(ErrorCode.USAGE, f"there is no event {since}", "give --since 0 to start from the first")
    records, journal = call.core.records, call.core.records.store.journal
    last = journal.last_before(call.sent_at) - _LATEST if since is None else min(since, 2**62)
    if not follow:
        page = journal.after(last, _PAGE)
        _warn_of_gap(call, last, page)
        return {"events": list(map(_view, page))}
    while True:
        page = await records.changes.until([JOURNAL], lambda: journal.after(last, _PAGE) or None)  # noqa: B023
        _warn_of_gap(call, last, page)
        for event in page:
            call.send_progress({"entry": _view(event)})
            last = event.seq
            await call.drain()


def _warn_of_gap(call: Call, last: int, page: list[Event]) -> None:
    if page and last > 0 and page[0].seq > last + 1:
        call.send_progress({"warning": f"events {last + 1} to {page[0].seq - 1} are no longer kept"})


def _view(event: Event) -> Json:
    facts = {"worker": event.worker, "manager": event.manager, "kind": event.kind, "text": event.text}
    return {"seq": event.seq, "at": views.moment(event.at), **facts}
