"""Reads spans from standard input, one JSON object on each line, and sends them by OTLP.

The daemon runs this as a process of its own, with the `OTEL_*` variables of one destination. The SDK therefore reads
its settings as it does in any other program, and neither its memory nor a slow collector burdens the daemon.
"""

from __future__ import annotations

import json
import os
import sys
import threading

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from fleet import __version__
from fleet.telemetry.names import Attribute, Operation
from fleet.telemetry.spans import Parent, Span

# systemd starts the next daemon only when this process has ended, so the last spans get no longer than this.
_FLUSH_SECONDS = 2


class _GivenIds(IdGenerator):
    """Hands the SDK the ids that the daemon has chosen for the next span."""

    trace_id = 0
    span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


def main() -> None:
    """Export spans until the daemon closes the pipe or dies."""
    ids = _GivenIds()
    provider = TracerProvider(id_generator=ids, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    for line in sys.stdin:
        if line.endswith("\n"):  # A daemon that is killed may leave half a line.
            _record(json.loads(line), provider, ids)
    flushing = threading.Thread(target=provider.shutdown, daemon=True)
    flushing.start()
    flushing.join(_FLUSH_SECONDS)
    os._exit(0)


def _record(span: Span, provider: TracerProvider, ids: _GivenIds) -> None:
    parent = Parent(*span["parent"])
    ids.trace_id, ids.span_id = int(parent.trace, 16), int(span["id"], 16)
    context = Context()
    if parent.span:
        is_sampled = parent.is_sampled
        if is_sampled is None:  # The root ends last, so its decision is worked out here to keep a trace whole.
            decision = provider.sampler.should_sample(context, ids.trace_id, span["name"]).decision
            is_sampled = decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
        above = trace.SpanContext(ids.trace_id, int(parent.span, 16), is_remote=False, trace_flags=flags)
        context = trace.set_span_in_context(trace.NonRecordingSpan(above))
    attributes = span["attributes"]
    kind = trace.SpanKind.CLIENT if attributes[Attribute.OPERATION] == Operation.CHAT else trace.SpanKind.INTERNAL
    started = provider.get_tracer("agent-fleet", __version__).start_span(
        span["name"], context, kind=kind, attributes=attributes, start_time=int(span["start"] * 10**9)
    )
    if Attribute.ERROR in attributes:
        started.set_status(trace.StatusCode.ERROR)
    started.end(int(span["end"] * 10**9))


if __name__ == "__main__":
    main()
