"""Exports traces by OTLP. Only the exporter's own process loads the OpenTelemetry SDK, which is the extra `otel`."""
