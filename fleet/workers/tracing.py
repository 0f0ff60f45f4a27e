"""Turns finished jobs, turns, tool calls and model calls into spans, for the workers and jobs that have traces on.

A span is made only when its work has ended, from the stored records. Nothing is kept about a span before that, so a
trace stays whole when the daemon is restarted in the middle of it.
"""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from fleet.credentials.environment import saved_environment
from fleet.credentials.saved_environments import SavedEnvironments
from fleet.drivers import extras
from fleet.errors import shorten
from fleet.metering.calls import CallRecord
from fleet.model.job import Job
from fleet.model.message import Message
from fleet.model.usage import Usage
from fleet.model.worker import ToolCall, Worker
from fleet.paths import FleetPaths
from fleet.settings.cache import ConfigCache
from fleet.telemetry.destination import Destination, destination_of, relevant_variables
from fleet.telemetry.export_process import ExportProcess
from fleet.telemetry.names import Attribute, Operation
from fleet.telemetry.spans import AttributeValue, Parent, span_id, top_of_trace
from fleet.workers import job_budgets
from fleet.workers.charges import labels_of, model_of
from fleet.workers.records import Records

_ENDS_SETTING = "traced ends of jobs"
_CONTENT_CHARS = 16_000
_REMEMBERED_CALLERS = 2000
# Each set of variables needs a process, and a script may give every worker another set.
_MOST_EXPORTERS = 4

_Attributes = dict[Attribute, AttributeValue | None]


class Tracing:
    """Makes spans, and hands each to the exporter of its destination."""

    def __init__(self, paths: FleetPaths, records: Records, config_cache: ConfigCache) -> None:
        self._paths = paths
        self._records = records
        self._store = records.store
        self._config_cache = config_cache
        # The callers' variables by spawn or job. A saved environment is deleted before the last spans are made.
        self._variables: dict[str, dict[str, str]] = {}
        self._processes: dict[frozenset[tuple[str, str]], ExportProcess] = {}

    def prepare_run(self, worker: Worker) -> str | None:
        """Start the exporter for a run that has traces on. Return a warning if its traces cannot be sent."""
        destination = self._wanted_for_worker(worker)
        if destination is None:
            return None
        if problem := _problem_of(destination):
            return f"no traces are sent: {problem}. To turn traces off: agent_fleet config set telemetry.enabled false"
        self._process_for(destination).start()
        return None

    def is_on(self, worker: Worker) -> bool:
        """Return whether traces are asked for in a worker's spawn."""
        return self._wanted_for_worker(worker) is not None

    def prepare_job(self, job: Job) -> None:
        """Read the variables of a job's caller again, while they are still saved."""
        self._variables.pop(job.id, None)
        self._wanted_for_job(job)

    def tool_ended(
        self, worker: Worker, turn: Message | None, call_id: str, call: ToolCall, *, error: str, output: str
    ) -> None:
        """Make the span of a tool call. `error` is empty if the call has succeeded."""
        if destination := _if_usable(self._wanted_for_worker(worker)):
            attributes: _Attributes = {
                Attribute.TOOL_NAME: call.name,
                Attribute.TOOL_CALL: call_id,
                Attribute.ERROR: error,
                **_worker_attributes(worker),
            }
            if destination.captures_content:
                attributes[Attribute.TOOL_ARGUMENTS] = self._content(worker, call.input)
                attributes[Attribute.TOOL_RESULT] = self._content(worker, output)
            identity = (worker.run_id, call_id, call.started_at)
            parent = self._below_turn(destination, worker, turn, identity)
            times = (call.started_at, time.time())
            self._send(destination, Operation.TOOL, call.name, span_id(*identity), parent, times, attributes)

    def call_ended(self, worker: Worker, turn: Message | None, call: CallRecord, used: Usage) -> None:
        """Make the span of a model call that the gateway has metered."""
        if destination := _if_usable(self._wanted_for_worker(worker)):
            model = call["requestedModel"] or call["model"]
            attributes: _Attributes = {
                Attribute.PROVIDER: call["provider"],
                Attribute.REQUEST_MODEL: model,
                Attribute.RESPONSE_MODEL: call["model"],
                Attribute.SERVER: urlsplit(call["url"]).hostname,
                **_worker_attributes(worker),
                **_usage_attributes(used),
            }
            parent = self._below_turn(destination, worker, turn, (call["id"],))
            times = (call.get("startedAt", call["at"]), call["at"])
            self._send(destination, Operation.CHAT, model, span_id(call["id"]), parent, times, attributes)

    def turn_ended(self, worker: Worker, turn: Message) -> None:
        """Make the span of a turn, whose message has been closed."""
        if destination := _if_usable(self._wanted_for_worker(worker)):
            agent = worker.launch.role or worker.launch.harness
            attributes: _Attributes = {
                Attribute.AGENT_NAME: agent,
                Attribute.PROVIDER: worker.account or worker.launch.harness,
                Attribute.REQUEST_MODEL: model_of(worker),
                Attribute.OUTCOME: turn.state,
                Attribute.ERROR: turn.reason.code if turn.reason else None,
                Attribute.TASK: labels_of(self._store, worker, "").task,
                **_worker_attributes(worker),
                **_usage_attributes(turn.usage),
            }
            if destination.captures_content:
                body = self._content(worker, self._store.body(turn.id))
                attributes[Attribute.INPUT_MESSAGES] = _as_messages(body, role="user")
                if reply := self._content(worker, self._store.reply(turn.id) or ""):
                    ending = "error" if turn.reason else "stop"
                    attributes[Attribute.OUTPUT_MESSAGES] = _as_messages(reply, role="assistant", finish_reason=ending)
            parent = self._above_turn(destination, worker, turn)
            times = (turn.offered_at, time.time())
            self._send(destination, Operation.AGENT, agent, span_id(*_identity_of(turn)), parent, times, attributes)

    def job_ended(self, job: Job) -> None:
        """Make the span of a pipeline run, a drain or another job. A job that is resumed gets one more span."""
        destination = _if_usable(self._wanted_for_job(job))
        if destination is None:
            return
        name = job.params.get("pipeline", {}).get("name") if job.kind == "pipeline" else job.kind
        attributes: _Attributes = {
            Attribute.WORKFLOW_NAME: name,
            Attribute.JOB: job.id,
            Attribute.TASK: job.params.get("board_task"),
            Attribute.OUTCOME: job.state,
            Attribute.ERROR: job.reason.code if job.reason else None,
            Attribute.COST: job_budgets.total(self._store, job).cost_usd,
        }
        earlier_ends = self._ends_of(job)
        start = (job.resumed_at or earlier_ends[-1]) if earlier_ends else job.started_at
        end = job.ended_at or time.time()
        *outer_jobs, _ = job_budgets.with_ancestors(self._store, job)
        parent = self._below_jobs(destination, outer_jobs, job, at=start)
        own_id = span_id(job.id, job.started_at, len(earlier_ends))
        self._send(destination, Operation.WORKFLOW, name, own_id, parent, (start, end), attributes)
        if job.state != "done":
            kept = {job_id: ends for job_id, ends in self._all_ends().items() if self._store.jobs.get(job_id)}
            self._store.save_setting(_ENDS_SETTING, json.dumps({**kept, job.id: [*earlier_ends, end]}))

    def _wanted_for_worker(self, worker: Worker) -> Destination | None:
        if worker.launch.is_utility:
            return None
        return self._wanted(worker.spawn_id, functools.partial(saved_environment, self._paths, worker.spawn_id))

    def _wanted_for_job(self, job: Job) -> Destination | None:
        return self._wanted(job.id, functools.partial(SavedEnvironments.of_jobs(self._paths).load, job.id))

    def _wanted(self, key: str, load_environment: Callable[[], Mapping[str, str]]) -> Destination | None:
        if key not in self._variables:
            try:
                self._variables[key] = relevant_variables(load_environment())
            except (OSError, ValueError):
                return None  # The caller may have turned traces off, so the config alone must not decide.
            if len(self._variables) > _REMEMBERED_CALLERS:
                del self._variables[next(iter(self._variables))]
        return destination_of(self._variables[key], self._config_cache.config.telemetry)

    def _below_turn(
        self, destination: Destination, worker: Worker, turn: Message | None, identity: tuple[object, ...]
    ) -> Parent:
        """Return the place of a tool call or a model call. Outside any turn, the call is a trace of its own."""
        if turn is None:
            return top_of_trace(destination.traceparent, *identity)
        return self._above_turn(destination, worker, turn).below(*_identity_of(turn))

    def _above_turn(self, destination: Destination, worker: Worker, turn: Message) -> Parent:
        job = self._store.jobs.get(labels_of(self._store, worker, "").job)
        if job is None:
            return top_of_trace(destination.traceparent, *_identity_of(turn))
        return self._below_jobs(destination, job_budgets.with_ancestors(self._store, job), job, at=turn.created_at)

    def _below_jobs(self, destination: Destination, jobs: list[Job], inner: Job, *, at: float) -> Parent:
        """Return the place under the last of some nested jobs at a moment. With no jobs, `inner` begins the trace."""
        outermost = jobs[0] if jobs else inner
        top = top_of_trace(destination.traceparent, outermost.id, outermost.started_at)
        if not jobs:
            return top
        job = jobs[-1]
        # A job that has ended may still pay for later work, which then belongs to that job's last span.
        ends = self._ends_of(job)
        resumes = sum(end < at for end in (ends if job.state == "done" or job.is_open else ends[:-1]))
        return top.below(job.id, job.started_at, resumes)

    def _ends_of(self, job: Job) -> list[float]:
        """Return the times at which a job has failed or been cancelled, as far as spans were made for those ends."""
        # A job that has been deleted may have had the same id.
        return [end for end in self._all_ends().get(job.id, []) if end >= job.started_at]

    def _all_ends(self) -> dict[str, list[float]]:
        return dict(json.loads(self._store.setting(_ENDS_SETTING) or "{}"))

    def _content(self, worker: Worker, text: str) -> str:
        return shorten(self._records.redactor.redact(worker, text), _CONTENT_CHARS)

    def _process_for(self, destination: Destination) -> ExportProcess:
        key = frozenset(destination.variables.items())
        # The dictionary is in the order of last use.
        earlier = self._processes.pop(key, None)
        self._processes[key] = earlier or ExportProcess(destination.variables)
        if len(self._processes) > _MOST_EXPORTERS:
            self._processes.pop(next(iter(self._processes))).close()
        return self._processes[key]

    def _send(
        self,
        destination: Destination,
        operation: Operation,
        subject: str,
        own_id: str,
        parent: Parent,
        times: tuple[float, float],
        attributes: _Attributes,
    ) -> None:
        given = {str(name): value for name, value in attributes.items() if value is not None and value != ""}
        self._process_for(destination).send(
            {
                "name": f"{operation} {subject}",
                "id": own_id,
                "parent": parent,
                "start": times[0],
                "end": times[1],
                "attributes": {Attribute.OPERATION: operation, **given},
            }
        )


def _if_usable(destination: Destination | None) -> Destination | None:
    return None if destination is None or _problem_of(destination) else destination


def _problem_of(destination: Destination) -> str:
    if not extras.is_installed("otel"):
        return f"the otel extra is not installed; add it with `{extras.install_command('otel')}`"
    return destination.problem


def _identity_of(turn: Message) -> tuple[object, ...]:
    return (turn.id, turn.created_at)


def _worker_attributes(worker: Worker) -> _Attributes:
    return {
        Attribute.WORKER: worker.id,
        Attribute.HARNESS: worker.launch.harness,
        Attribute.CONVERSATION: worker.conversation.id,
    }


def _usage_attributes(used: Usage) -> _Attributes:
    return {
        Attribute.INPUT_TOKENS: used.input_tokens,
        Attribute.OUTPUT_TOKENS: used.output_tokens,
        Attribute.CACHE_READ_TOKENS: used.cached_tokens,
        Attribute.CACHE_WRITE_TOKENS: used.cache_write_tokens,
        Attribute.COST: used.cost_usd,
        Attribute.UNPRICED_TOKENS: used.unpriced_tokens or None,
        Attribute.ESTIMATED_TOKENS: used.estimated_tokens or None,
    }


def _as_messages(text: str, **fields: str) -> str:
    return json.dumps([{**fields, "parts": [{"type": "text", "content": text}]}], ensure_ascii=False)
