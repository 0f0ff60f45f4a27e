"""There is no set-up to carry over."""

import fleet.old_daemon  # noqa: F401
from fleet.drivers.worker_setup import WorkerSetup


def configure_worker(setup: WorkerSetup) -> None:
    setup.billing, setup.endpoints = "unknown", None
