"""`metrics` and `/metrics` give what Prometheus's own parser reads."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleet.model.usage import Usage
from fleet.store.spending import Labels
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.web import WebServer

ODD_MODEL = 'a "model"\\'


def parsed(text):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(each.name.removeprefix("agent_fleet_"), *sorted(each.labels.values())): each.value for each in samples}


def test_workers_tokens_cost_and_the_daily_budget_are_reported(services):
    configure(services, dailyBudget={"cost": 5})
    services.add_worker("api")
    services.add_worker("sandbox", is_utility=True)
    services.ok("task", "create", "Fix it")
    used = Usage(input_tokens=100, cached_tokens=60, cache_write_tokens=30, output_tokens=7, cost_usd=0.5)
    for days_ago in (3, 0):
        services.store.spending.add(
            Labels("api", harness="pi", model=ODD_MODEL), used, at=time.time() - days_ago * 86400
        )
        services.store.spending.add(Labels("api", harness="pi", model="local"), Usage(input_tokens=9), at=time.time())
        text = services.cli("metrics").stdout
    metrics = parsed(text)
    assert text.endswith("\n") and ("cost_usd_total", "local", "pi") not in metrics
    assert {
        ("workers", "idle"): 1,
        ("workers", "queued"): 0,
        ("tasks", "open"): 1,
        ("tokens_total", ODD_MODEL, "input", "pi"): 20,
        ("tokens_total", ODD_MODEL, "cache_read", "pi"): 120,
        ("cost_usd_total", ODD_MODEL, "pi"): 1,
        ("unpriced_tokens", "local", "pi"): 18,
        ("daily_budget", "cost"): 5,
        ("daily_budget_used", "cost"): 0.5,
    }.items() <= metrics.items()


@pytest.mark.full
def test_the_web_server_gives_queues_and_failures_to_a_token_and_counters_outlive_their_records(tiny):
    configure(tiny, maxWorkers=1)
    tiny.ok("run", "--id=good", "hello")
    tiny.fails("pipeline", "run", "--stages=explorer", "crash")
    tiny.ok("spawn", "--id=bad", "crash")
    eventually(lambda: tiny.status("bad")["endedAt"])
    tiny.ok("forget", "good", "--acknowledge")
    tiny.ok("spawn", "--id=busy", "hang")
    tiny.ok("spawn", "--id=waiting", "hello")
    tiny.daemon().kill()
    server = WebServer(tiny)
    try:
        assert server.open("GET", "/metrics").status == 401
        reply = server.open("GET", "/metrics", server.token("prometheus", "--read-only"))
        assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
        metrics = parsed(reply.read().decode())
    finally:
        server.stop()
    assert metrics["longest_queue_wait_seconds",] > 0 and metrics["workers", "queued"] == 1
    assert metrics["turns_total", "", "answered", "tiny"] == 1 <= metrics["turns_total", "crash", "failed", "tiny"]
    assert metrics["jobs_ended_total", "crash", "failed", "pipeline"] == 1
    assert metrics["workers_ended_total", "crash", "failed", "tiny"] >= 1
