"""The daemon stores each metered call once, and the gateway holds each budget with or without the daemon."""

import json
import os
import sqlite3
import time
from pathlib import Path
from unittest import mock

import pytest

from fleet.metering import ledger
from fleet.metering.allowances import ledger_folder
from fleet.model.job import Job
from fleet.model.launch import Budget, Capabilities
from fleet.model.states import Delivery
from fleet.model.team import Claim, Task
from fleet.model.usage import Usage
from fleet.store.database import Store
from fleet.store.schema import MIGRATIONS
from fleet.store.spending import Labels
from fleet.workers import job_budgets
from fleet.workers.accounting import Accounting
from fleet.workers.shim_session import ShimSession
from tests.support.metering import LOCAL, REMOTE, make_call, new_meter, start_call
from tests.support.records import a_message

PRICES = {"m1": {"input": 1000, "output": 10_000}}
CALL_COST = 0.2


class Fleet:
    """Stands in for the gateway and the shims of workers that exist only as records."""

    def __init__(self, services):
        self.services = services
        self.store = services.store

    def configure(self, **config):
        self.services.write(".config/agent-fleet/config.yaml", config)
        self.services.ok("usage")

    def add(self, worker_id, *, parent=None, account="", **launch):
        """Store a worker in the middle of a turn, and return its meter."""
        worker = self.services.add_worker(worker_id, **{"capabilities": Capabilities(usage="cost"), **launch}).worker
        with self.services.core.records.workers.changing(worker):
            worker.account = account
            worker.metering.served_providers = {"": True, "keyed": True, "subscribed": False}
            worker.parent = parent and self.store.worker(parent).mailbox
        turn = a_message(worker_id, Delivery.SEEN).model_copy(update={"worker": worker_id, "spawn_id": worker.spawn_id})
        self.store.add_message(turn, "Work.")
        return self.new_gateway(worker_id)

    def new_gateway(self, worker_id):
        runtime = Path(os.environ["XDG_RUNTIME_DIR"])
        return new_meter(self.services.paths, runtime, worker=worker_id, spawn=self.store.worker(worker_id).spawn_id)

    def add_job(self, job_id, kind, *, parent=None, workers=(), **params):
        spending = {self.store.worker(worker_id).spawn_id: Usage() for worker_id in workers}
        owner = {"manager": "operator", "mailbox": "operator", "repository": "/project", "started_at": 0}
        self.store.jobs.save(Job(id=job_id, kind=kind, parent=parent, params=params, spending=spending, **owner))

    def catch_up(self):
        """Read the ledger as a daemon that has just started."""
        core = self.services.core
        self.services.run(Accounting(core.records, config_cache=core.config_cache, runner=core.runner).catch_up())

    def send(self, worker_id, **event):
        worker = self.store.worker(worker_id)
        session = ShimSession(self.services.core, worker, prepare=None)
        self.services.run(session.on_event({"type": "event", "seq": worker.acked + 1, "event": event}))

    def report(self, worker_id, *, cost=None, model="m1", calls=1, **fields):
        counts = {"inputTokens": 100 * calls, "cachedTokens": 0, "outputTokens": 10 * calls}
        self.send(worker_id, type="used", costUsd=cost, model=model, **counts, **fields)

    def end_turn(self, worker_id, outcome="answered", cause=None):
        self.send(worker_id, type="turnEnded", messages=[worker_id], outcome=outcome, text="done", cause=cause)
        return self.store.message(worker_id)

    def totals(self):
        return self.services.ok("usage")["totals"]


@pytest.fixture
def fleet(bare_services):
    return Fleet(bare_services)


def calls_until_refused(meter, **options):
    for count in range(20):
        if refusal := meter.refusal(LOCAL):
            return count, refusal
        make_call(meter, **options)
    raise AssertionError("no call was refused")


def test_a_turn_has_the_gateway_s_counts_and_not_the_harness_s_as_well(fleet):
    fleet.configure(prices=PRICES)
    meter = fleet.add("api")
    make_call(meter)
    make_call(meter)  # The harness knows nothing of the shell's own call.
    fleet.report("api", cost=9)
    used = fleet.end_turn("api").usage
    assert used == Usage(input_tokens=200, output_tokens=20, cost_usd=2 * CALL_COST) == fleet.store.spending.total()


def test_the_harness_s_report_counts_for_a_provider_that_the_gateway_does_not_serve(fleet):
    meter = fleet.add("api", account="subscribed")
    make_call(meter, model="m1")  # The shell's own call.
    for _ in range(3):
        fleet.report("api", model="subscribed/m1", cost=0.5)
    make_call(meter, model="the-server-s-name")
    fleet.report("api", model="keyed/the-harness-s-name")
    used = fleet.end_turn("api").usage
    assert (used.input_tokens, used.cost_usd) == (500, 1.5)


def test_a_tool_s_usage_counts_unless_the_gateway_has_seen_its_call(fleet):
    meter = fleet.add("api", account="keyed")
    make_call(meter)
    fleet.report("api", model="keyed/m1")
    make_call(meter)
    for _ in range(2):
        fleet.report("api", model="", subagentCalls=1)
    assert fleet.end_turn("api").usage.input_tokens == 300


@pytest.mark.parametrize("reports", ["tokens", "cost"])
def test_budgets_are_charged_an_assumed_cost_for_a_vendor_s_model_that_has_no_price(fleet, reports):
    fleet.configure(dailyBudget={"cost": 1.2})
    meter = fleet.add("api", budget=Budget(cost=5), capabilities=Capabilities(usage=reports))
    call = {"model": "gpt-9-unknown", "tokens_in": 100_000, "tokens_out": 1, "route": REMOTE}
    make_call(meter, **call)
    assert fleet.end_turn("api").usage.cost_usd is None
    assert "assumes $5 for a million input tokens" in fleet.store.worker("api").warnings[0]
    fleet.catch_up()
    assert calls_until_refused(meter, **call)[0] == 2
    totals = fleet.totals()
    assert (totals["costUsd"], round(totals["assumedCostUsd"], 2)) == (None, 1.5) and meter.refusal(REMOTE)


def test_one_report_prices_all_the_calls_of_a_long_turn(fleet):
    meter = fleet.add("api")
    for _ in range(120):
        make_call(meter)
    fleet.report("api", calls=120, cost=12)
    assert fleet.end_turn("api").usage.cost_usd == pytest.approx(12) == fleet.totals()["costUsd"]


def test_the_calls_before_a_crash_are_priced_like_the_harness_s_earlier_ones(fleet):
    meter = fleet.add("api")
    for _ in range(3):
        make_call(meter)
    fleet.report("api", cost=0.5)
    fleet.services.core.accounting.end_run(fleet.store.worker("api"))
    assert fleet.totals()["costUsd"] == 1.5


def test_the_harness_s_figure_prices_only_the_model_that_no_list_has(fleet):
    fleet.configure(prices=PRICES)
    meter = fleet.add("api", budget=Budget(cost=100))
    for model in ("m1", "new-20260101", "new-20260101"):
        make_call(meter, model=model, route=LOCAL)
    fleet.report("api", model="m1", cost=9)
    fleet.report("api", model="new[1m]", cost=0.5)
    assert fleet.end_turn("api").usage == Usage(input_tokens=300, output_tokens=30, cost_usd=CALL_COST + 2 * 0.5)
    assert [(row["costUsd"], row["unpricedTokens"]) for row in fleet.services.ok("usage", "--by=model")["rows"]] == [
        (CALL_COST, 0),
        (1, 0),
    ]
    assert fleet.store.worker("api").warnings == []


def test_a_local_model_does_not_get_the_vendor_s_price_and_every_view_says_that_it_has_none(fleet):
    fleet.configure(prices=PRICES)
    meter = fleet.add("api", budget=Budget(cost=100))
    make_call(meter, model="smol")
    fleet.report("api", model="claude-opus-4-5", cost=9, assumesVendor=True)
    assert fleet.end_turn("api").usage.cost_usd is None
    assert "unknown" in fleet.services.cli("usage").stdout
    make_call(meter)
    assert "$0.2000, and unknown for 110 tokens" in fleet.services.cli("usage").stdout
    status = fleet.services.cli("status", "api").stdout
    assert "unknown cost for 110 tokens" in status and "--max-cost does not count the calls to smol" in status
    fleet.configure(prices={"smol": PRICES["m1"]})
    make_call(meter, model="smol")
    fleet.catch_up()
    assert fleet.store.worker("api").warnings == []


@pytest.mark.parametrize(("name", "warnings"), [("mystery", 1), ("m1", 0), ("gpt-4o-2024-08-06", 0)])
def test_a_cost_budget_without_a_price_gets_a_warning_before_the_first_call(fleet, name, warnings):
    fleet.configure(prices=PRICES)
    fleet.add("api", model=name, budget=Budget(cost=1), capabilities=Capabilities(usage="tokens"))
    fleet.send("api", type="ready", sessionId="session", resumed=False, account="")
    assert sum("--max-cost may not be exact" in each for each in fleet.store.worker("api").warnings) == warnings


def test_config_set_prices_a_model_whose_name_has_dots(fleet):
    fleet.services.ok("config", "set", "prices.m-1.5", "{input: 1000, output: 1}")
    fleet.services.ok("config", "set", "prices.m-1.5.output", "10000")
    make_call(fleet.add("api"), model="m-1.5")
    assert fleet.totals()["costUsd"] == CALL_COST


def test_a_harness_without_costs_gets_them_from_the_catalogue_when_the_gateway_is_off(fleet):
    fleet.add("api", capabilities=Capabilities(usage="tokens"))
    fleet.report("api", model="gpt-4o-2024-08-06", calls=1000)
    assert fleet.end_turn("api").usage.cost_usd == pytest.approx(0.1 * 2.5 + 0.01 * 10)


@pytest.mark.parametrize("step", ["save_setting", "delete"])
def test_a_daemon_that_dies_while_it_stores_the_ledger_counts_each_call_once(fleet, step):
    fleet.add("api")
    for _ in range(3):
        make_call(fleet.new_gateway("api"))
    with (
        mock.patch.object(ledger if step == "delete" else fleet.store, step, side_effect=EOFError),
        pytest.raises(EOFError),
    ):
        fleet.catch_up()
    fleet.catch_up()
    fleet.catch_up()
    assert fleet.totals()["inputTokens"] == fleet.store.worker("api").spent.input_tokens == 300
    assert list(ledger_folder(fleet.services.paths).iterdir()) == []


def test_a_call_that_the_gateway_s_death_has_cut_counts_as_an_estimate(fleet):
    meter = fleet.add("api")
    make_call(meter)
    call = start_call(meter)
    assert fleet.totals()["inputTokens"] == 100
    [file] = ledger_folder(fleet.services.paths).iterdir()
    with file.open("a") as torn:
        torn.write('{"kind":"ended","id')
    del meter, call  # This closes the ledger's file, as the death of the process would.
    totals = fleet.totals()
    assert (totals["inputTokens"], totals["estimatedTokens"]) == (200, 101)


def test_a_busy_gateway_s_files_are_deleted_while_it_runs(fleet, monkeypatch):
    monkeypatch.setattr(ledger, "_FILE_BYTES", 2000)
    meter = fleet.add("api")
    long_call = start_call(meter)
    for _ in range(20):
        make_call(meter)
    assert fleet.totals()["inputTokens"] == 2000
    long_call.abort()
    assert fleet.totals()["inputTokens"] == 2100
    assert len(list(ledger_folder(fleet.services.paths).iterdir())) == 1


@pytest.mark.parametrize(
    ("budget", "flag"), [(Budget(tokens=300), "--max-tokens 300"), (Budget(cost=0.6), "--max-cost 0.6")]
)
def test_a_budget_holds_without_a_daemon_and_across_gateways(fleet, budget, flag):
    fleet.configure(prices=PRICES)
    make_call(fleet.add("api", budget=budget))
    other = fleet.add("other")
    fleet.catch_up()
    make_call(fleet.new_gateway("api"))
    make_call(other)
    count, refusal = calls_until_refused(fleet.new_gateway("api"))
    assert count == 1 and f"api has used up its budget of {flag}" in refusal
    assert other.refusal(LOCAL) is None
    reason = fleet.end_turn("api", "failed", "billing").reason
    assert reason.code == "budget" and flag in reason.message and "spawn --id api" in reason.hint


def test_a_cost_budget_holds_by_the_catalogue_s_prices_without_a_daemon(fleet):
    meter = fleet.add("api", budget=Budget(cost=1), capabilities=Capabilities(usage="tokens"))
    fleet.catch_up()
    assert calls_until_refused(meter, model="gpt-4o-2024-08-06", tokens_in=100_000, route=REMOTE)[0] == 4


def test_a_model_that_only_the_harness_can_price_is_held_to_a_cost_budget_without_a_daemon(fleet):
    meter = fleet.add("api", budget=Budget(cost=2))
    make_call(meter, model="m1")
    fleet.report("api", cost=0.5)
    assert calls_until_refused(meter)[0] == 3


def test_a_controller_shares_its_budget_with_the_workers_below_it(fleet):
    top = fleet.add("top", budget=Budget(tokens=400), scope="controller")
    children = [fleet.add(name, parent="top", budget=Budget(tokens=400)) for name in ("one", "two")]
    fleet.catch_up()
    for meter in (top, children[0]):
        make_call(meter)
    count, refusal = calls_until_refused(children[1])
    assert count == 2 and "top has used up its budget" in refusal
    assert top.refusal(LOCAL) and children[0].refusal(LOCAL)


def test_a_drain_s_budget_counts_all_of_its_pipelines_and_each_task_s_counts_its_own(fleet):
    one, two = fleet.add("one", job="first"), fleet.add("two", job="second")
    fleet.add_job("night", "drain", max_tokens=500)
    fleet.add_job("first", "pipeline", parent="night", workers=["one"], max_tokens=200, board_task="7")
    fleet.add_job("second", "pipeline", parent="night", workers=["two"], board_task="8")
    fleet.catch_up()
    count, refusal = calls_until_refused(one)
    assert count == 2 and "the pipeline first has used up its budget of 200 tokens" in refusal
    fleet.catch_up()
    count, refusal = calls_until_refused(two)
    assert count == 3 and "the drain night has used up its budget of 500 tokens" in refusal
    rows = fleet.services.ok("usage", "--by=task")["rows"]
    assert [(row["task"], row["inputTokens"]) for row in rows] == [("7", 200), ("8", 300)]
    fleet.services.end("one")
    drain = fleet.store.jobs["night"]
    fleet.store.jobs.update("first", state="done")
    assert job_budgets.total(fleet.store, drain).input_tokens == 500
    make_call(one)  # A call that is recorded late still counts for the ended pipeline.
    fleet.catch_up()
    assert job_budgets.total(fleet.store, drain).input_tokens == 600


def test_the_daily_budget_starts_again_at_midnight_and_can_be_raised(fleet):
    fleet.configure(prices=PRICES, dailyBudget={"cost": 0.5})
    fleet.store.spending.add(Labels("yesterday"), Usage(cost_usd=9), at=time.time() - 86400 - 3600)
    make_call(fleet.add("other"))
    meter = fleet.add("api")
    count, refusal = calls_until_refused(meter)
    assert count == 2 and "daily budget of $0.5" in refusal
    with mock.patch("time.time", return_value=time.time() + 86400 + 3600):
        assert fleet.new_gateway("api").refusal(REMOTE) is None
    assert "raise dailyBudget.cost" in fleet.end_turn("api", "failed", "billing").reason.hint
    assert "daily budget" in fleet.services.fails("spawn", "--harness=claude", "More work.")["error"]["message"]
    assert "Today's cost is $0.6000. The daily budget is $0.5." in fleet.services.cli("usage").stdout
    fleet.configure(prices=PRICES, dailyBudget={"cost": 1})
    assert calls_until_refused(meter)[0] == 2


def test_usage_is_grouped_by_task_and_project_and_counted_since_a_moment(fleet):
    services = fleet.services
    meter = fleet.add("api")
    claim = Claim(by="api", spawn_id=fleet.store.worker("api").spawn_id)
    board = {"repository": str(services.repo / ".git"), "created_by": "operator", "created_at": 0}
    fleet.store.tasks.save(Task(id="1", title="Fix it", claim=claim, requests=["a", "a"], **board))
    make_call(meter)
    earlier = Usage(input_tokens=70, cached_tokens=40, cache_write_tokens=20)
    fleet.store.spending.add(Labels("old"), earlier, at=time.time() - 7200)
    assert [row["project"] for row in services.ok("usage", "--by=project")["rows"]] == [None, str(services.repo)]
    lines = services.cli("usage", "--by=task", "--since=3h").stdout.splitlines()
    assert [line.split()[:5] for line in lines[1:3]] == [["-", "70", "40", "20", "0"], ["1", "Fix", "it", "100", "0"]]
    an_hour_ago = time.localtime(time.time() - 3600)
    for since in ("1h", "90 min ago", time.strftime("%H:%M", an_hour_ago), time.strftime("%F %T", an_hour_ago)):
        assert [row["worker"] for row in services.ok("usage", f"--since={since}")["rows"]] == ["api"]
    assert len(services.ok("usage", "--since=yesterday")["rows"]) == 2
    for wrong in (["--since=soon"], ["--since=7"], ["--since="], ["--since=2999-01-01"], ["--since=1h", "--days=1"]):
        assert "--since" in services.fails("usage", *wrong, status=2)["error"]["message"]


def test_the_usage_of_the_first_release_migrates_whole_and_old_calls_are_merged(tmp_path):
    with sqlite3.connect(tmp_path / "state.db") as database:
        database.executescript(f"{MIGRATIONS[0]}; {MIGRATIONS[1]}; PRAGMA user_version = 2")
        rows = [("2020-01-02", "a", "", "m", 100, 40, 10, 0.5), ("2020-01-03", "b", "builder", "m", 7, 0, 3, None)]
        database.executemany("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    store = Store(tmp_path / "state.db")
    assert store.spending.by_group("day") == {
        "2020-01-02": Usage(input_tokens=100, cached_tokens=40, output_tokens=10, cost_usd=0.5),
        "2020-01-03": Usage(input_tokens=7, output_tokens=3, unpriced_tokens=10),
    }
    assert store.spending.total(since=time.mktime((2020, 1, 3, 0, 0, 0, 0, 0, -1))).input_tokens == 7
    for cost in (None, 1, 2):
        store.spending.add(Labels("c"), Usage(input_tokens=5, cost_usd=cost), at=10**9)
    before = store.spending.by_group("worker")
    store.trim()
    assert store.spending.by_group("worker") == before
    assert database.execute("SELECT count(*) FROM spending").fetchone() == (3,)
    assert Usage.model_validate_json(json.dumps({"input_tokens": 4, "cost_usd": None})).unpriced_tokens == 4
