"""Measures the delay that the gateway adds to a model call, and whether it meters many streams at once exactly."""

import contextlib
import http.client
import multiprocessing
import ssl
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.support.gateway import PLACEHOLDER, BareGateway, BareRun, Provider, message_events, route_to
from tools.bench.measure import python_start, spread

_CALLS = 300
_STREAMS = 100
_EVENTS_PER_STREAM = 200
_MOST_ADDED_PYTHON_STARTS = 1 / 6
_CALLS_PER_PYTHON_START = 20
_REQUEST = b'{"stream": true, "text": "%s"}' % (b"x" * 20_000)


def rows():
    """Yield the benchmark's rows for the gateway. Both sides of the gateway use TLS."""
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.closing(BareGateway(Path(name))) as gateway,
        _provider(Path(name)) as provider,
    ):
        runs = [BareRun(gateway, [route_to(provider)], trusted=provider.authority) for _ in range(10)]
        trust = ssl.create_default_context(cadata=provider.authority)
        clients = [
            http.client.HTTPSConnection(provider.host, provider.server_port, context=trust),
            runs[0].client(provider),
        ]
        bare, ours, starts = [], [], []
        for number in range(_CALLS + 1):
            if number % _CALLS_PER_PYTHON_START == 0:
                starts.append(python_start())
            for took, client in zip((bare, ours), clients, strict=True):
                took.append(_first_byte(client))
        holds = median(ours[1:]) - median(bare[1:]) <= _MOST_ADDED_PYTHON_STARTS * median(starts)
        times = (spread(each[1:], 1000, 2) for each in (bare, ours))
        target = f"bare + a sixth of a Python start ({1000 * median(starts):.1f})"
        yield "First byte of a reply, on an open connection (ms)", "", *times, "", target, holds

        bare, ours = [], []
        for _ in range(30):
            for took, client in zip((bare, ours), clients, strict=True):
                client.close()
                took.append(_first_byte(client))
        times = (spread(each, 1000, 2) for each in (bare, ours))
        yield "First byte of a reply, on a new connection (ms)", "", *times, "", "", None

        exact = _exactly_metered(runs[1:], provider)
        yield f"Streams metered exactly, of {_STREAMS} at once", "", "", str(exact), "", "all", exact == _STREAMS


class _Provider(Provider):
    """Answers `?N` with a long stream of N input tokens, once all such streams are open."""

    def __init__(self, folder):
        super().__init__(folder, "public.test", tls=True)
        self._all_open = threading.Barrier(_STREAMS, timeout=120)
        self.answer = lambda handler: handler.stream(self._events(int(handler.path.partition("?")[2] or 0)))

    def _events(self, number):
        first, text, *last = message_events(number, 2 * number)
        yield first
        if number:
            self._all_open.wait()
            yield from [text] * _EVENTS_PER_STREAM
        yield from last


@contextlib.contextmanager
def _provider(folder):
    """Serve a provider from another process, so that it does not share an interpreter's lock with the client."""
    with _Provider(folder) as provider:
        provider.shutdown()
        process = multiprocessing.get_context("fork").Process(target=provider.serve_forever, daemon=True)
        process.start()
        try:
            yield provider
        finally:
            process.kill()


def _first_byte(client):
    start = time.perf_counter()
    client.request("POST", "/v1/messages", _REQUEST, {"x-api-key": PLACEHOLDER})
    reply = client.getresponse()
    reply.read(1)
    took = time.perf_counter() - start
    assert reply.status == 200 and b"message_stop" in reply.read()
    return took


def _exactly_metered(runs, provider):
    """Return how many of the simultaneous streams have exactly one record, with their own counts, in their own run."""
    run_of = {number: runs[number % len(runs)] for number in range(1, _STREAMS + 1)}
    with ThreadPoolExecutor(_STREAMS) as threads:
        list(threads.map(lambda number: run_of[number].call(provider, path=f"/v1/messages?{number}"), run_of))
    counts = {run: [(call["tokens"]["input"], call["tokens"]["output"]) for call in run.calls()] for run in runs}
    return sum(counts[run].count((number, 2 * number)) == 1 for number, run in run_of.items())
