"""Gives the gateway what its meter needs to know about a run."""

from __future__ import annotations

from fleet.runner.local.run_inputs import RunInputs
from fleet.wire import Json


def settings_of(inputs: RunInputs) -> Json:
    """Return the settings of a run's meter. Budgets and prices change during a run, so they are in the allowances."""
    return {"spawn": inputs.worker.spawn_id}
