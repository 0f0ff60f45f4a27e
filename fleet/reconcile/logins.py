"""Decides when a subscription login is renewed, and when a worker is given its new token."""

from __future__ import annotations

import math
from typing import NamedTuple

from fleet.reconcile.actions import Directive, InstallToken, LoginState, Recheck, RenewLogin, WorkerFacts

# If a login still needs renewing after a renewal, the next attempt comes this much later.
RENEW_AGAIN_SECONDS = 60
# Messages wait at most this long for a keeper to renew the login.
RENEWAL_WAIT_SECONDS = 120


class LoginDirectives(NamedTuple):
    """Holds the directives for one worker's login, and says whether its messages must wait for a renewal."""

    directives: list[Directive]
    is_renewing: bool


def keep_fresh(facts: WorkerFacts, now: float) -> LoginDirectives:
    """Return the directives that keep a busy worker's login fresh. An idle worker's login is left alone."""
    worker, login = facts.worker, facts.login
    if login is None or (worker.limited_until or 0) > now:
        return LoginDirectives([], is_renewing=False)
    directives, is_renewing = _renew_if_due(facts, login, now)
    # The first token lets a person in, and an interface may read its login only once, so that token must be fresh.
    person_waits = is_renewing and worker.has_no_harness and worker.token is None
    if login.token != worker.token and not person_waits:
        directives.append(InstallToken(worker, login.token))
    return LoginDirectives(directives, is_renewing)


def _renew_if_due(facts: WorkerFacts, login: LoginState, now: float) -> LoginDirectives:
    if login.renewing_since is not None:
        end_of_wait = login.renewing_since + RENEWAL_WAIT_SECONDS
        if now < end_of_wait:
            return LoginDirectives([Recheck(end_of_wait)], is_renewing=True)
        return LoginDirectives([], is_renewing=False)
    last_renewal = -math.inf if login.last_renewal is None else login.last_renewal
    is_rejected = any(
        # After the clock has been set back, an old rejection must not look newer than every renewal.
        message.rejected_at and last_renewal < message.rejected_at <= now and message.token == login.token
        for message in facts.open_messages
    )
    due = max(login.renew_at, last_renewal + RENEW_AGAIN_SECONDS)
    if is_rejected or now >= due:
        renewal = RenewLogin(login.keeper, facts.worker, login.token if is_rejected else None)
        return LoginDirectives([renewal], is_renewing=True)
    return LoginDirectives([Recheck(due)], is_renewing=False)
