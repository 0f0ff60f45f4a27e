"""Defines the result of `metrics`."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result


class SampleView(Result):
    """Gives a metric's value for one set of labels."""

    labels: dict[str, str]
    value: float


class MetricView(Result):
    """Shows one metric, as Prometheus names and types it."""

    name: str
    type: Literal["counter", "gauge"]
    help: str
    samples: list[SampleView]


class MetricsResult(Result):
    """Lists the fleet's metrics."""

    metrics: list[MetricView]
