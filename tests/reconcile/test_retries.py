from fleet.model.states import Delivery, State
from fleet.model.usage import Cooldown
from fleet.reconcile import retries
from fleet.reconcile.retries import Retry
from tests.support.records import LAUNCH, a_message, a_worker


def retry(cause, on_limit="wait", **fields):
    worker = a_worker(State.WORKING, launch=LAUNCH.model_copy(update={"on_limit": on_limit}))
    return retries.retry_of(worker, a_message("m", Delivery.SEEN, **fields), cause)


def test_only_a_subscription_s_first_login_failure_is_retried():
    assert retry("auth", token="t") is Retry.AFTER_LOGIN_FAILURE
    assert retry("auth", token="t", rejected_at=1) is None
    assert retry("auth") is None


def test_a_usage_limit_is_retried_only_for_a_worker_that_waits():
    assert retry("rate_limit") is Retry.AFTER_USAGE_LIMIT
    assert retry("rate_limit", on_limit="fail") is None
    assert retry("rate_limit", interrupted_by="request") is None
    assert retry("server") is None


def test_a_guessed_cool_down_doubles_up_to_half_an_hour():
    cooldown, now, lengths = None, 0, []
    for _ in range(9):
        cooldown = retries.next_cooldown("account", earlier=cooldown, resets_at=None, now=now)
        lengths.append(cooldown.until - now)
        now = cooldown.until
    assert lengths == [15, 30, 60, 120, 240, 480, 960, 1800, 1800]
    assert retries.next_cooldown("account", earlier=cooldown, resets_at=None, now=now + 1800).tries == 0


def test_only_a_stated_reset_replaces_a_cool_down_that_still_stands():
    earlier = Cooldown("account", since=0, until=100, is_stated=False, tries=0)
    assert retries.next_cooldown("account", earlier=earlier, resets_at=None, now=50) is None
    assert retries.next_cooldown("account", earlier=earlier, resets_at=40, now=50) is None
    stated = retries.next_cooldown("account", earlier=earlier, resets_at=500, now=50)
    assert (stated.until, stated.is_stated) == (500, True)
