"""Whose `--host` may move a workspace."""

import pytest

from fleet.errors import FleetError
from fleet.hosts.registry import Host
from fleet.model.launch import Checkout, Placement
from fleet.model.states import State
from fleet.model.workspace import Workspace
from fleet.store.database import Store
from fleet.workers.placement_checks import check_may_move_workspace
from tests.support.records import LAUNCH, a_worker

CHECKOUT = Checkout(id="w", owner="api", root="", source="", repository="", branch="", base="", target=None)
HOSTS = {name: Host(name=name, target=name, fleet_id="f", home="/h") for name in ("big", "spare")}


def launch_on(host):
    return LAUNCH.model_copy(update={"checkout": CHECKOUT, "placement": Placement(host=host)})


def test_only_its_owner_moves_a_workspace_and_only_while_no_other_worker_uses_it(tmp_path):
    store = Store(tmp_path / "state.db")
    fields = {"made_at": 0, "permission_profile": "builder-restricted", "network": "open", "bases": []}
    store.workspaces.save(Workspace(id="w", checkout=CHECKOUT, host="big", **fields))
    check_may_move_workspace(store, HOSTS, "reviewer", launch_on(None))
    check_may_move_workspace(store, HOSTS, "api", launch_on("spare"))
    with pytest.raises(FleetError, match="the workspace of api is on big"):
        check_may_move_workspace(store, HOSTS, "reviewer", launch_on("spare"))

    store.save_worker(a_worker(State.QUEUED, launch=launch_on(None)).model_copy(update={"id": "reviewer"}))
    with pytest.raises(FleetError, match="also used by reviewer"):
        check_may_move_workspace(store, HOSTS, "api", launch_on("spare"))
