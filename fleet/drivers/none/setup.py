"""Configures a sandbox that has no harness."""

import fleet.old_daemon  # noqa: F401
from fleet.drivers.worker_setup import WorkerSetup


def configure_worker(setup: WorkerSetup) -> None:
    """Record that the worker calls no model."""
    setup.billing = "unknown"
    setup.endpoints = None
