"""Tests what the home does with a host that sends anything at all. The test itself plays the host."""

import asyncio
import json
import socket
import time

import pytest

from fleet.daemon import host_session, worker_socket
from fleet.daemon.state_guard import StateGuard
from fleet.errors import FleetError
from fleet.hosts import bounded_json, calls, registry
from fleet.hosts.link import Link
from fleet.hosts.nomad import relay
from fleet.model.launch import Grants, Placement
from fleet.model.memory import Rights
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Reservation
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.session_calls import Caller, SessionCalls
from fleet.settings.load import load
from fleet.wire import encode
from fleet.workers import remote_events, role_memory
from fleet.workspaces.remote import filling
from tests.support.records import LAUNCH

HOST = registry.Host(name="one", target="one", fleet_id="f1", home="/home/far")
HELLO = {"type": "hello", "needsPlan": False}
FAILED_TURN = {"type": "turnEnded", "messages": [], "outcome": "failed", "text": "", "cause": "rate_limit"}


@pytest.fixture
def workers(services):
    """Return the workers' socket of a home whose worker `api` runs on the host `one`."""
    worker = services.add_worker("api", placement=Placement()).worker
    with services.core.records.workers.changing(worker):
        worker.host, worker.reservation = "one", Reservation(run_id=worker.run_id, host="one")
    served = worker_socket.WorkerSocket()
    served.parts, served.guard = services._parts, StateGuard(services.paths, services.store)
    return served


async def connect_as_shim(workers):
    """Open a connection for the shim of `api` and say hello. Return both streams, and the task that serves them."""
    ours, theirs = socket.socketpair()
    caller = Caller(workers.parts.core.records.store.worker("api").unit, "/cgroup", 1, True)
    at_home = await asyncio.open_unix_connection(sock=theirs)
    serving = asyncio.create_task(workers.serve_remote(*at_home, caller, host="one", preparer=workers.parts.preparer))
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    writer.write(encode(HELLO))
    return reader, writer, serving


def send_events(services, workers, *events, first_seq=1):
    async def send():
        _, writer, serving = await connect_as_shim(workers)
        for number, event in enumerate(events):
            writer.write(encode({"type": "event", "seq": first_seq + number, "event": event}))
        writer.write_eof()
        await serving
        writer.close()

    services.run(send())
    return services.store.worker("api")


async def silent_connection(paths):
    """Return a connection to a host that never answers a call, and the host's end of it."""
    ours, theirs = socket.socketpair()
    return HostConnection(paths, HOST, Link(*await asyncio.open_unix_connection(sock=ours), is_home=True)), theirs


@pytest.mark.parametrize(
    ("seq", "event"),
    [
        (1, {"type": "ready", "sessionId": {}, "resumed": False, "account": ""}),
        (1, {"type": "model", "text": ["x"]}),
        (1.5, {"type": "text", "text": "hello"}),
        (1, {"type": "turnStarted", "message": "0123456789ab-check-1"}),
    ],
    ids=["session", "model", "number", "another's message id"],
)
def test_a_malformed_event_fails_its_worker_and_leaves_its_record_readable(services, workers, seq, event):
    worker = send_events(services, workers, event, first_seq=seq)
    assert (worker.ending, worker.acked) == (State.FAILED, 0)
    assert "malformed" in worker.reason.message


def test_long_texts_do_not_reach_a_worker_s_record(services, workers):
    long = "x" * 10**6
    events = [
        {"type": "model", "text": long},
        {"type": "toolStarted", "id": long, "name": long, "input": long},
        {"type": "hindered", "kind": long, "text": long, "fix": long, "isCut": True},
        {"type": "of a later build"},
        {"type": "ended", "why": "crash", "text": long, "output": long, "outcome": "answered"},
    ]
    worker = send_events(services, workers, *events)
    assert worker.acked == len(events)
    assert len(worker.model_dump_json()) < 200_000


def test_a_usage_limit_cannot_last_for_ever():
    message = {"type": "event", "seq": 1, "event": {**FAILED_TURN, "resetsAt": 1e300, "isCut": True}}
    event = remote_events.checked(message)["event"]
    assert event.pop("resetsAt") < time.time() + 400 * 86400
    assert event == FAILED_TURN


def test_a_host_cannot_open_many_connections_as_one_shim(services, workers):
    async def count_welcomes():
        opened = [await connect_as_shim(workers) for _ in range(6)]
        lines = await asyncio.gather(*(reader.readline() for reader, _, _ in opened), return_exceptions=True)
        for _, writer, serving in opened:
            writer.close()
            await serving
        return sum(isinstance(line, bytes) and b"welcome" in line for line in lines)

    assert [services.run(count_welcomes()) for _ in range(2)] == [3, 3]


def test_json_may_have_long_strings_but_not_very_many_values():
    text = '[{,"\\' * 200_000
    assert bounded_json.loads(encode([text])) == [text]
    for payload in (encode([[]] * 200_000), encode([""] * 300_000), json.dumps([1]).encode("utf-16")):
        with pytest.raises(ValueError):
            bounded_json.loads(payload)


def test_a_host_s_error_can_always_be_stored():
    with pytest.raises(FleetError) as caught:
        calls.decode_result(SessionCalls.ping, encode({"error": ["git", "half of \ud800", "\udc00"]}))
    assert "half of ?" in Reason.of(caught.value).model_dump_json()
    with pytest.raises(ValueError, match="malformed code"):
        calls.decode_result(SessionCalls.ping, encode({"error": ["\x1b[2J", "", ""]}))


def test_a_host_that_never_gets_ready_counts_as_unreachable(services, workers, monkeypatch):
    monkeypatch.setattr(host_session, "_TAKE_OVER_SECONDS", 0)

    async def serve():
        connection, theirs = await silent_connection(services.paths)
        with theirs:
            await host_session.HostSession(services.core, workers, connection).serve()

    with pytest.raises(FleetError, match="one is unreachable: its runner was not ready"):
        services.run(serve())


def test_one_host_cannot_use_up_the_connections_of_nomad_s_server(services, workers, monkeypatch):
    carried = []

    async def carry(_paths, stream):
        with stream:
            carried.append(stream)
            await asyncio.sleep(0)

    async def flood():
        connection, theirs = await silent_connection(services.paths)
        session = host_session.HostSession(services.core, workers, connection)
        with theirs:
            await asyncio.gather(*(session.serve_nomad(socket.socket()) for _ in range(100)))

    monkeypatch.setattr(relay, "carry_to_server", carry)
    services.run(flood())
    assert len(carried) == 16


def test_a_host_that_never_deletes_a_stale_copy_does_not_hold_up_the_workspace(services):
    core = services.core

    async def is_locked_while_the_host_is_silent():
        connection, theirs = await silent_connection(services.paths)
        core.hosts.note_ready(connection)
        deleting = asyncio.create_task(filling.delete_copy(core, "one", "0123456789ab"))
        with theirs:
            assert b"WorkspaceCalls.delete" in await asyncio.to_thread(theirs.recv, 1000)
            is_locked = filling.lock("0123456789ab").locked()
            deleting.cancel()
        return is_locked

    assert not services.run(is_locked_while_the_host_is_silent())


def test_a_remote_worker_s_note_reaches_no_worker_with_wider_rights_at_home(services):
    settings = load(services.paths.config, services.env)

    def launch(**changes):
        return LAUNCH.model_copy(update={"hardened": True, "permission_profile": "builder-restricted", **changes})

    trusted = launch(placement=Placement(), hardened=False, permission_profile="trusted")
    assert not role_memory.rights_as_author(trusted, settings).covers(Rights(is_sandboxed=False))
    assert role_memory.rights_as_author(trusted, settings).covers(role_memory.rights_of(launch(), settings))
    data = Grants(write=["/srv/data"])
    far = role_memory.rights_as_author(launch(placement=Placement(), grants=data), settings)
    assert not far.covers(role_memory.rights_of(launch(grants=data), settings))
