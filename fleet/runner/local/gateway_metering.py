"""Works out what the meter and the daemon need to know in order to count the model calls of a run."""

from __future__ import annotations

from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import Route
from fleet.runner.local.run_inputs import RunInputs
from fleet.wire import Json


def settings_of(inputs: RunInputs) -> Json:
    """Return the settings of a run's meter. Budgets and prices change during a run, so they are in the allowances."""
    return {"spawn": inputs.worker.spawn_id}


def served_providers(setup: WorkerSetup, routes: list[Route]) -> dict[str, bool]:
    """Return whether the gateway meters each of a run's providers, by the harness's name for the provider.

    The key "" stands for the provider in use, for a harness that does not name the provider in its reports.
    """
    metered = {route["provider"] for route in routes if any("api" in rule for rule in route["rules"])}
    served = {name: name in metered for name in setup.keys.providers}
    in_use = {served[name] for name, provider in setup.keys.providers.items() if provider.is_in_use}
    return {**served, "": in_use.pop()} if len(in_use) == 1 else served
