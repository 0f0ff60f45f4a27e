"""Checks each model call against its budgets, and writes what each call has used to the ledger."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from fleet.gateway.interfaces import Call, Meter
from fleet.gateway_types import GatewayRun, Route
from fleet.metering import aws_events
from fleet.metering.allowances import REFUSAL_PREFIX, BudgetCheck, ledger_folder
from fleet.metering.bodies import BodyEvents, parse_events
from fleet.metering.calls import CallRecord, Record, Tokens
from fleet.metering.ledger import LedgerFile, LedgerWriter
from fleet.metering.prices import Catalogue
from fleet.metering.replies import READERS, printable_name
from fleet.paths import FleetPaths
from fleet.proxy.targets import Origin
from fleet.wire import Json

_CHARS_PER_TOKEN = 4
# An image in a request has far more bytes than tokens, so an estimate from a request's size is cut to this.
_MAX_ESTIMATED_INPUT = 200_000
# A request's options come before or after its conversation, so only this much of each end is searched.
_OPTION_BYTES = 1024
_MODEL_OPTION = re.compile(rb'"model"\s*:\s*"([^"\\]+)"')
_MODEL_IN_PATH = re.compile(r"/models?/([^/?]+?)(?::[a-zA-Z]+|/[a-z-]+)$")
_STREAM_OPTION = re.compile(rb'"stream"\s*:\s*true|"response\.create"')


def open_meter(run: GatewayRun, paths: FleetPaths) -> Meter:
    """Return the meter of one run."""
    writer, budgets = _shared_parts(paths)
    return RunMeter(run["worker"], run["metering"]["spawn"], writer=writer, budgets=budgets)


@functools.cache
def _shared_parts(paths: FleetPaths) -> tuple[LedgerWriter, BudgetCheck]:
    catalogue = Catalogue(Path(os.environ["XDG_RUNTIME_DIR"]))
    return LedgerWriter(ledger_folder(paths)), BudgetCheck(paths, catalogue)


class RunMeter:
    """Implements `Meter`, which documents each method."""

    def __init__(self, worker: str, spawn: str, *, writer: LedgerWriter, budgets: BudgetCheck) -> None:
        self.worker = worker
        self.spawn = spawn
        self._writer = writer
        self.budgets = budgets
        # The exact counts of the run's latest call, from which the input of an interrupted call is estimated.
        self.latest_tokens = Tokens()

    def refusal(self, route: Route) -> str | None:
        limit = self.budgets.used_up(self.spawn, time.time())
        if limit is None:
            return None
        message, hint = limit["message"], limit["hint"]
        self.write({"kind": "refused", "spawn": self.spawn, "at": time.time(), "message": message, "hint": hint})
        return f"{REFUSAL_PREFIX} of {self.worker}: {message}"

    def begin(self, route: Route, api: str, path: str, request: bytes) -> Call:
        return _MeteredCall(self, route, api=api, path=path, request=request)

    def close(self) -> None:
        pass  # All runs share the ledger's file.

    def write(self, record: Record, file: LedgerFile | None = None) -> LedgerFile | None:
        """Append a record to this file or else to the current one, and return the file. A failure cuts no reply."""
        try:
            file = file or self._writer.current_file()
            file.append(record)
        except OSError as error:
            print(f"cannot record a model call of {self.worker}: {error}", file=sys.stderr)
        return file


class _MeteredCall:
    """Implements `Call`, which documents each method.

    The record is written as soon as the reply's counts are complete. That is before the harness gets the end of the
    reply, so the daemon always finds the record by the time that the harness ends its turn.
    """

    def __init__(self, meter: RunMeter, route: Route, *, api: str, path: str, request: bytes) -> None:
        self._meter = meter
        self._route = route
        self._path = path.partition("?")[0]
        self._request_size = len(request)
        self._options = request[:_OPTION_BYTES] + request[-_OPTION_BYTES:]
        self._reply = READERS[api]()
        self._started_at = time.time()
        self._id = os.urandom(8).hex()
        self._body: BodyEvents | aws_events.AwsEvents | None = None
        self._file: LedgerFile | None = None
        self._has_begun = False
        self._is_over = False

    def start_reply(self, status: int, headers: Mapping[str, str]) -> None:
        is_binary = headers.get("content-type", "").startswith(aws_events.CONTENT_TYPE)
        self._body = aws_events.AwsEvents() if is_binary else BodyEvents(headers)
        self._is_over = not 200 <= status < 300  # A provider charges nothing for an error.

    def feed(self, data: bytes) -> None:
        if self._body and not self._is_over:
            self._take(self._body.feed(data))

    def feed_message(self, text: str) -> bool:
        self._take(parse_events(text))
        if self._reply.has_failed:
            self._end()
        return self._is_over

    def finish(self) -> None:
        if self._body and not self._is_over:
            self._take(self._body.end())
        if self._has_begun:
            self._end()

    def abort(self) -> None:
        # A stream begins as soon as the model does, whereas a plain reply comes only after all the work is done.
        is_plain = self._options.lstrip().startswith(b"{") and not _STREAM_OPTION.search(self._options)
        if self._body or self._has_begun or (is_plain and "stream" not in self._path):
            self._end()

    def _take(self, events: list[Json]) -> None:
        for event in events:
            self._reply.take(event)
            if self._reply.is_complete:
                self._end()
                return
        if not self._has_begun:
            self._has_begun = True
            self._write("begun")

    def _end(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._write("ended")
            self._file = None

    def _write(self, kind: Literal["begun", "ended"]) -> None:
        reply, route = self._reply, self._route
        exact = reply.tokens if reply.is_complete else None
        if exact:
            self._meter.latest_tokens = exact
        server = Origin(route["scheme"], route["host"], route["port"])
        requested_model = self._requested_model()
        # Bedrock's price depends on a prefix of the model's id, such as `global.`, which the reply leaves out.
        is_bedrock_id = route["host"].startswith("bedrock-runtime.") and not requested_model.startswith("arn:")
        record: CallRecord = {
            "kind": kind,
            "id": self._id,
            "at": time.time(),
            "startedAt": self._started_at,
            "worker": self._meter.worker,
            "spawn": self._meter.spawn,
            "model": requested_model if is_bedrock_id else reply.model or requested_model,
            "requestedModel": requested_model,
            "provider": route["provider"],
            "url": server.url(printable_name(self._path)),
            "isLocal": route["isLocal"],
            "variant": reply.variant,
            "tokens": (exact or self._estimate())._asdict(),
            "isEstimate": exact is None,
            "statedCost": reply.stated_cost if route["host"] == "openrouter.ai" else None,
        }
        self._file = self._meter.write(record, self._file)
        if kind == "begun":
            self._meter.budgets.expect(record)

    def _requested_model(self) -> str:
        if in_path := _MODEL_IN_PATH.search(self._path):
            return printable_name(unquote(in_path[1]))
        in_body = _MODEL_OPTION.search(self._options)
        return printable_name(in_body[1].decode(errors="replace")) if in_body else ""

    def _estimate(self) -> Tokens:
        """Return the counts that the provider has given so far, with estimates for those that are missing."""
        reply, latest = self._reply, self._meter.latest_tokens
        tokens = reply.tokens or Tokens()
        if reply.has_failed and not reply.tokens and not reply.output_chars:
            return tokens
        output = max(tokens.output, -(-reply.output_chars // _CHARS_PER_TOKEN))
        if tokens.input:
            return tokens._replace(output=output)
        tokens_in = min(self._request_size // _CHARS_PER_TOKEN, max(_MAX_ESTIMATED_INPUT, latest.total))
        if b'"previous_response_id"' in self._options:  # The provider holds the earlier part of the conversation.
            tokens_in += latest.total
        return Tokens(input=tokens_in, output=output, cache_read=min(latest.cache_read, tokens_in))
