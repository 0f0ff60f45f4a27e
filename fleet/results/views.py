"""Defines how callers see workers, messages and workspaces. Many results contain these views."""

from __future__ import annotations

from fleet.errors import ErrorCode
from fleet.results.base import Result


class ReasonView(Result):
    """Says why something ended as it did, and what to do about it."""

    code: ErrorCode
    message: str
    hint: str


class UsageView(Result):
    """Counts tokens and cost. The input includes the cached tokens, and the cost is None without a known price."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    # The input tokens that were written to the cache. `cached_tokens` are those that were read from it.
    cache_write_tokens: int = 0
    # The tokens that the cost leaves out because their price is unknown.
    unpriced_tokens: int = 0
    # The tokens of the calls whose counts are estimates, such as interrupted calls.
    estimated_tokens: int = 0
    # What cost budgets are charged for the unpriced tokens. It is no part of `cost_usd`.
    assumed_cost_usd: float = 0


class MessageReceipt(Result):
    """Identifies a message that was accepted, and says how far it has come."""

    id: str
    state: str


class MessageView(MessageReceipt):
    """Shows a message to a worker, without its text. `cut` says whether its reply is incomplete."""

    worker: str
    sender: str
    sent_at: str
    cut: bool
    reason: ReasonView | None


class QuestionView(Result):
    """Shows a question that a worker waits to have answered."""

    id: str
    text: str
    choices: list[str]


class CapabilitiesView(Result):
    """Says what a worker's harness can do."""

    steer: bool
    reports_failures: bool
    opens: bool
    usage: str


class ToolCallView(Result):
    """Shows a tool call that is under way."""

    name: str
    input: str
    age_seconds: float


class CheckStatusView(Result):
    """Shows how one check of a workspace ended."""

    command: str
    exit_code: int


class PullRequestView(Result):
    """Shows the pull request that a landing opened or updated."""

    number: int
    url: str
    auto_merge: bool
    draft: bool = False
    # Whether the landing has merged it at once.
    merged: bool = False


class LastLandingView(Result):
    """Shows how a workspace's last landing went. The outcome of one that failed is its error's code."""

    mode: str
    outcome: str
    branch: str | None
    commit: str | None
    pull_request: PullRequestView | None


class WorkspaceView(Result):
    """Shows a private workspace as it was at the end of its writers' last turn."""

    path: str
    owner: str
    source: str
    branch: str
    base: str
    target: str | None
    port: int
    commits: int
    uncommitted: int
    files: int
    insertions: int
    deletions: int
    unlanded: list[str]
    checks: list[CheckStatusView]
    landing: LastLandingView | None


class AllowedHostsView(Result):
    """Shows which hosts may run a remote worker. Without a `host`, any that has the labels may."""

    host: str | None
    labels: list[str]


class MemberView(Result):
    """Shows as much of a worker as its teammates may know."""

    id: str
    state: str
    role: str | None
    harness: str
    status_line: str | None


class WorkerView(MemberView):
    """Shows a worker to its manager."""

    run_id: str
    profile: str
    permission_profile: str
    sandbox: str | None
    network: str
    model: str | None
    active_model: str | None
    effort: str | None
    cwd: str
    workspace: WorkspaceView | None
    job: str | None
    manager: str
    scope: str
    question: QuestionView | None
    unit: str
    intercom_target: str
    session_id: str | None
    billing: str
    capabilities: CapabilitiesView
    warnings: list[str]
    started_at: str
    at_terminal: bool
    stalled: bool
    # Whether one of its commands waits in the queue for heavy commands.
    waits_for_slot: bool
    queued_because: str | None
    limit_resets_at: str | None
    ended_at: str | None
    reason: ReasonView | None
    current_tool: ToolCallView | None
    queued_messages: int
    unread: int
    last_message: MessageView | None
    usage: UsageView
    # Only a remote worker has these three. Its `host` is null until it is placed, and its paths and its unit are those
    # on that host. While the host is unreachable, the rest of this view is the last that was known.
    placement: AllowedHostsView | None = None
    host: str | None = None
    unreachable_since: str | None = None


class WorkerWithReply(WorkerView):
    """Shows a worker with the reply to its latest message. `reply` is None until that message is answered."""

    reply: str | None
