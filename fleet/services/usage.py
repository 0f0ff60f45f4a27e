"""Reports the tokens and the cost of the whole fleet."""

from __future__ import annotations

import time

from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.usage import Usage
from fleet.results.usage import UsageGroup, UsageResult, UsageTotals
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.store.database import Store
from fleet.store.limits import GROUPINGS

_DAY_SECONDS = 86400


class UsageService:
    """Adds up the daily usage records, which outlive the workers."""

    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access

    def report(self, request: RequestContext, *, by: str, days: int) -> UsageResult:
        """Return the usage of the last days, including today, for each worker, role, model or day."""
        request.require_command("usage")
        if by not in GROUPINGS:
            raise unknown("grouping", by, GROUPINGS)
        if days < 1:
            raise FleetError(ErrorCode.USAGE, f"cannot count {days} days", "give 1 or more; 1 is today")
        since = max(0, time.time() - (days - 1) * _DAY_SECONDS)
        groups = self._store.limits.usage(by, time.strftime("%Y-%m-%d", time.localtime(since)))
        total = sum((used for _, used, _ in groups), Usage())
        return UsageResult(
            by=by,
            rows=[
                UsageGroup.model_validate({by: name or None, **dict(used), "unpriced_tokens": unpriced})
                for name, used, unpriced in groups
            ],
            totals=UsageTotals(**dict(total), unpriced_tokens=sum(unpriced for _, _, unpriced in groups)),
        )
