"""Records and describes cool-downs, the times for which a provider's usage limit holds back an account's workers."""

from __future__ import annotations

import time

from fleet.model.reason import Reason
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker
from fleet.reconcile import reasons, retries
from fleet.results.times import local_time
from fleet.workers.records import Records


def begin(records: Records, worker: Worker, resets_at: float | None) -> None:
    """Record that a worker has met a usage limit. `resets_at` is the end of the limit, if the provider named one."""
    limits = records.store.limits
    earlier = limits.cooldowns().get(worker.account_key)
    cooldown = retries.next_cooldown(worker.account_key, earlier=earlier, resets_at=resets_at, now=time.time())
    if cooldown:
        limits.cool_down(cooldown)
        records.history.log_event(worker, "limited", describe(worker, cooldown.until).message)


def current(records: Records, now: float) -> dict[str, Cooldown]:
    """Return the cool-downs by account. One that seems to begin in the future is first moved to begin now."""
    limits = records.store.limits
    cooldowns = limits.cooldowns()
    for account, cooldown in cooldowns.items():
        if cooldown.since > now:  # The clock has been set back.
            cooldowns[account] = retries.moved_to(cooldown, now)
            limits.cool_down(cooldowns[account])
    return cooldowns


def describe(worker: Worker, until: float) -> Reason:
    """Return the reason that tells of a usage limit, with its end in local time."""
    return reasons.limited(worker, local_time(until))
