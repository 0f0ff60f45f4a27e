"""Turns the result of `metrics` into Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator

from fleet.wire import Json

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(document: Json) -> str:
    """Return the metrics as Prometheus scrapes them, without the last line break."""
    # This import is late, because every command that prints text loads this module.
    from prometheus_client import CollectorRegistry, Metric, generate_latest
    from prometheus_client.registry import Collector

    class Given(Collector):
        def collect(self) -> Iterator[Metric]:
            for each in document["metrics"]:
                metric = Metric(each["name"].removesuffix("_total"), each["help"], each["type"])
                for sample in each["samples"]:
                    metric.add_sample(each["name"], sample["labels"], sample["value"])
                yield metric

    registry = CollectorRegistry()
    registry.register(Given())
    return generate_latest(registry).decode().removesuffix("\n")
