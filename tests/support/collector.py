"""Serves as an OTLP collector on loopback, and decodes what it is sent with OpenTelemetry's own message types."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.user import eventually


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    seconds: float
    is_error: bool
    # The resource's attributes are among these.
    attributes: dict


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans = []
        self.requests = []
        # While this is clear, each request is held open.
        self.answers = threading.Event()
        self.answers.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def named(self, start, count=1):
        """Wait for this many spans whose names begin with `start`, and return all of them."""

        def found():
            spans = [span for span in self.spans if span.name.startswith(start)]
            return spans if len(spans) >= count else None

        return eventually(found)

    def close(self):
        self.answers.set()
        self.shutdown()
        self.socket.close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers))
        if not self.server.answers.is_set():
            self.server.answers.wait(120)
            return
        for group in request.resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                pairs = (*group.resource.attributes, *span.attributes)
                self.server.spans.append(
                    Span(
                        name=span.name,
                        trace=span.trace_id.hex(),
                        id=span.span_id.hex(),
                        parent=span.parent_span_id.hex(),
                        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 10**9,
                        is_error=span.status.code == span.status.STATUS_CODE_ERROR,
                        attributes={pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs},
                    )
                )
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()
