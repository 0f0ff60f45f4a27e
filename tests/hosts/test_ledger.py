"""The home stores each host's ledger once, and budgets hold across hosts. Each link has both its ends here."""

import asyncio
import json
import os
import socket
import time
from pathlib import Path

import pytest

from fleet.errors import FleetError
from fleet.hosts import calls
from fleet.hosts.link import Link
from fleet.hosts.registry import Host
from fleet.metering import ledger
from fleet.metering.allowances import ledger_folder
from fleet.model.launch import Budget, Capabilities, Placement
from fleet.model.worker import Reservation
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.context import HostContext
from fleet.runner.remote.ledger_calls import LedgerCalls, SentExcerpt
from fleet.workers import host_usage
from fleet.workers.shim_session import ShimSession
from tests.support.metering import LOCAL, make_call, new_meter, start_call
from tests.support.steps import configure

PRICES = {"m1": {"input": 1000, "output": 10_000}}
CALL_COST = 0.2
CALL_TOKENS = 110


class LinkedHost:
    """Holds a host's ledger and the runner's end of a link to the home's services."""

    def __init__(self, services, name):
        self.services, self.core, self.name = services, services.core, name
        self.host = Host(name=name, target=name, fleet_id="f1", home=str(services.home / name))
        self.paths = self.host.layout.paths(services.home / name / "config")
        services.write(self.host.layout.environment_file, {"HOME": self.host.home})
        self.runtime = Path(os.environ["XDG_RUNTIME_DIR"])
        self._tasks = []

    def add(self, worker_id, *, parent=None, **launch):
        """Store a worker that runs on this host, and return its meter in the host's gateway."""
        remote = {"placement": Placement(), "capabilities": Capabilities(usage="tokens")}
        worker = self.services.add_worker(worker_id, **remote, **launch).worker
        with self.core.records.workers.changing(worker):
            worker.host, worker.reservation = self.name, Reservation(run_id=worker.run_id, host=self.name)
            worker.parent = parent and self.services.store.worker(parent).mailbox
        return self.meter_of(worker_id)

    def meter_of(self, worker_id):
        return new_meter(
            self.paths, self.runtime, worker=worker_id, spawn=self.services.store.worker(worker_id).spawn_id
        )

    def connect(self):
        self.services.run(self._connect())
        self.sync()

    def cut(self):
        async def cut():
            self._link.close("it was cut")
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        self.services.run(cut())

    def sync(self):
        """Do what the runner does when a shim speaks, and what the home then does for the shim's event."""

        async def sync():
            for _ in range(3):  # The home may have the host repeat, and then delete, a file.
                await self.connection.call(LedgerCalls.files)
                for step in self.context.before_relay:
                    step()
                await self.connection.call(LedgerCalls.files)
                await self.core.accounting.catch_up()

        self.services.run(sync())

    def allowances(self):
        file = self.paths.state / "allowances.json"
        return json.loads(file.read_text()) if file.exists() else None

    async def _connect(self):
        first, second = socket.socketpair()
        self._link = Link(*await asyncio.open_unix_connection(sock=first), is_home=True)
        far = Link(*await asyncio.open_unix_connection(sock=second), is_home=False)
        self.context = HostContext(self.host.layout, self.runtime, systemd=None, link=far)
        self.connection = HostConnection(self.core.paths, self.host, self._link)
        work = [
            far.run(calls.Dispatcher({LedgerCalls: LedgerCalls(self.context)})),
            self.connection.serve({host_usage.LedgerInbox: host_usage.LedgerInbox(self.core, self.connection)}),
            host_usage.follow_ledger(self.core, self.connection),
        ]
        self._tasks = [asyncio.ensure_future(each) for each in work]


@pytest.fixture
def hosts(services):
    configure(services, prices=PRICES, dailyBudget={"cost": 1})
    services.ok("usage")
    made = [LinkedHost(services, name) for name in ("one", "two")]
    yield made
    for host in made:
        if host._tasks:
            host.cut()


def calls_until_refused(meter):
    for count in range(20):
        if meter.refusal(LOCAL):
            return count
        make_call(meter)
    raise AssertionError("no call was refused")


def spent(services):
    used = services.store.spending.total()
    return used.input_tokens + used.output_tokens


def a_call(services, worker_id, **fields):
    spawn = services.store.worker(worker_id).spawn_id
    use = {"model": "m1", "requestedModel": "", "provider": "", "url": "", "isLocal": False, "variant": {}}
    call = {"kind": "ended", "id": "1", "worker": worker_id, "spawn": spawn, "isEstimate": False, "statedCost": None}
    return {**use, **call, "at": time.time(), "tokens": {"input": 100, "output": 10}, **fields}


def test_each_call_counts_once_through_partitions_and_a_finished_file_is_deleted(services, hosts):
    one, _ = hosts
    meter = one.add("api")
    one.connect()
    make_call(meter)
    one.sync()
    assert spent(services) == CALL_TOKENS
    one.cut()
    make_call(meter)
    start_call(meter)  # Its gateway dies in the middle of this call, which then counts with its estimate.
    del meter
    for _ in range(2):
        one.connect()
        assert spent(services) == 2 * CALL_TOKENS + 101
        one.cut()
    assert not list(ledger_folder(one.paths).iterdir()) and services.store.setting("ledger of one") == "{}"


def test_an_excerpt_that_comes_twice_or_after_a_gap_is_not_counted(services, hosts):
    one, _ = hosts
    meter = one.add("api")
    one.connect()
    make_call(meter)
    one.sync()
    [excerpt] = ledger.read(ledger_folder(one.paths), {})
    for start in (0, excerpt.position + 1):
        repeat = SentExcerpt(excerpt.file, start, start + excerpt.position, excerpt.records, False, time.time())
        services.core.accounting.receive("one", repeat)
    make_call(meter)
    one.sync()
    assert spent(services) == 2 * CALL_TOKENS


def test_a_host_can_charge_only_its_own_spawns_and_only_sane_amounts(services, hosts):
    one, two = hosts
    one.add("api"), two.add("web"), services.add_worker("near")
    one.connect(), two.connect()
    file = ledger.LedgerFile(ledger_folder(one.paths))
    for record in (
        a_call(services, "web"),
        a_call(services, "near"),
        a_call(services, "api", spawn="unknown"),
        a_call(services, "api", tokens={"input": -(10**6)}),
        a_call(services, "api", statedCost=-5),
        a_call(services, "api", at="noon"),
        {"kind": "refused", "spawn": services.store.worker("web").spawn_id, "at": 1, "message": "no", "hint": ""},
        a_call(services, "api", worker="web", at=time.time() + 10**6, model="m" * 10**5),
    ):
        file.append(record)
    one.sync()
    assert spent(services) == CALL_TOKENS == services.store.worker("api").spent.input_tokens + 10
    assert services.store.spending.total(since=time.time() + 60).input_tokens == 0
    assert services.store.worker("web").metering.refusal is None
    assert len(services.store.worker("api").model_dump_json()) < 10_000


def test_a_harness_s_report_from_a_host_cannot_give_a_budget_back(services, hosts):
    hosts[0].add("api")
    session = ShimSession(services.core, services.store.worker("api"), prepare=None)

    def report(seq, **fields):
        event = {"type": "used", "inputTokens": 100, "cachedTokens": 0, "outputTokens": 10, "costUsd": None, **fields}
        services.run(session.on_event({"type": "event", "seq": seq, "event": event}))

    report(1)
    for fields in ({"inputTokens": -100}, {"costUsd": -1}, {"costUsd": float("nan")}, {"subagentCalls": -5}):
        with pytest.raises(FleetError, match="negative or malformed"):
            report(2, **fields)
    assert spent(services) == CALL_TOKENS


def test_a_host_is_given_only_the_budgets_of_its_own_workers(services, hosts):
    one, two = hosts
    one.add("boss", scope="project_controller", budget=Budget(tokens=1000))
    one.connect(), two.connect()
    assert two.allowances() is None
    two.add("child", parent="boss", budget=Budget(tokens=500))
    services.add_worker("near", budget=Budget(tokens=77))
    one.sync(), two.sync()
    boss, child = (services.store.worker(name).spawn_id for name in ("boss", "child"))
    assert [(each["limit"], each["spawns"]) for each in one.allowances()["limits"]] == [(1, None), (1000, [boss])]
    limits = [(each["limit"], each["spawns"]) for each in two.allowances()["limits"]]
    assert limits == [(1, None), (1000, [child]), (500, [child])] and list(two.allowances()["spawns"]) == [child]


def test_what_one_host_spends_counts_against_a_shared_budget_on_another(services, hosts):
    one, two = hosts
    first, second = one.add("api"), two.add("web")
    one.connect(), two.connect()
    for _ in range(3):
        make_call(first)
    one.sync(), two.sync()
    assert calls_until_refused(second) == 2
    two.sync(), one.sync()
    assert calls_until_refused(first) == 0


def test_a_host_that_is_cut_off_overruns_a_shared_budget_by_at_most_what_was_left(services, hosts):
    one, two = hosts
    first, second = one.add("api"), two.add("web")
    one.connect(), two.connect()
    for _ in range(2):
        make_call(first)
    one.sync(), two.sync()
    two.cut()
    assert calls_until_refused(first) == 3 == calls_until_refused(second)
    one.sync(), two.connect()
    left_at_the_cut = 1 - 2 * CALL_COST
    assert services.store.spending.total().cost_usd == pytest.approx(1 + left_at_the_cut)
