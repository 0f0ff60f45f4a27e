"""Builds the views of stored records that several services return."""

from __future__ import annotations

import time
from typing import Any

from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message, Question, TranscriptEntry
from fleet.model.reason import Reason
from fleet.model.states import Delivery, State
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.results.base import Result, timestamp
from fleet.results.status import TranscriptEntryView
from fleet.results.views import (
    AllowedHostsView,
    CapabilitiesView,
    CheckStatusView,
    LastLandingView,
    MemberView,
    MessageView,
    QuestionView,
    ReasonView,
    ToolCallView,
    UsageView,
    WorkerView,
    WorkerWithReply,
    WorkspaceView,
)
from fleet.store.database import Store


def worker_view(store: Store, worker: Worker) -> WorkerView:
    """Return a worker as its manager sees it."""
    launch = worker.launch
    workspace = store.workspace_of(worker)
    last_message = store.last_message(worker.spawn_id)
    view = WorkerView(
        id=worker.id,
        run_id=worker.run_id,
        state=_shown_state(worker),
        role=launch.role,
        harness=launch.harness,
        profile=launch.profile,
        permission_profile=launch.permission_profile,
        sandbox=worker.sandbox,
        network=launch.network,
        model=launch.model,
        active_model=worker.active_model,
        effort=launch.effort,
        cwd=launch.cwd,
        workspace=workspace_view(store, workspace) if workspace else None,
        job=launch.job,
        manager=worker.manager,
        scope=launch.scope,
        status_line=worker.status_line or None,
        question=question_view(worker.question) if worker.question else None,
        unit=worker.unit,
        intercom_target=worker.id,
        session_id=worker.conversation.session_id,
        billing=worker.billing,
        capabilities=CapabilitiesView(**dict(launch.capabilities)),
        warnings=worker.warnings,
        started_at=timestamp(worker.started_at),
        at_terminal=worker.at_terminal is not None and worker.ended_at is None,
        stalled=worker.stalled,
        waits_for_slot=worker.waits_for_slot,
        queued_because=worker.held_by,
        limit_resets_at=timestamp(worker.limited_until) if worker.limited_until else None,
        ended_at=timestamp(worker.ended_at) if worker.ended_at else None,
        reason=reason_view(worker.reason),
        current_tool=_current_tool(worker),
        queued_messages=sum(each.state is Delivery.QUEUED for each in store.open_messages(worker.spawn_id)),
        unread=store.mail.count_unread_from(worker.id, worker.manager_mailbox),
        last_message=message_view(last_message) if last_message else None,
        usage=usage_view(worker.conversation.usage),
    )
    if launch.placement:
        _show_as_on_host(store, worker, view)
    return view


def _show_as_on_host(store: Store, worker: Worker, view: WorkerView) -> None:
    """Add a remote worker's host to its view, and give its folders and its unit the names that they have there."""
    assert worker.launch.placement
    view.placement = AllowedHostsView(**dict(worker.launch.placement))
    is_leaving = worker.state is State.QUEUED and worker.launch.placement.host not in (None, worker.host)
    view.host = worker.runs_on or (None if is_leaving else worker.host)
    host = store.hosts.get(view.host or "")
    since = host.unreachable_since if host and worker.ended_at is None else None
    view.unreachable_since = timestamp(since) if since else None
    if host:
        view.cwd, view.unit = host.to_host(view.cwd), host.unit_on_host(view.unit)
        if checkout := worker.launch.checkout:  # A warning's other paths may be those of the home's own files.
            view.warnings = [each.replace(checkout.root, host.to_host(checkout.root)) for each in view.warnings]


def fields_of(view: Result) -> dict[str, Any]:
    """Return the fields that are set in a view, as keyword arguments for building a subclass of that view."""
    return {name: value for name, value in view if name in view.model_fields_set}


def worker_with_reply(store: Store, worker: Worker) -> WorkerWithReply:
    """Return a worker as its manager sees it, with the reply to its latest message."""
    view = worker_view(store, worker)
    return WorkerWithReply(**fields_of(view), reply=store.reply(view.last_message.id) if view.last_message else None)


def member_view(worker: Worker) -> MemberView:
    """Return as much of a worker as its teammates may know."""
    return MemberView(
        id=worker.id,
        state=_shown_state(worker),
        role=worker.launch.role,
        harness=worker.launch.harness,
        status_line=worker.status_line or None,
    )


def workspace_view(store: Store, workspace: Workspace) -> WorkspaceView:
    """Return a private workspace as it was at its last snapshot, with the path that it has on its host."""
    checkout, work = workspace.checkout, workspace.work
    host = store.hosts.get(workspace.host or "")
    return WorkspaceView(
        path=host.to_host(checkout.root) if host else checkout.root,
        owner=checkout.owner,
        source=checkout.source,
        branch=workspace.published_as or checkout.branch,
        base=checkout.base,
        target=checkout.target,
        port=checkout.port,
        commits=work.commits if work else 0,
        uncommitted=work.uncommitted if work else 0,
        files=work.files if work else 0,
        insertions=work.insertions if work else 0,
        deletions=work.deletions if work else 0,
        unlanded=workspace.unlanded_work,
        checks=[CheckStatusView(command=check.command, exit_code=check.exit_code) for check in workspace.checks],
        landing=LastLandingView.model_validate(workspace.landing) if workspace.landing else None,
    )


def question_view(question: Question) -> QuestionView:
    """Return a worker's question with its choices."""
    return QuestionView(id=question.id, text=question.text, choices=question.options)


def message_view(message: Message) -> MessageView:
    """Return a message's state, without its text."""
    return MessageView(
        id=message.id,
        worker=message.worker,
        sender=message.sender,
        state=message.state,
        sent_at=timestamp(message.created_at),
        cut=message.is_cut,
        reason=reason_view(message.reason),
    )


def usage_view(usage: Usage) -> UsageView:
    """Return a count of tokens and cost."""
    return UsageView(**dict(usage))


def reason_view(reason: Reason | None) -> ReasonView | None:
    """Return why something ended, or None if there is no reason."""
    return ReasonView(code=reason.code, message=reason.message, hint=reason.hint) if reason else None


def failure(what: str, reason: Reason, result: Result) -> FleetError:
    """Return the error for something that failed for a stored reason. It carries the result so far."""
    return FleetError(reason.code, f"{what} ({reason.code}): {reason.message}", reason.hint, **result.to_json())


def check_answered(message: Message, result: Result) -> None:
    """Raise an error that carries the result if a message failed, or its worker said that it is blocked."""
    if message.reason:
        raise failure(f"{message.worker} did not answer", message.reason, result)
    if message.state is Delivery.ANSWERED and message.statement and message.statement.kind == "blocked":
        problem = f"{message.worker} is blocked: {message.statement.summary}"
        raise FleetError(ErrorCode.BLOCKED, problem, f"see `agent_fleet logs {message.worker}`", **result.to_json())


def _current_tool(worker: Worker) -> ToolCallView | None:
    tool = max(worker.tools.values(), key=lambda call: call.started_at, default=None)
    if tool is None:
        return None
    return ToolCallView(name=tool.name, input=tool.input, age_seconds=round(max(0.0, time.time() - tool.started_at), 1))


def _shown_state(worker: Worker) -> State:
    if worker.state is State.STOPPING and worker.ending is State.HIBERNATED:
        return State.IDLE  # It takes messages all the while.
    if worker.question and worker.state in (State.IDLE, State.WORKING):
        return State.WAITING
    return worker.state


def transcript_entry_view(entry: TranscriptEntry, worker_id: str) -> TranscriptEntryView:
    """Return an entry of a worker's transcript as callers see it."""
    return TranscriptEntryView(
        seq=entry.seq, at=timestamp(entry.at), kind=entry.kind, label=entry.label, text=entry.text, worker=worker_id
    )
