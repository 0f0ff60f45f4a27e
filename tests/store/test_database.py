import sqlite3

import pytest

from fleet.errors import FleetError
from fleet.model.states import MESSAGE_MOVES, WORKER_MOVES, Delivery, IllegalMove, State
from fleet.store.database import Store
from tests.support.records import a_message, a_worker


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "state.db")


def test_every_state_has_its_moves():
    assert (set(WORKER_MOVES), set(MESSAGE_MOVES)) == (set(State), set(Delivery))


def test_a_worker_cannot_end_without_stopping(store):
    store.save_worker(a_worker(State.IDLE))
    with pytest.raises(IllegalMove):
        store.save_worker(a_worker(State.STOPPED))


def test_a_late_writer_can_neither_revive_its_run_nor_hurt_a_newer_one(store):
    store.save_worker(a_worker(State.STOPPED, "old"))
    with pytest.raises(IllegalMove):
        store.save_worker(a_worker(State.STARTING, "old"))
    store.save_worker(a_worker(State.STARTING, "new"))
    with pytest.raises(IllegalMove):
        store.save_worker(a_worker(State.STOPPING, "old"))
    assert store.worker("api") == a_worker(State.STARTING, "new")


def test_a_closed_message_stays_closed(store):
    store.add_message(a_message("m", Delivery.QUEUED), "'; DROP TABLE messages; \0 --")
    store.save_message(a_message("m", Delivery.FAILED))
    with pytest.raises(IllegalMove):
        store.save_message(a_message("m", Delivery.OFFERED))
    assert (store.open_messages(), store.body("m")) == ([], "'; DROP TABLE messages; \0 --")


def test_a_failed_transaction_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError), store.transaction():
        store.save_worker(a_worker(State.STARTING))
        raise ZeroDivisionError
    assert store.worker_ids() == []


def test_a_database_of_a_newer_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "state.db").execute("PRAGMA user_version = 999").connection.close()
    with pytest.raises(FleetError, match="newer agent-fleet"):
        Store(tmp_path / "state.db")
