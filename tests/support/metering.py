"""Drives the gateway's meter as the gateway does, for the tests that need no gateway."""

import json

from fleet.gateway.metering import RunMeter
from fleet.metering import ledger
from fleet.metering.allowances import BudgetCheck, ledger_folder
from fleet.metering.prices import Catalogue
from tests.support.model import as_event

REMOTE = {"scheme": "https", "host": "models.example", "port": 443, "provider": "example", "isLocal": False}
LOCAL = {"scheme": "http", "host": "127.0.0.1", "port": 8080, "provider": "local", "isLocal": True}


def new_meter(paths, runtime, *, worker="api", spawn="spawn"):
    """Return a run's meter in a gateway that has just started."""
    writer = ledger.LedgerWriter(ledger_folder(paths))
    return RunMeter(worker, spawn, writer=writer, budgets=BudgetCheck(paths, Catalogue(runtime)))


def stream_of(events):
    return "".join(map(as_event, events)).encode()


def start_call(meter, *, model="m1", tokens_in=100, route=LOCAL):
    """Begin a call in Anthropic's format, and return it with its reply half read."""
    call = meter.begin(route, "anthropic", "/v1/messages", json.dumps({"model": model, "stream": True}).encode())
    call.start_reply(200, {})
    usage = {"input_tokens": tokens_in, "output_tokens": 1}
    call.feed(stream_of([{"type": "message_start", "message": {"model": model, "usage": usage}}]))
    return call


def make_call(meter, *, tokens_out=10, **options):
    """Meter a whole call."""
    call = start_call(meter, **options)
    call.feed(stream_of([{"type": "message_delta", "usage": {"output_tokens": tokens_out}}, {"type": "message_stop"}]))
    call.finish()


def ended_calls(paths):
    """Return the ledger's records of the calls that have ended."""
    return _records(paths, "ended")


def count_refusals(paths):
    return len(_records(paths, "refused"))


def _records(paths, kind):
    excerpts = ledger.read(ledger_folder(paths), {})
    return [record for excerpt in excerpts for record in excerpt.records if record["kind"] == kind]
