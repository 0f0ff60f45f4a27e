"""What a spawn records. These tests need no daemon and no unit."""

import asyncio
import os
import threading

import pytest

from fleet.accepted_work import accepted_work
from fleet.credentials.redactor import Redactor
from fleet.errors import FleetError
from fleet.launch.flags import to_spawn_options
from fleet.model.principal import Principal
from fleet.model.states import State
from fleet.paths import FleetPaths
from fleet.runner.local.runner import LocalRunner
from fleet.settings.load import load
from fleet.store.database import Store
from fleet.workers import admission
from fleet.workers.core import Core
from fleet.workers.records import Records


class Fleet:
    """Admits workers into records that nothing acts on. Its harness is a file that is never run."""

    def __init__(self, home):
        self.project = home / "project"
        for folder in (self.project, home / "bin"):
            folder.mkdir()
        (home / "bin/pi").touch(0o755)
        self.env = {"HOME": str(home), "PATH": str(home / "bin")}
        self.paths = FleetPaths("test", home / ".state", home / ".config")
        self.records = Records(Store(":memory:"), Redactor(lambda _: []))
        runner = LocalRunner(self.paths, home / ".runtime", systemd=None, config_cache=None)
        self.core = Core(self.paths, self.records, config_cache=None, runner=runner)

    async def admit(self, spawn_id=None, **flags):
        request = admission.SpawnRequest(
            spawn_id=spawn_id or os.urandom(6).hex(),
            worker_id="api",
            task="Do it.",
            options=to_spawn_options(flags),
            fresh=False,
            tethered=False,
            caller=Principal("operator"),
            caller_cwd=str(self.project),
            env=self.env,
        )
        return await admission.admit(self.core, request)

    def spawn_and_end(self, *, has_conversation, **flags):
        worker = asyncio.run(self.admit(**flags))
        worker.conversation.session_id = "session" if has_conversation else None
        for state in (State.STOPPING, State.STOPPED):
            with self.records.workers.changing(worker):
                worker.state = state
        return worker


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def at_once(*spawns):
    async def gather():
        return await asyncio.gather(*spawns, return_exceptions=True)

    return asyncio.run(gather())


def test_of_several_spawns_of_one_id_exactly_one_wins(fleet):
    outcomes = at_once(*(fleet.admit() for _ in range(4)))
    assert [outcome.code for outcome in outcomes if isinstance(outcome, FleetError)] == ["id_taken"] * 3
    assert fleet.records.store.worker("api") in outcomes


def test_a_request_that_is_repeated_during_its_planning_gets_the_same_worker(fleet):
    first, second = at_once(fleet.admit("same"), fleet.admit("same"))
    assert first == second == fleet.records.store.worker("api")


def test_accepted_work_asks_for_its_settings_on_the_thread_that_owns_the_store(fleet):
    settings, threads = load(fleet.paths.config, fleet.env), set()

    def last_good(_env):
        threads.add(threading.current_thread())
        return settings

    with accepted_work(last_good, iter([])):
        asyncio.run(fleet.admit())
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("has_conversation", [True, False])
@pytest.mark.parametrize(
    ("first_flags", "expected"),
    [
        ({"role": "reviewer", "network": "none"}, ("review-readonly", "none")),
        ({"role": "reviewer", "permission_profile": "trusted"}, ("review-readonly", "open")),
        ({"permission_profile": "builder-sealed"}, ("builder-sealed", "allowlist")),
        ({"permission_profile": "review-readonly"}, ("review-readonly", "open")),
        ({}, ("builder-restricted", "open")),
    ],
)
def test_after_a_trusted_spawn_a_worker_gets_its_sandbox_back(fleet, first_flags, expected, has_conversation):
    fleet.spawn_and_end(has_conversation=has_conversation, **first_flags)
    for _ in range(2):
        trusted = fleet.spawn_and_end(has_conversation=has_conversation, permission_profile="trusted")
        assert not trusted.launch.hardened
    worker = fleet.spawn_and_end(has_conversation=has_conversation)
    assert (worker.launch.permission_profile, worker.launch.network) == expected
    assert f"trusted never carries over to a new spawn, so api is now {expected[0]}" in worker.warnings


def test_a_role_without_a_sandbox_does_not_keep_that_on_a_resume(fleet):
    fleet.paths.config.mkdir()
    (fleet.paths.config / "config.yaml").write_text("roles: {bold: {permissionProfile: trusted}}")
    assert not fleet.spawn_and_end(has_conversation=True, role="bold").launch.hardened
    assert fleet.spawn_and_end(has_conversation=True).launch.permission_profile == "builder-restricted"
