"""Works out whether and where to send traces, from a caller's standard `OTEL_*` variables and the config."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from fleet.config.keys import Telemetry

# `OTEL_PYTHON_*` is left out, because those variables make the SDK load other code.
_OUR_VARIABLES = re.compile(r"OTEL_(?!PYTHON_)\w+|TRACEPARENT")
_NETWORK_VARIABLES = re.compile(r"(?i:https?_proxy|no_proxy)|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE")
_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_TRACES_ENDPOINT = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_DEFAULT_ENDPOINT = "http://localhost:4318"
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Destination(NamedTuple):
    """Describes where the spans of one worker or job go."""

    # All the variables of the exporter's process.
    variables: dict[str, str]
    captures_content: bool
    traceparent: str
    # Why nothing can be sent although the user has asked for traces, or "".
    problem: str


def relevant_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return those of a caller's variables that concern traces. An empty variable counts as not set."""
    patterns = (_OUR_VARIABLES, _NETWORK_VARIABLES)
    return {name: value for name, value in env.items() if value and any(each.fullmatch(name) for each in patterns)}


def destination_of(given: Mapping[str, str], config: Telemetry) -> Destination | None:
    """Return where traces go under a caller's variables, or None if they are off. A variable wins over the config."""
    exporters = re.findall(r"\w+", given.get("OTEL_TRACES_EXPORTER", "").lower())
    is_disabled = given.get("OTEL_SDK_DISABLED", "").lower() == "true" or (exporters and "otlp" not in exporters)
    callers_endpoint = given.get(_TRACES_ENDPOINT) or given.get(_ENDPOINT)
    if not config.enabled or is_disabled or not (callers_endpoint or config.endpoint or exporters):
        return None

    variables = {"OTEL_SERVICE_NAME": "agent-fleet", "OTEL_BSP_SCHEDULE_DELAY": "1000", **given}
    if "service.name=" in given.get("OTEL_RESOURCE_ATTRIBUTES", "") and "OTEL_SERVICE_NAME" not in given:
        del variables["OTEL_SERVICE_NAME"]
    if not callers_endpoint:
        variables[_ENDPOINT] = config.endpoint or _DEFAULT_ENDPOINT
        # Headers may hold a key, so the config's go only to the config's own collector, and replace the caller's there.
        if config.endpoint and config.headers:
            headers = (f"{name}={quote(value)}" for name, value in config.headers.items())
            variables["OTEL_EXPORTER_OTLP_HEADERS"] = ",".join(headers)
            variables.pop("OTEL_EXPORTER_OTLP_TRACES_HEADERS", None)
    capture = given.get(_CAPTURE, str(config.capture_content)).lower()
    return Destination(
        variables={name: value for name, value in variables.items() if name != "TRACEPARENT"},
        captures_content=capture in ("true", "span_only", "span_and_event"),
        traceparent=given.get("TRACEPARENT", ""),
        problem=_problem(variables),
    )


def _problem(variables: Mapping[str, str]) -> str:
    protocols = (variables.get(f"OTEL_EXPORTER_OTLP_{kind}PROTOCOL") for kind in ("TRACES_", ""))
    if next(filter(None, protocols), "").lower() == "grpc":
        return (
            "only OTLP over HTTP is supported. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, and use port 4318"
        )
    name = _TRACES_ENDPOINT if variables.get(_TRACES_ENDPOINT) else _ENDPOINT
    try:
        parts = urlsplit(variables[name])
        is_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_url = False
    return "" if is_url else f"the collector's address in {name} must be a URL such as {_DEFAULT_ENDPOINT}"
