"""Defines the results of the commands that show workers: `list`, `history`, `status`, `logs`, and the live feed."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.results.base import Result
from fleet.results.permissions import PromiseView
from fleet.results.views import MemberView, MessageView, UsageView, WorkerView, WorkerWithReply


class WorkersResult(Result):
    """Shows the workers that a command found or acted on."""

    workers: list[WorkerView]


class WorkerWithTask(WorkerView):
    """Shows a worker with the start of its task, which is the first message of its conversation."""

    task: str | None


class HistoryResult(Result):
    """Lists the workers that still have a record."""

    workers: list[WorkerWithTask]


class ListedWorker(WorkerWithTask):
    """Shows a worker in `list`. It is orphaned if its manager's process has ended."""

    orphaned: bool
    # Whether it ends with its task, as the worker of `run` does.
    one_shot: bool
    # Whether the command of `run --check` failed or did not finish.
    check_failed: bool


class ListResult(Result):
    """Lists workers. A controller sees only a teammate's view of the workers that it does not manage."""

    workers: Iterable[ListedWorker | MemberView]


class BudgetView(Result):
    """Shows a worker's limits. None means no limit."""

    cost: float | None
    tokens: int | None
    turns: int | None
    # What counts against the limits so far, under the keys `cost`, `tokens` and `turns`.
    used: dict[str, float] = {}


class ChildrenUsageView(UsageView):
    """Counts what all the workers below a controller have used."""

    turns: int


class QueuedMessageView(MessageView):
    """Shows a queued message with the start of its text."""

    text: str


class ProcessView(Result):
    """Shows one of a worker's processes, and its depth in their tree."""

    pid: int
    parent_pid: int
    depth: int
    name: str
    rss_bytes: int


class GrantsView(Result):
    """Shows what a worker may reach beyond its permission profile. Variables are shown by name only."""

    read: list[str]
    write: list[str]
    hosts: list[str]
    variables: list[str]
    sockets: list[str]
    mcp: list[str]


class DenialView(Result):
    """Shows something that the sandbox refused a worker."""

    kind: str
    message: str
    # The flags that would allow it and, while the worker can be granted more, the command that does.
    hint: str
    command: str | None


class ServerView(Result):
    """Shows a port that a worker listens on, or that has been published for it."""

    port: int
    listening: bool
    # The port's address at home. An unpublished port in a closed network has the `command` that publishes it instead.
    url: str | None
    command: str | None


class WorkerDetails(WorkerWithReply):
    """Shows all that `status` knows of a worker."""

    # The start of the first message of its conversation.
    task: str | None
    lease_ends_at: str | None
    handoff: str | None
    restart: str
    budget: BudgetView
    children_usage: ChildrenUsageView
    queue: list[QueuedMessageView]
    processes: list[ProcessView]
    rss_bytes: int
    artifact_folder: str
    cache_folder: str | None
    grants: GrantsView
    # The flags of those grants that are not in its sandbox until it has restarted.
    pending_grants: list[str]
    blocked: list[DenialView]
    servers: list[ServerView]
    promises: list[PromiseView]
    browser: list[PromiseView]


class StatusResult(Result):
    """Shows one worker in detail."""

    worker: WorkerDetails


class TranscriptEntryView(Result):
    """Shows one message, tool call or error in a worker's transcript."""

    seq: int
    at: str
    kind: str
    label: str
    text: str
    worker: str


class LogsResult(Result):
    """Holds transcript entries, which are read as fast as the caller takes them. `id` is the first worker's."""

    id: str
    entries: Iterable[TranscriptEntryView]


class FeedWorker(WorkerView):
    """Shows a worker in `top`, with the end of its lease in Unix time, and the name of its job's group."""

    lease_ends: float | None
    group: str | None


class FeedUpdate(Result):
    """Holds the workers that have changed since the last update or, with `is_all`, every worker."""

    seq: int
    workers: list[FeedWorker]
    # The ids that have no record any more.
    gone: list[str]
    is_all: bool
    # The ids of the jobs that wait for a person.
    awaiting: list[str]
    # The resident bytes of each worker that is awake. This is measured only for some updates.
    memory: dict[str, int] = {}
