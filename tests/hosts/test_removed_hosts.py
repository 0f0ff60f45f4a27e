"""What the home says of a host that has been removed or is unreachable. No host is contacted here."""

import asyncio
from types import SimpleNamespace

import pytest

from fleet.errors import FleetError
from fleet.hosts import registry
from fleet.launch import placement
from fleet.model.launch import Placement
from fleet.routing.options import SpawnOptions
from fleet.runner.remote.connection import unreachable
from fleet.runner.remote.hosts import Hosts
from fleet.workers import known_hosts


def hint_for_resume(hosts):
    with pytest.raises(FleetError) as refusal:
        placement.refuse_if_host_is_gone(Placement(host="old"), hosts, SpawnOptions(), SimpleNamespace(owner="api"))
    return refusal.value.hint


def test_a_resume_whose_host_was_removed_is_told_how_to_go_on():
    assert "agent_fleet spawn --id api --host auto" in hint_for_resume(["new"])
    assert "agent_fleet land api --mode artifact_only" in hint_for_resume([])


def test_an_unreachable_host_is_still_shown_so_during_a_new_attempt_to_connect(tiny, monkeypatch):
    registry.save(tiny.paths, registry.Host(name="big", target="big", fleet_id="f", home="/h"))
    records = SimpleNamespace(store=SimpleNamespace(hosts={}, live_workers=list))

    async def fail_to_connect(self, name, session):
        return unreachable(name, "it is switched off")

    async def reload_while_unreachable():
        changed = asyncio.Event()

        def on_change():
            known_hosts.update(records, tiny.paths, hosts)
            changed.set()

        hosts = Hosts(tiny.paths, on_change)
        hosts.start(fail_to_connect)
        assert records.store.hosts["big"].unreachable_since is None
        changed.clear()
        await changed.wait()
        since = records.store.hosts["big"].unreachable_since
        hosts.reload()
        assert since and records.store.hosts["big"].unreachable_since == since

    monkeypatch.setattr(Hosts, "_connect_once", fail_to_connect)
    asyncio.run(reload_while_unreachable())
