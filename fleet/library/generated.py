"""Defines the library's methods. `python -m tools.generate` writes this file, so do not edit it."""

# ruff: noqa: E501
# fmt: off
from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from os import PathLike
from typing import Any, Generic, TypeVar

import fleet.results.artifacts
import fleet.results.config
import fleet.results.forking
import fleet.results.grants
import fleet.results.host_drains
import fleet.results.hosts
import fleet.results.inbox
import fleet.results.intercom
import fleet.results.issues
import fleet.results.landing
import fleet.results.maintenance
import fleet.results.memory
import fleet.results.messaging
import fleet.results.metrics
import fleet.results.permissions
import fleet.results.pipelines
import fleet.results.projects
import fleet.results.report
import fleet.results.retention
import fleet.results.review
import fleet.results.roles
import fleet.results.routing
import fleet.results.spawning
import fleet.results.status
import fleet.results.stopping
import fleet.results.tasks
import fleet.results.usage
import fleet.results.web
from fleet.library.session import Schema, Session

Handle = TypeVar("Handle")
Json = dict[str, Any]


class _Commands(ABC, Generic[Handle]):
    _session: Session

    @abstractmethod
    def _handle(self, worker_id: str) -> Handle:
        """Return the handle for a worker."""


class FleetCommands(_Commands[Handle]):
    """Has a method for each command."""

    def spawn(self, task: str | None = None, *, issue: str | None = None, attach: Sequence[str | PathLike[str]] | None = None, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> Handle:
        """Start a worker, and give it a task."""
        return self._handle((self._session.call('spawn', fleet.results.spawning.SpawnResult, {'task': task, 'issue': issue, 'attach': attach, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})).worker.id)

    def run(self, task: str, *, timeout: float | None = None, check: str | None = None, attach: Sequence[str | PathLike[str]] | None = None, output_schema: Schema | None = None, best_of: str | None = None, judge: str | None = None, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> fleet.results.spawning.RunCommandResult:
        """Do one task in a new worker, print its reply, and stop the worker."""
        return self._session.call('run', fleet.results.spawning.RunCommandResult, {'task': task, 'timeout': timeout, 'check': check, 'attach': attach, 'output_schema': output_schema, 'best_of': best_of, 'judge': judge, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})

    def send(self, id: str, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None) -> fleet.results.messaging.SendResult:
        """Send a worker a message. Its reply goes to your inbox."""
        return self._session.call('send', fleet.results.messaging.SendResult, {'id': id, 'text': text, 'steer': steer, 'attach': attach})

    def ask(self, id: str, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None, timeout: float | None = None, output_schema: Schema | None = None) -> fleet.results.messaging.AskResult:
        """Send a worker a message, and wait for its reply."""
        return self._session.call('ask', fleet.results.messaging.AskResult, {'id': id, 'text': text, 'steer': steer, 'attach': attach, 'timeout': timeout, 'output_schema': output_schema})

    def broadcast(self, text: str, *, steer: bool = False) -> fleet.results.messaging.BroadcastResult:
        """Send a message to each of your live workers."""
        return self._session.call('broadcast', fleet.results.messaging.BroadcastResult, {'text': text, 'steer': steer})

    def wait(self, ids: Sequence[str] | None = None, *, any: bool = False, timeout: float | None = None) -> fleet.results.messaging.WaitResult:
        """Wait until workers are done or ask a question, and get their latest replies."""
        return self._session.call('wait', fleet.results.messaging.WaitResult, {'ids': ids, 'any': any, 'timeout': timeout})

    def interrupt(self, id: str) -> fleet.results.messaging.InterruptResult:
        """End a worker's current turn and the commands that it is running."""
        return self._session.call('interrupt', fleet.results.messaging.InterruptResult, {'id': id})

    def list(self, *, all: bool = False) -> fleet.results.status.ListResult:
        """List your workers, and this repository's orphans, whose manager has ended."""
        return self._session.call('list', fleet.results.status.ListResult, {'all': all})

    def status(self, id: str) -> fleet.results.status.StatusResult:
        """Show a worker's activity, latest reply, cost, sandbox and processes."""
        return self._session.call('status', fleet.results.status.StatusResult, {'id': id})

    def logs(self, ids: Sequence[str], *, lines: int | None = None, since: str | None = None, full: bool = False) -> fleet.results.status.LogsResult:
        """Print workers' transcripts, with their messages, tool calls and errors."""
        return self._session.call('logs', fleet.results.status.LogsResult, {'ids': ids, 'lines': lines, 'since': since, 'full': full})

    def web_token(self, action: str, name: str | None = None, *, read_only: bool = False, allow_grants: bool = False) -> fleet.results.web.WebTokenResult:
        """Create, list or revoke the bearer tokens of the HTTP API."""
        return self._session.call('web token', fleet.results.web.WebTokenResult, {'action': action, 'name': name, 'read_only': read_only, 'allow_grants': allow_grants})

    def stop(self, ids: Sequence[str] | None = None, *, all: bool = False, force: bool = False) -> fleet.results.stopping.StopResult:
        """Stop workers, and every process that they started."""
        return self._session.call('stop', fleet.results.stopping.StopResult, {'ids': ids, 'all': all, 'force': force})

    def shutdown(self) -> fleet.results.stopping.ShutdownResult:
        """Stop every worker, the daemon and the cleanup timer."""
        return self._session.call('shutdown', fleet.results.stopping.ShutdownResult, {})

    def uninstall(self) -> fleet.results.stopping.UninstallResult:
        """Shut down, and remove all of agent-fleet's systemd units, here and on other hosts."""
        return self._session.call('uninstall', fleet.results.stopping.UninstallResult, {})

    def inbox(self, *, wait: bool = False, timeout: float | None = None, all: bool = False) -> fleet.results.inbox.InboxResult:
        """Read your workers' unread replies, messages and questions."""
        return self._session.call('inbox', fleet.results.inbox.InboxResult, {'wait': wait, 'timeout': timeout, 'all': all})

    def inbox_read(self, id: str, *, offset: int = 0) -> fleet.results.inbox.InboxTextResult:
        """Read the rest of a reply or message that was cut short."""
        return self._session.call('inbox read', fleet.results.inbox.InboxTextResult, {'id': id, 'offset': offset})

    def adopt(self, ids: Sequence[str] | None = None, *, all: bool = False, force: bool = False) -> fleet.results.inbox.AdoptResult:
        """Take over another manager's workers, with their unread messages."""
        return self._session.call('adopt', fleet.results.inbox.AdoptResult, {'ids': ids, 'all': all, 'force': force})

    def intercom_send(self, to: str, message: str) -> fleet.results.messaging.IntercomSendResult:
        """Send a message to a teammate, one of your workers or your manager, without waiting."""
        return self._session.call('intercom send', fleet.results.messaging.IntercomSendResult, {'to': to, 'message': message})

    def intercom_ask(self, to: str, message: str, *, timeout: float | None = None) -> fleet.results.messaging.IntercomAskResult:
        """Ask a teammate, one of your workers or your manager a question, and wait for the answer."""
        return self._session.call('intercom ask', fleet.results.messaging.IntercomAskResult, {'to': to, 'message': message, 'timeout': timeout})

    def intercom_reply(self, message: str, *, to: str | None = None) -> fleet.results.intercom.ReplyResult:
        """Answer a question that was put to you."""
        return self._session.call('intercom reply', fleet.results.intercom.ReplyResult, {'message': message, 'to': to})

    def intercom_team(self) -> fleet.results.intercom.TeamResult:
        """Show who you are, who your manager is, and what each teammate is doing."""
        return self._session.call('intercom team', fleet.results.intercom.TeamResult, {})

    def intercom_list(self) -> fleet.results.intercom.TargetsResult:
        """List the names that you can send a message to."""
        return self._session.call('intercom list', fleet.results.intercom.TargetsResult, {})

    def choices_list(self) -> fleet.results.intercom.OpenChoicesResult:
        """List the questions that are waiting for a person's answer."""
        return self._session.call('choices list', fleet.results.intercom.OpenChoicesResult, {})

    def choices_answer(self, id: str, choice: str) -> fleet.results.intercom.ChoiceAnswerResult:
        """Answer a worker's question by picking one of its choices."""
        return self._session.call('choices answer', fleet.results.intercom.ChoiceAnswerResult, {'id': id, 'choice': choice})

    def renew(self, ids: Sequence[str] | None = None) -> fleet.results.status.WorkersResult:
        """Renew workers' leases, so that they are not stopped for being inactive."""
        return self._session.call('renew', fleet.results.status.WorkersResult, {'ids': ids})

    def hibernate(self, id: str, *, force: bool = False) -> fleet.results.spawning.WorkerResult:
        """End an idle worker's processes until it is needed again."""
        return self._session.call('hibernate', fleet.results.spawning.WorkerResult, {'id': id, 'force': force})

    def history(self, *, all: bool = False, limit: int = 200) -> fleet.results.status.HistoryResult:
        """List every worker that still has a record, whether it is live or has ended."""
        return self._session.call('history', fleet.results.status.HistoryResult, {'all': all, 'limit': limit})

    def forget(self, id: str, *, acknowledge: bool = False, discard: bool = False) -> fleet.results.retention.PruneResult:
        """Delete an ended worker's record, and everything that was kept for it."""
        return self._session.call('forget', fleet.results.retention.PruneResult, {'id': id, 'acknowledge': acknowledge, 'discard': discard})

    def prune(self, ids: Sequence[str] | None = None, *, acknowledge: bool = False, discard: bool = False) -> fleet.results.retention.PruneResult:
        """Forget ended workers now, instead of when their retention period is over."""
        return self._session.call('prune', fleet.results.retention.PruneResult, {'ids': ids, 'acknowledge': acknowledge, 'discard': discard})

    def cleanup(self, *, execute: bool = False) -> fleet.results.retention.CleanupResult:
        """Show or remove what has expired."""
        return self._session.call('cleanup', fleet.results.retention.CleanupResult, {'execute': execute})

    def usage(self, *, by: str = 'worker', days: int = 30, since: str | None = None) -> fleet.results.usage.UsageResult:
        """Report the tokens and cost of all workers."""
        return self._session.call('usage', fleet.results.usage.UsageResult, {'by': by, 'days': days, 'since': since})

    def events(self, *, since: int | None = None) -> fleet.results.usage.EventsResult:
        """Print the log of everything that happened in the fleet, in order."""
        return self._session.call('events', fleet.results.usage.EventsResult, {'since': since})

    def diff(self, id: str, paths: Sequence[str | PathLike[str]] | None = None, *, stat: bool = False, name_only: bool = False, turn: str | None = None, all: bool = False, offset: int = 0) -> fleet.results.review.DiffResult:
        """Show what a worker would land now, committed or not."""
        return self._session.call('diff', fleet.results.review.DiffResult, {'id': id, 'paths': paths, 'stat': stat, 'name_only': name_only, 'turn': turn, 'all': all, 'offset': offset})

    def land(self, id: str, *, mode: str | None = None, dry_run: bool = False, summary: str | None = None, target: str | None = None, strategy: str | None = None, branch: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, allow: str | None = None, tree: str | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.landing.LandingResult:
        """Bring the work in a worker's private workspace into your repository."""
        return self._session.call('reintegrate', fleet.results.landing.LandingResult, {'id': id, 'mode': mode, 'dry_run': dry_run, 'summary': summary, 'target': target, 'strategy': strategy, 'branch': branch, 'draft': draft, 'follow': follow, 'check': check, 'allow': allow, 'tree': tree, 'detach': detach, 'timeout': timeout})

    def pipeline_run(self, name: str | None = None, task: str | None = None, *, stages: str | None = None, dry_run: bool = False, branch: str | None = None, detach: bool = False, timeout: float | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, flag: Sequence[str] | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.PipelineRunResult:
        """Take a task through a pipeline of roles, and report each stage's time and cost."""
        return self._session.call('pipeline run', fleet.results.pipelines.PipelineRunResult, {'name': name, 'task': task, 'stages': stages, 'dry_run': dry_run, 'branch': branch, 'detach': detach, 'timeout': timeout, 'harness': harness, 'host': host, 'host_label': host_label, 'worktree': worktree, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'flag': flag, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def pipeline_list(self) -> fleet.results.pipelines.PipelineListResult:
        """List the pipelines, and this repository's latest runs."""
        return self._session.call('pipeline list', fleet.results.pipelines.PipelineListResult, {})

    def pipeline_status(self, id: str, *, wait: bool = False, timeout: float | None = None) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Show a run's stages, with their verdicts, time and cost."""
        return self._session.call('pipeline status', fleet.results.pipelines.PipelineRunStatusResult, {'id': id, 'wait': wait, 'timeout': timeout})

    def pipeline_cancel(self, id: str) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Cancel a run, a drain or a landing, and stop its workers. Their work is kept."""
        return self._session.call('pipeline cancel', fleet.results.pipelines.PipelineRunStatusResult, {'id': id})

    def pipeline_resume(self, id: str, *, max_cost: float | None = None, max_tokens: int | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Continue a failed or cancelled run from the stage that did not finish."""
        return self._session.call('pipeline resume', fleet.results.pipelines.PipelineRunStatusResult, {'id': id, 'max_cost': max_cost, 'max_tokens': max_tokens, 'detach': detach, 'timeout': timeout})

    def task_create(self, title: str, *, body: str | None = None, priority: int | None = None, needs: Sequence[str] | None = None, role: str | None = None, harness: str | None = None, pipeline: str | None = None, stages: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.TaskResult:
        """Add a task to this repository's board."""
        return self._session.call('task create', fleet.results.tasks.TaskResult, {'title': title, 'body': body, 'priority': priority, 'needs': needs, 'role': role, 'harness': harness, 'pipeline': pipeline, 'stages': stages, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def task_list(self, *, ready: bool = False, all: bool = False, limit: int = 200) -> fleet.results.tasks.TaskListResult:
        """List the tasks on the board, with the most urgent first."""
        return self._session.call('task list', fleet.results.tasks.TaskListResult, {'ready': ready, 'all': all, 'limit': limit})

    def task_show(self, id: str) -> fleet.results.tasks.TaskResult:
        """Show a task, with its notes."""
        return self._session.call('task show', fleet.results.tasks.TaskResult, {'id': id})

    def task_search(self, query: str) -> fleet.results.tasks.TaskListResult:
        """Find open or closed tasks by the words in their title, body and notes."""
        return self._session.call('task search', fleet.results.tasks.TaskListResult, {'query': query})

    def task_claim(self, id: str | None = None, *, worker: str | None = None) -> fleet.results.tasks.TaskResult:
        """Claim a task, so that nobody else takes it."""
        return self._session.call('task claim', fleet.results.tasks.TaskResult, {'id': id, 'worker': worker})

    def task_update(self, id: str, *, title: str | None = None, note: str | None = None, reopen: bool = False, approve: bool = False, body: str | None = None, priority: int | None = None, needs: Sequence[str] | None = None, role: str | None = None, harness: str | None = None, pipeline: str | None = None, stages: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.TaskResult:
        """Change a task, add a note to it, or put it back on the board."""
        return self._session.call('task update', fleet.results.tasks.TaskResult, {'id': id, 'title': title, 'note': note, 'reopen': reopen, 'approve': approve, 'body': body, 'priority': priority, 'needs': needs, 'role': role, 'harness': harness, 'pipeline': pipeline, 'stages': stages, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def task_close(self, id: str, *, note: str | None = None) -> fleet.results.tasks.TaskResult:
        """Close a task, which unblocks the tasks that need it."""
        return self._session.call('task close', fleet.results.tasks.TaskResult, {'id': id, 'note': note})

    def task_drain(self, *, workers: int = 2, role: str = 'builder', pipeline: str | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, watch: bool = False, detach: bool = False, timeout: float | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.DrainResult:
        """Have workers do the ready tasks, each in a private workspace, and land their work."""
        return self._session.call('task drain', fleet.results.tasks.DrainResult, {'workers': workers, 'role': role, 'pipeline': pipeline, 'harness': harness, 'host': host, 'host_label': host_label, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'watch': watch, 'detach': detach, 'timeout': timeout, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def task_retry(self, ids: Sequence[str] | None = None, *, failed: bool = False, note: str | None = None, workers: int = 2, detach: bool = False, timeout: float | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.DrainResult:
        """Have the workers of failed tasks try again, each in the workspace that was kept."""
        return self._session.call('task retry', fleet.results.tasks.DrainResult, {'ids': ids, 'failed': failed, 'note': note, 'workers': workers, 'detach': detach, 'timeout': timeout, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def task_sync(self, *, remote: str | None = None, approve: bool = False) -> fleet.results.tasks.BoardSyncResult:
        """Merge the board and the shared files with those of other clones, through a git ref."""
        return self._session.call('task sync', fleet.results.tasks.BoardSyncResult, {'remote': remote, 'approve': approve})

    def task_import(self, issues: Sequence[str] | None = None, *, label: Sequence[str] | None = None, refresh: bool = False) -> fleet.results.issues.ImportResult:
        """Make a task of each of these GitHub issues."""
        return self._session.call('task import', fleet.results.issues.ImportResult, {'issues': issues, 'label': label, 'refresh': refresh})

    def file_add(self, path: str | PathLike[str] | None = None, *, name: str | None = None, text: str | None = None, base64: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a file, such as a log or a screenshot, with this repository's workers."""
        return self._session.call('file add', fleet.results.artifacts.ArtifactResult, {'path': path, 'name': name, 'text': text, 'base64': base64, 'tag': tag, 'task': task})

    def file_update(self, id: str, path: str | PathLike[str] | None = None, *, name: str | None = None, text: str | None = None, base64: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the content, name or tags of a shared file."""
        return self._session.call('file update', fleet.results.artifacts.ArtifactResult, {'id': id, 'path': path, 'name': name, 'text': text, 'base64': base64, 'tag': tag, 'task': task})

    def file_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print a shared file, or save a copy of it."""
        return self._session.call('file get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    def file_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared files, with the newest first."""
        return self._session.call('file list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    def file_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared files by their name, tags or content."""
        return self._session.call('file search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    def file_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared file. A record of the deletion stays."""
        return self._session.call('file delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    def link_add(self, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a URL with this repository's workers."""
        return self._session.call('link add', fleet.results.artifacts.ArtifactResult, {'text': text, 'name': name, 'tag': tag, 'task': task})

    def link_update(self, id: str, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the URL, name or tags of a shared link."""
        return self._session.call('link update', fleet.results.artifacts.ArtifactResult, {'id': id, 'text': text, 'name': name, 'tag': tag, 'task': task})

    def link_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print the URL of a shared link."""
        return self._session.call('link get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    def link_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared links, with the newest first."""
        return self._session.call('link list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    def link_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared links by their name, tags or URL."""
        return self._session.call('link search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    def link_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared link. A record of the deletion stays."""
        return self._session.call('link delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    def scratch_add(self, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a note with this repository's workers."""
        return self._session.call('scratch add', fleet.results.artifacts.ArtifactResult, {'text': text, 'name': name, 'tag': tag, 'task': task})

    def scratch_update(self, id: str, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the text, name or tags of a shared note."""
        return self._session.call('scratch update', fleet.results.artifacts.ArtifactResult, {'id': id, 'text': text, 'name': name, 'tag': tag, 'task': task})

    def scratch_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print a shared note."""
        return self._session.call('scratch get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    def scratch_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared notes, with the newest first."""
        return self._session.call('scratch list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    def scratch_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared notes by their name, tags or text."""
        return self._session.call('scratch search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    def scratch_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared note. A record of the deletion stays."""
        return self._session.call('scratch delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    def schedule_add(self, name: str, calendar: str, task: str | None = None, *, role: str | None = None, pipeline: str | None = None, drain: bool = False, workers: int | None = None, watch: bool = False, to: str | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, flag: Sequence[str] | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.ScheduleResult:
        """Run a role, a pipeline or a drain in this folder at set times, or send a worker a message."""
        return self._session.call('schedule add', fleet.results.pipelines.ScheduleResult, {'name': name, 'calendar': calendar, 'task': task, 'role': role, 'pipeline': pipeline, 'drain': drain, 'workers': workers, 'watch': watch, 'to': to, 'harness': harness, 'host': host, 'host_label': host_label, 'worktree': worktree, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'flag': flag, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    def schedule_run(self, name: str, *, detach: bool = False, timeout: float | None = None) -> fleet.results.tasks.ScheduleRunResult:
        """Run a schedule now, with the folder and the variables that its timer would use."""
        return self._session.call('schedule run', fleet.results.tasks.ScheduleRunResult, {'name': name, 'detach': detach, 'timeout': timeout})

    def schedule_list(self) -> fleet.results.pipelines.ScheduleListResult:
        """List the schedules, with the next and the last run of each."""
        return self._session.call('schedule list', fleet.results.pipelines.ScheduleListResult, {})

    def schedule_remove(self, name: str) -> fleet.results.pipelines.ScheduleRemovedResult:
        """Remove a schedule. A run that has already started goes on."""
        return self._session.call('schedule remove', fleet.results.pipelines.ScheduleRemovedResult, {'name': name})

    def boss_plan(self) -> fleet.results.pipelines.RoutesResult:
        """Show the stages of a Boss run, with the harness and model of each."""
        return self._session.call('boss plan', fleet.results.pipelines.RoutesResult, {})

    def boss_doctor(self) -> fleet.results.pipelines.ReadinessResult:
        """Check that a Boss run could start in this folder."""
        return self._session.call('boss doctor', fleet.results.pipelines.ReadinessResult, {})

    def boss_create(self, goal: str, *, check: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, rounds: int = 8, max_cost: float | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.BossRunResult:
        """Start a Boss run, in which a team of four works on a goal."""
        return self._session.call('boss create', fleet.results.pipelines.BossRunResult, {'goal': goal, 'check': check, 'host': host, 'host_label': host_label, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'rounds': rounds, 'max_cost': max_cost, 'max_minutes': max_minutes})

    def boss_status(self, boss_run_id: str | None = None, *, wait: bool = False, timeout: float | None = None) -> fleet.results.pipelines.BossStatusResult:
        """Show a Boss run's stages, participants and latest proof."""
        return self._session.call('boss status', fleet.results.pipelines.BossStatusResult, {'boss_run_id': boss_run_id, 'wait': wait, 'timeout': timeout})

    def boss_proof(self, boss_run_id: str, *, renew: bool = False, timeout: float | None = None) -> fleet.results.pipelines.ProofResult:
        """Show a run's latest proof, with the diff, the checks' output and the Adversary's verdict."""
        return self._session.call('boss proof', fleet.results.pipelines.ProofResult, {'boss_run_id': boss_run_id, 'renew': renew, 'timeout': timeout})

    def boss_approve(self, boss_run_id: str, *, note: str | None = None, revision: int | None = None, timeout: float | None = None) -> fleet.results.pipelines.BossRunResult:
        """Accept the latest proof, stop the team, and land its work."""
        return self._session.call('boss approve', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id, 'note': note, 'revision': revision, 'timeout': timeout})

    def boss_reject(self, boss_run_id: str, *, note: str | None = None, revision: int | None = None) -> fleet.results.pipelines.BossRunResult:
        """Reject the latest proof, and stop the team. The work stays in its workspace."""
        return self._session.call('boss reject', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id, 'note': note, 'revision': revision})

    def boss_cancel(self, boss_run_id: str) -> fleet.results.pipelines.BossRunResult:
        """End a Boss run without a decision. The work stays in its workspace."""
        return self._session.call('boss cancel', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id})

    def boss_setup(self, *, harness: Sequence[str] | None = None, model: Sequence[str] | None = None, effort: Sequence[str] | None = None, apply: bool = False) -> fleet.results.pipelines.BossSetupResult:
        """Choose the harness, model and effort for each of the four roles in a Boss run."""
        return self._session.call('boss setup', fleet.results.pipelines.BossSetupResult, {'harness': harness, 'model': model, 'effort': effort, 'apply': apply})

    def role_list(self) -> fleet.results.roles.RoleListResult:
        """List the roles that a worker can have."""
        return self._session.call('role list', fleet.results.roles.RoleListResult, {})

    def role_show(self, name: str) -> fleet.results.roles.RoleShowResult:
        """Show a role as a worker would get it, and which parts each harness can enforce."""
        return self._session.call('role show', fleet.results.roles.RoleShowResult, {'name': name})

    def role_validate(self, names: Sequence[str] | None = None, *, strict: bool = False) -> fleet.results.roles.RoleValidationResult:
        """Check roles for mistakes."""
        return self._session.call('role validate', fleet.results.roles.RoleValidationResult, {'names': names, 'strict': strict})

    def role_compose(self, names: Sequence[str], *, dry_run: bool = False, show_prompt: bool = False, summary_only: bool = False) -> fleet.results.roles.RoleComposeResult:
        """Show the result of combining roles, with the role and the rule that set each field."""
        return self._session.call('role compose', fleet.results.roles.RoleComposeResult, {'names': names, 'dry_run': dry_run, 'show_prompt': show_prompt, 'summary_only': summary_only})

    def role_remove(self, name: str) -> fleet.results.roles.RoleFileResult:
        """Delete a role that you have installed or created."""
        return self._session.call('role remove', fleet.results.roles.RoleFileResult, {'name': name})

    def role_templates(self) -> fleet.results.roles.RoleTemplatesResult:
        """List the templates for `role create`, with the values that each one takes."""
        return self._session.call('role templates', fleet.results.roles.RoleTemplatesResult, {})

    def role_create(self, name: str, *, template: str = 'plain', config: Sequence[str] | None = None, force: bool = False) -> fleet.results.roles.RoleFileResult:
        """Create a role of your own from a template."""
        return self._session.call('role create', fleet.results.roles.RoleFileResult, {'name': name, 'template': template, 'config': config, 'force': force})

    def role_install(self, source: str, *, force: bool = False) -> fleet.results.roles.RoleInstallResult:
        """Check roles, install them as your own, and show the commands that they would run."""
        return self._session.call('role install', fleet.results.roles.RoleInstallResult, {'source': source, 'force': force})

    def memory_list(self, role: str | None = None) -> fleet.results.memory.NoteListResult:
        """List the notes that roles have for this repository, with the newest first."""
        return self._session.call('memory list', fleet.results.memory.NoteListResult, {'role': role})

    def memory_add(self, role: str, content: str, *, key: str | None = None) -> fleet.results.memory.NoteListResult:
        """Add a note to a role's memory, for every later worker that has the role."""
        return self._session.call('memory add', fleet.results.memory.NoteListResult, {'role': role, 'content': content, 'key': key})

    def memory_approve(self, ids: Sequence[str]) -> fleet.results.memory.NoteListResult:
        """Let a worker's notes reach the workers of its role that have more rights than it had."""
        return self._session.call('memory approve', fleet.results.memory.NoteListResult, {'ids': ids})

    def memory_delete(self, ids: Sequence[str]) -> fleet.results.memory.NoteListResult:
        """Delete notes from a role's memory."""
        return self._session.call('memory delete', fleet.results.memory.NoteListResult, {'ids': ids})

    def route(self, task: str | None = None, *, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> fleet.results.routing.RouteResult:
        """Show what `spawn` would choose with the same arguments, and why."""
        return self._session.call('route', fleet.results.routing.RouteResult, {'task': task, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})

    def profiles(self, *, harness: str | None = None) -> fleet.results.routing.ProfilesResult:
        """List the launch profiles, which say how each harness is started."""
        return self._session.call('profiles', fleet.results.routing.ProfilesResult, {'harness': harness})

    def capabilities(self) -> fleet.results.routing.CapabilitiesResult:
        """List what each harness can do, and which promises each sandbox held when it was last tested."""
        return self._session.call('capabilities', fleet.results.routing.CapabilitiesResult, {})

    def permissions(self) -> fleet.results.permissions.PermissionsResult:
        """List the permission profiles, which say what a worker's sandbox allows."""
        return self._session.call('permissions', fleet.results.permissions.PermissionsResult, {})

    def permissions_check(self, profile: str, command: Sequence[str]) -> fleet.results.permissions.GuardCheckResult:
        """Say whether a permission profile's guards would allow a command, without running it."""
        return self._session.call('permissions check', fleet.results.permissions.GuardCheckResult, {'profile': profile, 'command': command})

    def permissions_show(self, profile: str, *, cwd: str | PathLike[str] | None = None) -> fleet.results.permissions.PermissionsShowResult:
        """Print the systemd unit properties that a permission profile gives a worker in this folder."""
        return self._session.call('permissions show', fleet.results.permissions.PermissionsShowResult, {'profile': profile, 'cwd': cwd})

    def permissions_verify(self, profile: str | None = None) -> fleet.results.permissions.PermissionsVerifyResult:
        """Start a real sandbox, and test each promise that a permission profile makes."""
        return self._session.call('permissions verify', fleet.results.permissions.PermissionsVerifyResult, {'profile': profile})

    def models(self, *, harness: str | None = None, refresh: bool = False) -> fleet.results.routing.ModelsResult:
        """List the models that each installed harness offers, with their reasoning efforts."""
        return self._session.call('models', fleet.results.routing.ModelsResult, {'harness': harness, 'refresh': refresh})

    def variants(self, model: str, *, harness: str | None = None) -> fleet.results.routing.VariantsResult:
        """List the reasoning efforts that a model accepts, on each harness that offers it."""
        return self._session.call('variants', fleet.results.routing.VariantsResult, {'model': model, 'harness': harness})

    def config(self) -> fleet.results.config.ConfigResult:
        """Show the settings that are in effect, and where each one came from."""
        return self._session.call('config', fleet.results.config.ConfigResult, {})

    def config_get(self, key: str) -> fleet.results.config.ConfigValueResult:
        """Print the value that is in effect for one setting."""
        return self._session.call('config get', fleet.results.config.ConfigValueResult, {'key': key})

    def config_set(self, key: str, value: str) -> fleet.results.config.ConfigChangeResult:
        """Change one setting in the config file."""
        return self._session.call('config set', fleet.results.config.ConfigChangeResult, {'key': key, 'value': value})

    def config_unset(self, key: str) -> fleet.results.config.ConfigChangeResult:
        """Remove one setting from the config file, so that its default applies."""
        return self._session.call('config unset', fleet.results.config.ConfigChangeResult, {'key': key})

    def config_validate(self) -> fleet.results.config.ConfigValidationResult:
        """Check the config file, your harness files, your permission profiles and the current project's file."""
        return self._session.call('config validate', fleet.results.config.ConfigValidationResult, {})

    def config_path(self) -> fleet.results.config.ConfigPathResult:
        """Print the path of the config file, even if the file does not exist yet."""
        return self._session.call('config path', fleet.results.config.ConfigPathResult, {})

    def setup(self, harness: str, *, execute: bool = False, remove: bool = False) -> fleet.results.maintenance.SetupResult:
        """Set up your own coding agent to manage workers."""
        return self._session.call('setup', fleet.results.maintenance.SetupResult, {'harness': harness, 'execute': execute, 'remove': remove})

    def doctor(self, *, fix: bool = False, project: bool = False) -> fleet.results.maintenance.DoctorResult:
        """Check that this machine can run workers, by starting each harness in this folder, and each sandbox."""
        return self._session.call('doctor', fleet.results.maintenance.DoctorResult, {'fix': fix, 'project': project})

    def versions(self) -> fleet.results.maintenance.VersionsResult:
        """Show the installed and the latest version of agent-fleet and of each harness."""
        return self._session.call('versions', fleet.results.maintenance.VersionsResult, {})

    def update(self, names: Sequence[str] | None = None, *, execute: bool = False) -> fleet.results.maintenance.UpdateResult:
        """Show or run the commands that update agent-fleet and each harness."""
        return self._session.call('update', fleet.results.maintenance.UpdateResult, {'names': names, 'execute': execute})

    def checkout(self, id: str, folder: str | PathLike[str] | None = None, *, allow: str | None = None) -> fleet.results.review.CheckoutResult:
        """Give yourself a git worktree with a worker's current work, for your own editor and git."""
        return self._session.call('checkout', fleet.results.review.CheckoutResult, {'id': id, 'folder': folder, 'allow': allow})

    def fork(self, worker: str, task: str | None = None, *, id: str | None = None, harness: str | None = None, model: str | None = None) -> Handle:
        """Start a second worker from a copy of a worker's workspace and context."""
        return self._handle((self._session.call('fork', fleet.results.forking.ForkResult, {'worker': worker, 'task': task, 'id': id, 'harness': harness, 'model': model})).worker.id)

    def grant(self, id: str, *, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, allow_host: Sequence[str] | None = None, network: str | None = None, port: Sequence[str] | None = None, approve: bool = False, deny: bool = False, force: bool = False) -> fleet.results.grants.GrantResult:
        """Widen a live worker's sandbox, or answer its request for that."""
        return self._session.call('grant', fleet.results.grants.GrantResult, {'id': id, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'allow_host': allow_host, 'network': network, 'port': port, 'approve': approve, 'deny': deny, 'force': force})

    def host_drain(self, name: str, *, timeout: float | None = None) -> fleet.results.host_drains.HostDrainResult:
        """Start no new runs on a host, and move its workers to other hosts between their turns."""
        return self._session.call('host drain', fleet.results.host_drains.HostDrainResult, {'name': name, 'timeout': timeout})

    def host_resume(self, name: str) -> fleet.results.host_drains.HostResumeResult:
        """Let a drained host take runs again. The workers that have moved stay where they are."""
        return self._session.call('host resume', fleet.results.host_drains.HostResumeResult, {'name': name})

    def host_list(self) -> fleet.results.hosts.HostListResult:
        """List the other hosts, with the state, the memory and the workers of each."""
        return self._session.call('host list', fleet.results.hosts.HostListResult, {})

    def host_add(self, name: str, target: str, *, label: Sequence[str] | None = None, memory: str | None = None, node: str | None = None, quick: bool = False, execute: bool = False) -> fleet.results.hosts.HostAddResult:
        """Check another Linux machine, and set it up to run workers."""
        return self._session.call('host add', fleet.results.hosts.HostAddResult, {'name': name, 'target': target, 'label': label, 'memory': memory, 'node': node, 'quick': quick, 'execute': execute})

    def host_upgrade(self, names: Sequence[str] | None = None) -> fleet.results.hosts.HostUpgradeResult:
        """Install the home's agent-fleet on the other hosts. Their workers carry on."""
        return self._session.call('host upgrade', fleet.results.hosts.HostUpgradeResult, {'names': names})

    def host_remove(self, name: str, *, force: bool = False) -> fleet.results.hosts.HostRemoveResult:
        """Remove a host, and delete agent-fleet's units and files there."""
        return self._session.call('host remove', fleet.results.hosts.HostRemoveResult, {'name': name, 'force': force})

    def init(self, *, execute: bool = False, cwd: str | PathLike[str] | None = None) -> fleet.results.projects.InitResult:
        """Propose `.agent-fleet/config.yaml` for this project, with the commands that set it up and test it."""
        return self._session.call('init', fleet.results.projects.InitResult, {'execute': execute, 'cwd': cwd})

    def metrics(self) -> fleet.results.metrics.MetricsResult:
        """Print metrics of workers, queues, tokens, cost and failures, in Prometheus's text format."""
        return self._session.call('metrics', fleet.results.metrics.MetricsResult, {})

    def report(self, *, since: str = '24h') -> fleet.results.report.ReportResult:
        """Show what is ready to merge, what needs you, what failed or landed, and what it cost."""
        return self._session.call('report', fleet.results.report.ReportResult, {'since': since})

    def sync(self, id: str) -> fleet.results.review.SyncResult:
        """Merge the target's new commits into a worker's workspace."""
        return self._session.call('sync', fleet.results.review.SyncResult, {'id': id})

    def trust(self, *, dry_run: bool = False, revoke: bool = False, cwd: str | PathLike[str] | None = None) -> fleet.results.projects.TrustResult:
        """Let this project's `.agent-fleet/config.yaml` widen the sandbox, and choose how work lands."""
        return self._session.call('trust', fleet.results.projects.TrustResult, {'dry_run': dry_run, 'revoke': revoke, 'cwd': cwd})

    def undo(self, id: str, *, turn: str | None = None, list: bool = False) -> fleet.results.review.UndoResult:
        """Take back the last change to a worker's private workspace, and tell the worker."""
        return self._session.call('undo', fleet.results.review.UndoResult, {'id': id, 'turn': turn, 'list': list})


class WorkerCommands(_Commands[Handle]):
    """Has one worker's commands."""

    id: str

    def ask(self, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None, timeout: float | None = None, output_schema: Schema | None = None) -> fleet.results.messaging.AskResult:
        """Send a worker a message, and wait for its reply."""
        return self._session.call('ask', fleet.results.messaging.AskResult, {'id': self.id, 'text': text, 'steer': steer, 'attach': attach, 'timeout': timeout, 'output_schema': output_schema})

    def send(self, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None) -> fleet.results.messaging.SendResult:
        """Send a worker a message. Its reply goes to your inbox."""
        return self._session.call('send', fleet.results.messaging.SendResult, {'id': self.id, 'text': text, 'steer': steer, 'attach': attach})

    def _wait(self, *, any: bool = False, timeout: float | None = None) -> fleet.results.messaging.WaitResult:
        """Wait until workers are done or ask a question, and get their latest replies."""
        return self._session.call('wait', fleet.results.messaging.WaitResult, {'ids': self.id, 'any': any, 'timeout': timeout})

    def _status(self) -> fleet.results.status.StatusResult:
        """Show a worker's activity, latest reply, cost, sandbox and processes."""
        return self._session.call('status', fleet.results.status.StatusResult, {'id': self.id})

    def logs(self, *, lines: int | None = None, since: str | None = None, full: bool = False) -> fleet.results.status.LogsResult:
        """Print workers' transcripts, with their messages, tool calls and errors."""
        return self._session.call('logs', fleet.results.status.LogsResult, {'ids': self.id, 'lines': lines, 'since': since, 'full': full})

    def diff(self, paths: Sequence[str | PathLike[str]] | None = None, *, stat: bool = False, name_only: bool = False, turn: str | None = None, all: bool = False, offset: int = 0) -> fleet.results.review.DiffResult:
        """Show what a worker would land now, committed or not."""
        return self._session.call('diff', fleet.results.review.DiffResult, {'id': self.id, 'paths': paths, 'stat': stat, 'name_only': name_only, 'turn': turn, 'all': all, 'offset': offset})

    def land(self, *, mode: str | None = None, dry_run: bool = False, summary: str | None = None, target: str | None = None, strategy: str | None = None, branch: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, allow: str | None = None, tree: str | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.landing.LandingResult:
        """Bring the work in a worker's private workspace into your repository."""
        return self._session.call('reintegrate', fleet.results.landing.LandingResult, {'id': self.id, 'mode': mode, 'dry_run': dry_run, 'summary': summary, 'target': target, 'strategy': strategy, 'branch': branch, 'draft': draft, 'follow': follow, 'check': check, 'allow': allow, 'tree': tree, 'detach': detach, 'timeout': timeout})

    def undo(self, *, turn: str | None = None, list: bool = False) -> fleet.results.review.UndoResult:
        """Take back the last change to a worker's private workspace, and tell the worker."""
        return self._session.call('undo', fleet.results.review.UndoResult, {'id': self.id, 'turn': turn, 'list': list})

    def sync(self) -> fleet.results.review.SyncResult:
        """Merge the target's new commits into a worker's workspace."""
        return self._session.call('sync', fleet.results.review.SyncResult, {'id': self.id})

    def checkout(self, folder: str | PathLike[str] | None = None, *, allow: str | None = None) -> fleet.results.review.CheckoutResult:
        """Give yourself a git worktree with a worker's current work, for your own editor and git."""
        return self._session.call('checkout', fleet.results.review.CheckoutResult, {'id': self.id, 'folder': folder, 'allow': allow})

    def fork(self, task: str | None = None, *, id: str | None = None, harness: str | None = None, model: str | None = None) -> Handle:
        """Start a second worker from a copy of a worker's workspace and context."""
        return self._handle((self._session.call('fork', fleet.results.forking.ForkResult, {'worker': self.id, 'task': task, 'id': id, 'harness': harness, 'model': model})).worker.id)

    def grant(self, *, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, allow_host: Sequence[str] | None = None, network: str | None = None, port: Sequence[str] | None = None, approve: bool = False, deny: bool = False, force: bool = False) -> fleet.results.grants.GrantResult:
        """Widen a live worker's sandbox, or answer its request for that."""
        return self._session.call('grant', fleet.results.grants.GrantResult, {'id': self.id, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'allow_host': allow_host, 'network': network, 'port': port, 'approve': approve, 'deny': deny, 'force': force})

    def interrupt(self) -> fleet.results.messaging.InterruptResult:
        """End a worker's current turn and the commands that it is running."""
        return self._session.call('interrupt', fleet.results.messaging.InterruptResult, {'id': self.id})

    def hibernate(self, *, force: bool = False) -> fleet.results.spawning.WorkerResult:
        """End an idle worker's processes until it is needed again."""
        return self._session.call('hibernate', fleet.results.spawning.WorkerResult, {'id': self.id, 'force': force})

    def stop(self, *, force: bool = False) -> fleet.results.stopping.StopResult:
        """Stop workers, and every process that they started."""
        return self._session.call('stop', fleet.results.stopping.StopResult, {'ids': self.id, 'force': force})


class AsyncFleetCommands(_Commands[Handle]):
    """Has a method for each command."""

    async def spawn(self, task: str | None = None, *, issue: str | None = None, attach: Sequence[str | PathLike[str]] | None = None, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> Handle:
        """Start a worker, and give it a task."""
        return self._handle((await self._session.call_async('spawn', fleet.results.spawning.SpawnResult, {'task': task, 'issue': issue, 'attach': attach, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})).worker.id)

    async def run(self, task: str, *, timeout: float | None = None, check: str | None = None, attach: Sequence[str | PathLike[str]] | None = None, output_schema: Schema | None = None, best_of: str | None = None, judge: str | None = None, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> fleet.results.spawning.RunCommandResult:
        """Do one task in a new worker, print its reply, and stop the worker."""
        return await self._session.call_async('run', fleet.results.spawning.RunCommandResult, {'task': task, 'timeout': timeout, 'check': check, 'attach': attach, 'output_schema': output_schema, 'best_of': best_of, 'judge': judge, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})

    async def send(self, id: str, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None) -> fleet.results.messaging.SendResult:
        """Send a worker a message. Its reply goes to your inbox."""
        return await self._session.call_async('send', fleet.results.messaging.SendResult, {'id': id, 'text': text, 'steer': steer, 'attach': attach})

    async def ask(self, id: str, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None, timeout: float | None = None, output_schema: Schema | None = None) -> fleet.results.messaging.AskResult:
        """Send a worker a message, and wait for its reply."""
        return await self._session.call_async('ask', fleet.results.messaging.AskResult, {'id': id, 'text': text, 'steer': steer, 'attach': attach, 'timeout': timeout, 'output_schema': output_schema})

    async def broadcast(self, text: str, *, steer: bool = False) -> fleet.results.messaging.BroadcastResult:
        """Send a message to each of your live workers."""
        return await self._session.call_async('broadcast', fleet.results.messaging.BroadcastResult, {'text': text, 'steer': steer})

    async def wait(self, ids: Sequence[str] | None = None, *, any: bool = False, timeout: float | None = None) -> fleet.results.messaging.WaitResult:
        """Wait until workers are done or ask a question, and get their latest replies."""
        return await self._session.call_async('wait', fleet.results.messaging.WaitResult, {'ids': ids, 'any': any, 'timeout': timeout})

    async def interrupt(self, id: str) -> fleet.results.messaging.InterruptResult:
        """End a worker's current turn and the commands that it is running."""
        return await self._session.call_async('interrupt', fleet.results.messaging.InterruptResult, {'id': id})

    async def list(self, *, all: bool = False) -> fleet.results.status.ListResult:
        """List your workers, and this repository's orphans, whose manager has ended."""
        return await self._session.call_async('list', fleet.results.status.ListResult, {'all': all})

    async def status(self, id: str) -> fleet.results.status.StatusResult:
        """Show a worker's activity, latest reply, cost, sandbox and processes."""
        return await self._session.call_async('status', fleet.results.status.StatusResult, {'id': id})

    async def logs(self, ids: Sequence[str], *, lines: int | None = None, since: str | None = None, full: bool = False) -> fleet.results.status.LogsResult:
        """Print workers' transcripts, with their messages, tool calls and errors."""
        return await self._session.call_async('logs', fleet.results.status.LogsResult, {'ids': ids, 'lines': lines, 'since': since, 'full': full})

    async def web_token(self, action: str, name: str | None = None, *, read_only: bool = False, allow_grants: bool = False) -> fleet.results.web.WebTokenResult:
        """Create, list or revoke the bearer tokens of the HTTP API."""
        return await self._session.call_async('web token', fleet.results.web.WebTokenResult, {'action': action, 'name': name, 'read_only': read_only, 'allow_grants': allow_grants})

    async def stop(self, ids: Sequence[str] | None = None, *, all: bool = False, force: bool = False) -> fleet.results.stopping.StopResult:
        """Stop workers, and every process that they started."""
        return await self._session.call_async('stop', fleet.results.stopping.StopResult, {'ids': ids, 'all': all, 'force': force})

    async def shutdown(self) -> fleet.results.stopping.ShutdownResult:
        """Stop every worker, the daemon and the cleanup timer."""
        return await self._session.call_async('shutdown', fleet.results.stopping.ShutdownResult, {})

    async def uninstall(self) -> fleet.results.stopping.UninstallResult:
        """Shut down, and remove all of agent-fleet's systemd units, here and on other hosts."""
        return await self._session.call_async('uninstall', fleet.results.stopping.UninstallResult, {})

    async def inbox(self, *, wait: bool = False, timeout: float | None = None, all: bool = False) -> fleet.results.inbox.InboxResult:
        """Read your workers' unread replies, messages and questions."""
        return await self._session.call_async('inbox', fleet.results.inbox.InboxResult, {'wait': wait, 'timeout': timeout, 'all': all})

    async def inbox_read(self, id: str, *, offset: int = 0) -> fleet.results.inbox.InboxTextResult:
        """Read the rest of a reply or message that was cut short."""
        return await self._session.call_async('inbox read', fleet.results.inbox.InboxTextResult, {'id': id, 'offset': offset})

    async def adopt(self, ids: Sequence[str] | None = None, *, all: bool = False, force: bool = False) -> fleet.results.inbox.AdoptResult:
        """Take over another manager's workers, with their unread messages."""
        return await self._session.call_async('adopt', fleet.results.inbox.AdoptResult, {'ids': ids, 'all': all, 'force': force})

    async def intercom_send(self, to: str, message: str) -> fleet.results.messaging.IntercomSendResult:
        """Send a message to a teammate, one of your workers or your manager, without waiting."""
        return await self._session.call_async('intercom send', fleet.results.messaging.IntercomSendResult, {'to': to, 'message': message})

    async def intercom_ask(self, to: str, message: str, *, timeout: float | None = None) -> fleet.results.messaging.IntercomAskResult:
        """Ask a teammate, one of your workers or your manager a question, and wait for the answer."""
        return await self._session.call_async('intercom ask', fleet.results.messaging.IntercomAskResult, {'to': to, 'message': message, 'timeout': timeout})

    async def intercom_reply(self, message: str, *, to: str | None = None) -> fleet.results.intercom.ReplyResult:
        """Answer a question that was put to you."""
        return await self._session.call_async('intercom reply', fleet.results.intercom.ReplyResult, {'message': message, 'to': to})

    async def intercom_team(self) -> fleet.results.intercom.TeamResult:
        """Show who you are, who your manager is, and what each teammate is doing."""
        return await self._session.call_async('intercom team', fleet.results.intercom.TeamResult, {})

    async def intercom_list(self) -> fleet.results.intercom.TargetsResult:
        """List the names that you can send a message to."""
        return await self._session.call_async('intercom list', fleet.results.intercom.TargetsResult, {})

    async def choices_list(self) -> fleet.results.intercom.OpenChoicesResult:
        """List the questions that are waiting for a person's answer."""
        return await self._session.call_async('choices list', fleet.results.intercom.OpenChoicesResult, {})

    async def choices_answer(self, id: str, choice: str) -> fleet.results.intercom.ChoiceAnswerResult:
        """Answer a worker's question by picking one of its choices."""
        return await self._session.call_async('choices answer', fleet.results.intercom.ChoiceAnswerResult, {'id': id, 'choice': choice})

    async def renew(self, ids: Sequence[str] | None = None) -> fleet.results.status.WorkersResult:
        """Renew workers' leases, so that they are not stopped for being inactive."""
        return await self._session.call_async('renew', fleet.results.status.WorkersResult, {'ids': ids})

    async def hibernate(self, id: str, *, force: bool = False) -> fleet.results.spawning.WorkerResult:
        """End an idle worker's processes until it is needed again."""
        return await self._session.call_async('hibernate', fleet.results.spawning.WorkerResult, {'id': id, 'force': force})

    async def history(self, *, all: bool = False, limit: int = 200) -> fleet.results.status.HistoryResult:
        """List every worker that still has a record, whether it is live or has ended."""
        return await self._session.call_async('history', fleet.results.status.HistoryResult, {'all': all, 'limit': limit})

    async def forget(self, id: str, *, acknowledge: bool = False, discard: bool = False) -> fleet.results.retention.PruneResult:
        """Delete an ended worker's record, and everything that was kept for it."""
        return await self._session.call_async('forget', fleet.results.retention.PruneResult, {'id': id, 'acknowledge': acknowledge, 'discard': discard})

    async def prune(self, ids: Sequence[str] | None = None, *, acknowledge: bool = False, discard: bool = False) -> fleet.results.retention.PruneResult:
        """Forget ended workers now, instead of when their retention period is over."""
        return await self._session.call_async('prune', fleet.results.retention.PruneResult, {'ids': ids, 'acknowledge': acknowledge, 'discard': discard})

    async def cleanup(self, *, execute: bool = False) -> fleet.results.retention.CleanupResult:
        """Show or remove what has expired."""
        return await self._session.call_async('cleanup', fleet.results.retention.CleanupResult, {'execute': execute})

    async def usage(self, *, by: str = 'worker', days: int = 30, since: str | None = None) -> fleet.results.usage.UsageResult:
        """Report the tokens and cost of all workers."""
        return await self._session.call_async('usage', fleet.results.usage.UsageResult, {'by': by, 'days': days, 'since': since})

    async def events(self, *, since: int | None = None) -> fleet.results.usage.EventsResult:
        """Print the log of everything that happened in the fleet, in order."""
        return await self._session.call_async('events', fleet.results.usage.EventsResult, {'since': since})

    async def diff(self, id: str, paths: Sequence[str | PathLike[str]] | None = None, *, stat: bool = False, name_only: bool = False, turn: str | None = None, all: bool = False, offset: int = 0) -> fleet.results.review.DiffResult:
        """Show what a worker would land now, committed or not."""
        return await self._session.call_async('diff', fleet.results.review.DiffResult, {'id': id, 'paths': paths, 'stat': stat, 'name_only': name_only, 'turn': turn, 'all': all, 'offset': offset})

    async def land(self, id: str, *, mode: str | None = None, dry_run: bool = False, summary: str | None = None, target: str | None = None, strategy: str | None = None, branch: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, allow: str | None = None, tree: str | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.landing.LandingResult:
        """Bring the work in a worker's private workspace into your repository."""
        return await self._session.call_async('reintegrate', fleet.results.landing.LandingResult, {'id': id, 'mode': mode, 'dry_run': dry_run, 'summary': summary, 'target': target, 'strategy': strategy, 'branch': branch, 'draft': draft, 'follow': follow, 'check': check, 'allow': allow, 'tree': tree, 'detach': detach, 'timeout': timeout})

    async def pipeline_run(self, name: str | None = None, task: str | None = None, *, stages: str | None = None, dry_run: bool = False, branch: str | None = None, detach: bool = False, timeout: float | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, flag: Sequence[str] | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.PipelineRunResult:
        """Take a task through a pipeline of roles, and report each stage's time and cost."""
        return await self._session.call_async('pipeline run', fleet.results.pipelines.PipelineRunResult, {'name': name, 'task': task, 'stages': stages, 'dry_run': dry_run, 'branch': branch, 'detach': detach, 'timeout': timeout, 'harness': harness, 'host': host, 'host_label': host_label, 'worktree': worktree, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'flag': flag, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def pipeline_list(self) -> fleet.results.pipelines.PipelineListResult:
        """List the pipelines, and this repository's latest runs."""
        return await self._session.call_async('pipeline list', fleet.results.pipelines.PipelineListResult, {})

    async def pipeline_status(self, id: str, *, wait: bool = False, timeout: float | None = None) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Show a run's stages, with their verdicts, time and cost."""
        return await self._session.call_async('pipeline status', fleet.results.pipelines.PipelineRunStatusResult, {'id': id, 'wait': wait, 'timeout': timeout})

    async def pipeline_cancel(self, id: str) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Cancel a run, a drain or a landing, and stop its workers. Their work is kept."""
        return await self._session.call_async('pipeline cancel', fleet.results.pipelines.PipelineRunStatusResult, {'id': id})

    async def pipeline_resume(self, id: str, *, max_cost: float | None = None, max_tokens: int | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.pipelines.PipelineRunStatusResult:
        """Continue a failed or cancelled run from the stage that did not finish."""
        return await self._session.call_async('pipeline resume', fleet.results.pipelines.PipelineRunStatusResult, {'id': id, 'max_cost': max_cost, 'max_tokens': max_tokens, 'detach': detach, 'timeout': timeout})

    async def task_create(self, title: str, *, body: str | None = None, priority: int | None = None, needs: Sequence[str] | None = None, role: str | None = None, harness: str | None = None, pipeline: str | None = None, stages: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.TaskResult:
        """Add a task to this repository's board."""
        return await self._session.call_async('task create', fleet.results.tasks.TaskResult, {'title': title, 'body': body, 'priority': priority, 'needs': needs, 'role': role, 'harness': harness, 'pipeline': pipeline, 'stages': stages, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def task_list(self, *, ready: bool = False, all: bool = False, limit: int = 200) -> fleet.results.tasks.TaskListResult:
        """List the tasks on the board, with the most urgent first."""
        return await self._session.call_async('task list', fleet.results.tasks.TaskListResult, {'ready': ready, 'all': all, 'limit': limit})

    async def task_show(self, id: str) -> fleet.results.tasks.TaskResult:
        """Show a task, with its notes."""
        return await self._session.call_async('task show', fleet.results.tasks.TaskResult, {'id': id})

    async def task_search(self, query: str) -> fleet.results.tasks.TaskListResult:
        """Find open or closed tasks by the words in their title, body and notes."""
        return await self._session.call_async('task search', fleet.results.tasks.TaskListResult, {'query': query})

    async def task_claim(self, id: str | None = None, *, worker: str | None = None) -> fleet.results.tasks.TaskResult:
        """Claim a task, so that nobody else takes it."""
        return await self._session.call_async('task claim', fleet.results.tasks.TaskResult, {'id': id, 'worker': worker})

    async def task_update(self, id: str, *, title: str | None = None, note: str | None = None, reopen: bool = False, approve: bool = False, body: str | None = None, priority: int | None = None, needs: Sequence[str] | None = None, role: str | None = None, harness: str | None = None, pipeline: str | None = None, stages: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.TaskResult:
        """Change a task, add a note to it, or put it back on the board."""
        return await self._session.call_async('task update', fleet.results.tasks.TaskResult, {'id': id, 'title': title, 'note': note, 'reopen': reopen, 'approve': approve, 'body': body, 'priority': priority, 'needs': needs, 'role': role, 'harness': harness, 'pipeline': pipeline, 'stages': stages, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def task_close(self, id: str, *, note: str | None = None) -> fleet.results.tasks.TaskResult:
        """Close a task, which unblocks the tasks that need it."""
        return await self._session.call_async('task close', fleet.results.tasks.TaskResult, {'id': id, 'note': note})

    async def task_drain(self, *, workers: int = 2, role: str = 'builder', pipeline: str | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, watch: bool = False, detach: bool = False, timeout: float | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.DrainResult:
        """Have workers do the ready tasks, each in a private workspace, and land their work."""
        return await self._session.call_async('task drain', fleet.results.tasks.DrainResult, {'workers': workers, 'role': role, 'pipeline': pipeline, 'harness': harness, 'host': host, 'host_label': host_label, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'watch': watch, 'detach': detach, 'timeout': timeout, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def task_retry(self, ids: Sequence[str] | None = None, *, failed: bool = False, note: str | None = None, workers: int = 2, detach: bool = False, timeout: float | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.tasks.DrainResult:
        """Have the workers of failed tasks try again, each in the workspace that was kept."""
        return await self._session.call_async('task retry', fleet.results.tasks.DrainResult, {'ids': ids, 'failed': failed, 'note': note, 'workers': workers, 'detach': detach, 'timeout': timeout, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def task_sync(self, *, remote: str | None = None, approve: bool = False) -> fleet.results.tasks.BoardSyncResult:
        """Merge the board and the shared files with those of other clones, through a git ref."""
        return await self._session.call_async('task sync', fleet.results.tasks.BoardSyncResult, {'remote': remote, 'approve': approve})

    async def task_import(self, issues: Sequence[str] | None = None, *, label: Sequence[str] | None = None, refresh: bool = False) -> fleet.results.issues.ImportResult:
        """Make a task of each of these GitHub issues."""
        return await self._session.call_async('task import', fleet.results.issues.ImportResult, {'issues': issues, 'label': label, 'refresh': refresh})

    async def file_add(self, path: str | PathLike[str] | None = None, *, name: str | None = None, text: str | None = None, base64: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a file, such as a log or a screenshot, with this repository's workers."""
        return await self._session.call_async('file add', fleet.results.artifacts.ArtifactResult, {'path': path, 'name': name, 'text': text, 'base64': base64, 'tag': tag, 'task': task})

    async def file_update(self, id: str, path: str | PathLike[str] | None = None, *, name: str | None = None, text: str | None = None, base64: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the content, name or tags of a shared file."""
        return await self._session.call_async('file update', fleet.results.artifacts.ArtifactResult, {'id': id, 'path': path, 'name': name, 'text': text, 'base64': base64, 'tag': tag, 'task': task})

    async def file_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print a shared file, or save a copy of it."""
        return await self._session.call_async('file get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    async def file_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared files, with the newest first."""
        return await self._session.call_async('file list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    async def file_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared files by their name, tags or content."""
        return await self._session.call_async('file search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    async def file_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared file. A record of the deletion stays."""
        return await self._session.call_async('file delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    async def link_add(self, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a URL with this repository's workers."""
        return await self._session.call_async('link add', fleet.results.artifacts.ArtifactResult, {'text': text, 'name': name, 'tag': tag, 'task': task})

    async def link_update(self, id: str, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the URL, name or tags of a shared link."""
        return await self._session.call_async('link update', fleet.results.artifacts.ArtifactResult, {'id': id, 'text': text, 'name': name, 'tag': tag, 'task': task})

    async def link_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print the URL of a shared link."""
        return await self._session.call_async('link get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    async def link_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared links, with the newest first."""
        return await self._session.call_async('link list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    async def link_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared links by their name, tags or URL."""
        return await self._session.call_async('link search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    async def link_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared link. A record of the deletion stays."""
        return await self._session.call_async('link delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    async def scratch_add(self, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Share a note with this repository's workers."""
        return await self._session.call_async('scratch add', fleet.results.artifacts.ArtifactResult, {'text': text, 'name': name, 'tag': tag, 'task': task})

    async def scratch_update(self, id: str, text: str | None = None, *, name: str | None = None, tag: Sequence[str] | None = None, task: str | None = None) -> fleet.results.artifacts.ArtifactResult:
        """Replace the text, name or tags of a shared note."""
        return await self._session.call_async('scratch update', fleet.results.artifacts.ArtifactResult, {'id': id, 'text': text, 'name': name, 'tag': tag, 'task': task})

    async def scratch_get(self, id: str, *, output: str | PathLike[str] | None = None, offset: int = 0, encoded: bool = False) -> fleet.results.artifacts.ArtifactContentResult:
        """Print a shared note."""
        return await self._session.call_async('scratch get', fleet.results.artifacts.ArtifactContentResult, {'id': id, 'output': output, 'offset': offset, 'encoded': encoded})

    async def scratch_list(self, *, tag: Sequence[str] | None = None, task: str | None = None, deleted: bool = False) -> fleet.results.artifacts.ArtifactListResult:
        """List the shared notes, with the newest first."""
        return await self._session.call_async('scratch list', fleet.results.artifacts.ArtifactListResult, {'tag': tag, 'task': task, 'deleted': deleted})

    async def scratch_search(self, query: str) -> fleet.results.artifacts.ArtifactListResult:
        """Find shared notes by their name, tags or text."""
        return await self._session.call_async('scratch search', fleet.results.artifacts.ArtifactListResult, {'query': query})

    async def scratch_delete(self, id: str) -> fleet.results.artifacts.ArtifactResult:
        """Delete a shared note. A record of the deletion stays."""
        return await self._session.call_async('scratch delete', fleet.results.artifacts.ArtifactResult, {'id': id})

    async def schedule_add(self, name: str, calendar: str, task: str | None = None, *, role: str | None = None, pipeline: str | None = None, drain: bool = False, workers: int | None = None, watch: bool = False, to: str | None = None, harness: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, flag: Sequence[str] | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.ScheduleResult:
        """Run a role, a pipeline or a drain in this folder at set times, or send a worker a message."""
        return await self._session.call_async('schedule add', fleet.results.pipelines.ScheduleResult, {'name': name, 'calendar': calendar, 'task': task, 'role': role, 'pipeline': pipeline, 'drain': drain, 'workers': workers, 'watch': watch, 'to': to, 'harness': harness, 'host': host, 'host_label': host_label, 'worktree': worktree, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'draft': draft, 'follow': follow, 'check': check, 'flag': flag, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_minutes': max_minutes})

    async def schedule_run(self, name: str, *, detach: bool = False, timeout: float | None = None) -> fleet.results.tasks.ScheduleRunResult:
        """Run a schedule now, with the folder and the variables that its timer would use."""
        return await self._session.call_async('schedule run', fleet.results.tasks.ScheduleRunResult, {'name': name, 'detach': detach, 'timeout': timeout})

    async def schedule_list(self) -> fleet.results.pipelines.ScheduleListResult:
        """List the schedules, with the next and the last run of each."""
        return await self._session.call_async('schedule list', fleet.results.pipelines.ScheduleListResult, {})

    async def schedule_remove(self, name: str) -> fleet.results.pipelines.ScheduleRemovedResult:
        """Remove a schedule. A run that has already started goes on."""
        return await self._session.call_async('schedule remove', fleet.results.pipelines.ScheduleRemovedResult, {'name': name})

    async def boss_plan(self) -> fleet.results.pipelines.RoutesResult:
        """Show the stages of a Boss run, with the harness and model of each."""
        return await self._session.call_async('boss plan', fleet.results.pipelines.RoutesResult, {})

    async def boss_doctor(self) -> fleet.results.pipelines.ReadinessResult:
        """Check that a Boss run could start in this folder."""
        return await self._session.call_async('boss doctor', fleet.results.pipelines.ReadinessResult, {})

    async def boss_create(self, goal: str, *, check: str | None = None, host: str | None = None, host_label: Sequence[str] | None = None, base: str | None = None, target: str | None = None, mode: str | None = None, strategy: str | None = None, rounds: int = 8, max_cost: float | None = None, max_minutes: float | None = None) -> fleet.results.pipelines.BossRunResult:
        """Start a Boss run, in which a team of four works on a goal."""
        return await self._session.call_async('boss create', fleet.results.pipelines.BossRunResult, {'goal': goal, 'check': check, 'host': host, 'host_label': host_label, 'base': base, 'target': target, 'mode': mode, 'strategy': strategy, 'rounds': rounds, 'max_cost': max_cost, 'max_minutes': max_minutes})

    async def boss_status(self, boss_run_id: str | None = None, *, wait: bool = False, timeout: float | None = None) -> fleet.results.pipelines.BossStatusResult:
        """Show a Boss run's stages, participants and latest proof."""
        return await self._session.call_async('boss status', fleet.results.pipelines.BossStatusResult, {'boss_run_id': boss_run_id, 'wait': wait, 'timeout': timeout})

    async def boss_proof(self, boss_run_id: str, *, renew: bool = False, timeout: float | None = None) -> fleet.results.pipelines.ProofResult:
        """Show a run's latest proof, with the diff, the checks' output and the Adversary's verdict."""
        return await self._session.call_async('boss proof', fleet.results.pipelines.ProofResult, {'boss_run_id': boss_run_id, 'renew': renew, 'timeout': timeout})

    async def boss_approve(self, boss_run_id: str, *, note: str | None = None, revision: int | None = None, timeout: float | None = None) -> fleet.results.pipelines.BossRunResult:
        """Accept the latest proof, stop the team, and land its work."""
        return await self._session.call_async('boss approve', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id, 'note': note, 'revision': revision, 'timeout': timeout})

    async def boss_reject(self, boss_run_id: str, *, note: str | None = None, revision: int | None = None) -> fleet.results.pipelines.BossRunResult:
        """Reject the latest proof, and stop the team. The work stays in its workspace."""
        return await self._session.call_async('boss reject', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id, 'note': note, 'revision': revision})

    async def boss_cancel(self, boss_run_id: str) -> fleet.results.pipelines.BossRunResult:
        """End a Boss run without a decision. The work stays in its workspace."""
        return await self._session.call_async('boss cancel', fleet.results.pipelines.BossRunResult, {'boss_run_id': boss_run_id})

    async def boss_setup(self, *, harness: Sequence[str] | None = None, model: Sequence[str] | None = None, effort: Sequence[str] | None = None, apply: bool = False) -> fleet.results.pipelines.BossSetupResult:
        """Choose the harness, model and effort for each of the four roles in a Boss run."""
        return await self._session.call_async('boss setup', fleet.results.pipelines.BossSetupResult, {'harness': harness, 'model': model, 'effort': effort, 'apply': apply})

    async def role_list(self) -> fleet.results.roles.RoleListResult:
        """List the roles that a worker can have."""
        return await self._session.call_async('role list', fleet.results.roles.RoleListResult, {})

    async def role_show(self, name: str) -> fleet.results.roles.RoleShowResult:
        """Show a role as a worker would get it, and which parts each harness can enforce."""
        return await self._session.call_async('role show', fleet.results.roles.RoleShowResult, {'name': name})

    async def role_validate(self, names: Sequence[str] | None = None, *, strict: bool = False) -> fleet.results.roles.RoleValidationResult:
        """Check roles for mistakes."""
        return await self._session.call_async('role validate', fleet.results.roles.RoleValidationResult, {'names': names, 'strict': strict})

    async def role_compose(self, names: Sequence[str], *, dry_run: bool = False, show_prompt: bool = False, summary_only: bool = False) -> fleet.results.roles.RoleComposeResult:
        """Show the result of combining roles, with the role and the rule that set each field."""
        return await self._session.call_async('role compose', fleet.results.roles.RoleComposeResult, {'names': names, 'dry_run': dry_run, 'show_prompt': show_prompt, 'summary_only': summary_only})

    async def role_remove(self, name: str) -> fleet.results.roles.RoleFileResult:
        """Delete a role that you have installed or created."""
        return await self._session.call_async('role remove', fleet.results.roles.RoleFileResult, {'name': name})

    async def role_templates(self) -> fleet.results.roles.RoleTemplatesResult:
        """List the templates for `role create`, with the values that each one takes."""
        return await self._session.call_async('role templates', fleet.results.roles.RoleTemplatesResult, {})

    async def role_create(self, name: str, *, template: str = 'plain', config: Sequence[str] | None = None, force: bool = False) -> fleet.results.roles.RoleFileResult:
        """Create a role of your own from a template."""
        return await self._session.call_async('role create', fleet.results.roles.RoleFileResult, {'name': name, 'template': template, 'config': config, 'force': force})

    async def role_install(self, source: str, *, force: bool = False) -> fleet.results.roles.RoleInstallResult:
        """Check roles, install them as your own, and show the commands that they would run."""
        return await self._session.call_async('role install', fleet.results.roles.RoleInstallResult, {'source': source, 'force': force})

    async def memory_list(self, role: str | None = None) -> fleet.results.memory.NoteListResult:
        """List the notes that roles have for this repository, with the newest first."""
        return await self._session.call_async('memory list', fleet.results.memory.NoteListResult, {'role': role})

    async def memory_add(self, role: str, content: str, *, key: str | None = None) -> fleet.results.memory.NoteListResult:
        """Add a note to a role's memory, for every later worker that has the role."""
        return await self._session.call_async('memory add', fleet.results.memory.NoteListResult, {'role': role, 'content': content, 'key': key})

    async def memory_approve(self, ids: Sequence[str]) -> fleet.results.memory.NoteListResult:
        """Let a worker's notes reach the workers of its role that have more rights than it had."""
        return await self._session.call_async('memory approve', fleet.results.memory.NoteListResult, {'ids': ids})

    async def memory_delete(self, ids: Sequence[str]) -> fleet.results.memory.NoteListResult:
        """Delete notes from a role's memory."""
        return await self._session.call_async('memory delete', fleet.results.memory.NoteListResult, {'ids': ids})

    async def route(self, task: str | None = None, *, id: str | None = None, role: str | None = None, tools: str | None = None, harness: str | None = None, profile: str | None = None, permission_profile: str | None = None, model: str | None = None, effort: str | None = None, tier: str | None = None, subagents: str | None = None, instructions: str | None = None, cwd: str | PathLike[str] | None = None, host: str | None = None, host_label: Sequence[str] | None = None, worktree: bool = False, no_worktree: bool = False, base: str | None = None, branch: str | None = None, review: str | None = None, fresh: bool = False, scope: str | None = None, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, network: str | None = None, allow_host: Sequence[str] | None = None, restart: str | None = None, on_limit: str | None = None, max_cost: float | None = None, max_tokens: int | None = None, max_turns: int | None = None) -> fleet.results.routing.RouteResult:
        """Show what `spawn` would choose with the same arguments, and why."""
        return await self._session.call_async('route', fleet.results.routing.RouteResult, {'task': task, 'id': id, 'role': role, 'tools': tools, 'harness': harness, 'profile': profile, 'permission_profile': permission_profile, 'model': model, 'effort': effort, 'tier': tier, 'subagents': subagents, 'instructions': instructions, 'cwd': cwd, 'host': host, 'host_label': host_label, 'worktree': worktree, 'no_worktree': no_worktree, 'base': base, 'branch': branch, 'review': review, 'fresh': fresh, 'scope': scope, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'network': network, 'allow_host': allow_host, 'restart': restart, 'on_limit': on_limit, 'max_cost': max_cost, 'max_tokens': max_tokens, 'max_turns': max_turns})

    async def profiles(self, *, harness: str | None = None) -> fleet.results.routing.ProfilesResult:
        """List the launch profiles, which say how each harness is started."""
        return await self._session.call_async('profiles', fleet.results.routing.ProfilesResult, {'harness': harness})

    async def capabilities(self) -> fleet.results.routing.CapabilitiesResult:
        """List what each harness can do, and which promises each sandbox held when it was last tested."""
        return await self._session.call_async('capabilities', fleet.results.routing.CapabilitiesResult, {})

    async def permissions(self) -> fleet.results.permissions.PermissionsResult:
        """List the permission profiles, which say what a worker's sandbox allows."""
        return await self._session.call_async('permissions', fleet.results.permissions.PermissionsResult, {})

    async def permissions_check(self, profile: str, command: Sequence[str]) -> fleet.results.permissions.GuardCheckResult:
        """Say whether a permission profile's guards would allow a command, without running it."""
        return await self._session.call_async('permissions check', fleet.results.permissions.GuardCheckResult, {'profile': profile, 'command': command})

    async def permissions_show(self, profile: str, *, cwd: str | PathLike[str] | None = None) -> fleet.results.permissions.PermissionsShowResult:
        """Print the systemd unit properties that a permission profile gives a worker in this folder."""
        return await self._session.call_async('permissions show', fleet.results.permissions.PermissionsShowResult, {'profile': profile, 'cwd': cwd})

    async def permissions_verify(self, profile: str | None = None) -> fleet.results.permissions.PermissionsVerifyResult:
        """Start a real sandbox, and test each promise that a permission profile makes."""
        return await self._session.call_async('permissions verify', fleet.results.permissions.PermissionsVerifyResult, {'profile': profile})

    async def models(self, *, harness: str | None = None, refresh: bool = False) -> fleet.results.routing.ModelsResult:
        """List the models that each installed harness offers, with their reasoning efforts."""
        return await self._session.call_async('models', fleet.results.routing.ModelsResult, {'harness': harness, 'refresh': refresh})

    async def variants(self, model: str, *, harness: str | None = None) -> fleet.results.routing.VariantsResult:
        """List the reasoning efforts that a model accepts, on each harness that offers it."""
        return await self._session.call_async('variants', fleet.results.routing.VariantsResult, {'model': model, 'harness': harness})

    async def config(self) -> fleet.results.config.ConfigResult:
        """Show the settings that are in effect, and where each one came from."""
        return await self._session.call_async('config', fleet.results.config.ConfigResult, {})

    async def config_get(self, key: str) -> fleet.results.config.ConfigValueResult:
        """Print the value that is in effect for one setting."""
        return await self._session.call_async('config get', fleet.results.config.ConfigValueResult, {'key': key})

    async def config_set(self, key: str, value: str) -> fleet.results.config.ConfigChangeResult:
        """Change one setting in the config file."""
        return await self._session.call_async('config set', fleet.results.config.ConfigChangeResult, {'key': key, 'value': value})

    async def config_unset(self, key: str) -> fleet.results.config.ConfigChangeResult:
        """Remove one setting from the config file, so that its default applies."""
        return await self._session.call_async('config unset', fleet.results.config.ConfigChangeResult, {'key': key})

    async def config_validate(self) -> fleet.results.config.ConfigValidationResult:
        """Check the config file, your harness files, your permission profiles and the current project's file."""
        return await self._session.call_async('config validate', fleet.results.config.ConfigValidationResult, {})

    async def config_path(self) -> fleet.results.config.ConfigPathResult:
        """Print the path of the config file, even if the file does not exist yet."""
        return await self._session.call_async('config path', fleet.results.config.ConfigPathResult, {})

    async def setup(self, harness: str, *, execute: bool = False, remove: bool = False) -> fleet.results.maintenance.SetupResult:
        """Set up your own coding agent to manage workers."""
        return await self._session.call_async('setup', fleet.results.maintenance.SetupResult, {'harness': harness, 'execute': execute, 'remove': remove})

    async def doctor(self, *, fix: bool = False, project: bool = False) -> fleet.results.maintenance.DoctorResult:
        """Check that this machine can run workers, by starting each harness in this folder, and each sandbox."""
        return await self._session.call_async('doctor', fleet.results.maintenance.DoctorResult, {'fix': fix, 'project': project})

    async def versions(self) -> fleet.results.maintenance.VersionsResult:
        """Show the installed and the latest version of agent-fleet and of each harness."""
        return await self._session.call_async('versions', fleet.results.maintenance.VersionsResult, {})

    async def update(self, names: Sequence[str] | None = None, *, execute: bool = False) -> fleet.results.maintenance.UpdateResult:
        """Show or run the commands that update agent-fleet and each harness."""
        return await self._session.call_async('update', fleet.results.maintenance.UpdateResult, {'names': names, 'execute': execute})

    async def checkout(self, id: str, folder: str | PathLike[str] | None = None, *, allow: str | None = None) -> fleet.results.review.CheckoutResult:
        """Give yourself a git worktree with a worker's current work, for your own editor and git."""
        return await self._session.call_async('checkout', fleet.results.review.CheckoutResult, {'id': id, 'folder': folder, 'allow': allow})

    async def fork(self, worker: str, task: str | None = None, *, id: str | None = None, harness: str | None = None, model: str | None = None) -> Handle:
        """Start a second worker from a copy of a worker's workspace and context."""
        return self._handle((await self._session.call_async('fork', fleet.results.forking.ForkResult, {'worker': worker, 'task': task, 'id': id, 'harness': harness, 'model': model})).worker.id)

    async def grant(self, id: str, *, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, allow_host: Sequence[str] | None = None, network: str | None = None, port: Sequence[str] | None = None, approve: bool = False, deny: bool = False, force: bool = False) -> fleet.results.grants.GrantResult:
        """Widen a live worker's sandbox, or answer its request for that."""
        return await self._session.call_async('grant', fleet.results.grants.GrantResult, {'id': id, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'allow_host': allow_host, 'network': network, 'port': port, 'approve': approve, 'deny': deny, 'force': force})

    async def host_drain(self, name: str, *, timeout: float | None = None) -> fleet.results.host_drains.HostDrainResult:
        """Start no new runs on a host, and move its workers to other hosts between their turns."""
        return await self._session.call_async('host drain', fleet.results.host_drains.HostDrainResult, {'name': name, 'timeout': timeout})

    async def host_resume(self, name: str) -> fleet.results.host_drains.HostResumeResult:
        """Let a drained host take runs again. The workers that have moved stay where they are."""
        return await self._session.call_async('host resume', fleet.results.host_drains.HostResumeResult, {'name': name})

    async def host_list(self) -> fleet.results.hosts.HostListResult:
        """List the other hosts, with the state, the memory and the workers of each."""
        return await self._session.call_async('host list', fleet.results.hosts.HostListResult, {})

    async def host_add(self, name: str, target: str, *, label: Sequence[str] | None = None, memory: str | None = None, node: str | None = None, quick: bool = False, execute: bool = False) -> fleet.results.hosts.HostAddResult:
        """Check another Linux machine, and set it up to run workers."""
        return await self._session.call_async('host add', fleet.results.hosts.HostAddResult, {'name': name, 'target': target, 'label': label, 'memory': memory, 'node': node, 'quick': quick, 'execute': execute})

    async def host_upgrade(self, names: Sequence[str] | None = None) -> fleet.results.hosts.HostUpgradeResult:
        """Install the home's agent-fleet on the other hosts. Their workers carry on."""
        return await self._session.call_async('host upgrade', fleet.results.hosts.HostUpgradeResult, {'names': names})

    async def host_remove(self, name: str, *, force: bool = False) -> fleet.results.hosts.HostRemoveResult:
        """Remove a host, and delete agent-fleet's units and files there."""
        return await self._session.call_async('host remove', fleet.results.hosts.HostRemoveResult, {'name': name, 'force': force})

    async def init(self, *, execute: bool = False, cwd: str | PathLike[str] | None = None) -> fleet.results.projects.InitResult:
        """Propose `.agent-fleet/config.yaml` for this project, with the commands that set it up and test it."""
        return await self._session.call_async('init', fleet.results.projects.InitResult, {'execute': execute, 'cwd': cwd})

    async def metrics(self) -> fleet.results.metrics.MetricsResult:
        """Print metrics of workers, queues, tokens, cost and failures, in Prometheus's text format."""
        return await self._session.call_async('metrics', fleet.results.metrics.MetricsResult, {})

    async def report(self, *, since: str = '24h') -> fleet.results.report.ReportResult:
        """Show what is ready to merge, what needs you, what failed or landed, and what it cost."""
        return await self._session.call_async('report', fleet.results.report.ReportResult, {'since': since})

    async def sync(self, id: str) -> fleet.results.review.SyncResult:
        """Merge the target's new commits into a worker's workspace."""
        return await self._session.call_async('sync', fleet.results.review.SyncResult, {'id': id})

    async def trust(self, *, dry_run: bool = False, revoke: bool = False, cwd: str | PathLike[str] | None = None) -> fleet.results.projects.TrustResult:
        """Let this project's `.agent-fleet/config.yaml` widen the sandbox, and choose how work lands."""
        return await self._session.call_async('trust', fleet.results.projects.TrustResult, {'dry_run': dry_run, 'revoke': revoke, 'cwd': cwd})

    async def undo(self, id: str, *, turn: str | None = None, list: bool = False) -> fleet.results.review.UndoResult:
        """Take back the last change to a worker's private workspace, and tell the worker."""
        return await self._session.call_async('undo', fleet.results.review.UndoResult, {'id': id, 'turn': turn, 'list': list})


class AsyncWorkerCommands(_Commands[Handle]):
    """Has one worker's commands."""

    id: str

    async def ask(self, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None, timeout: float | None = None, output_schema: Schema | None = None) -> fleet.results.messaging.AskResult:
        """Send a worker a message, and wait for its reply."""
        return await self._session.call_async('ask', fleet.results.messaging.AskResult, {'id': self.id, 'text': text, 'steer': steer, 'attach': attach, 'timeout': timeout, 'output_schema': output_schema})

    async def send(self, text: str, *, steer: bool = False, attach: Sequence[str | PathLike[str]] | None = None) -> fleet.results.messaging.SendResult:
        """Send a worker a message. Its reply goes to your inbox."""
        return await self._session.call_async('send', fleet.results.messaging.SendResult, {'id': self.id, 'text': text, 'steer': steer, 'attach': attach})

    async def _wait(self, *, any: bool = False, timeout: float | None = None) -> fleet.results.messaging.WaitResult:
        """Wait until workers are done or ask a question, and get their latest replies."""
        return await self._session.call_async('wait', fleet.results.messaging.WaitResult, {'ids': self.id, 'any': any, 'timeout': timeout})

    async def _status(self) -> fleet.results.status.StatusResult:
        """Show a worker's activity, latest reply, cost, sandbox and processes."""
        return await self._session.call_async('status', fleet.results.status.StatusResult, {'id': self.id})

    async def logs(self, *, lines: int | None = None, since: str | None = None, full: bool = False) -> fleet.results.status.LogsResult:
        """Print workers' transcripts, with their messages, tool calls and errors."""
        return await self._session.call_async('logs', fleet.results.status.LogsResult, {'ids': self.id, 'lines': lines, 'since': since, 'full': full})

    async def diff(self, paths: Sequence[str | PathLike[str]] | None = None, *, stat: bool = False, name_only: bool = False, turn: str | None = None, all: bool = False, offset: int = 0) -> fleet.results.review.DiffResult:
        """Show what a worker would land now, committed or not."""
        return await self._session.call_async('diff', fleet.results.review.DiffResult, {'id': self.id, 'paths': paths, 'stat': stat, 'name_only': name_only, 'turn': turn, 'all': all, 'offset': offset})

    async def land(self, *, mode: str | None = None, dry_run: bool = False, summary: str | None = None, target: str | None = None, strategy: str | None = None, branch: str | None = None, draft: bool = False, follow: bool = False, check: str | None = None, allow: str | None = None, tree: str | None = None, detach: bool = False, timeout: float | None = None) -> fleet.results.landing.LandingResult:
        """Bring the work in a worker's private workspace into your repository."""
        return await self._session.call_async('reintegrate', fleet.results.landing.LandingResult, {'id': self.id, 'mode': mode, 'dry_run': dry_run, 'summary': summary, 'target': target, 'strategy': strategy, 'branch': branch, 'draft': draft, 'follow': follow, 'check': check, 'allow': allow, 'tree': tree, 'detach': detach, 'timeout': timeout})

    async def undo(self, *, turn: str | None = None, list: bool = False) -> fleet.results.review.UndoResult:
        """Take back the last change to a worker's private workspace, and tell the worker."""
        return await self._session.call_async('undo', fleet.results.review.UndoResult, {'id': self.id, 'turn': turn, 'list': list})

    async def sync(self) -> fleet.results.review.SyncResult:
        """Merge the target's new commits into a worker's workspace."""
        return await self._session.call_async('sync', fleet.results.review.SyncResult, {'id': self.id})

    async def checkout(self, folder: str | PathLike[str] | None = None, *, allow: str | None = None) -> fleet.results.review.CheckoutResult:
        """Give yourself a git worktree with a worker's current work, for your own editor and git."""
        return await self._session.call_async('checkout', fleet.results.review.CheckoutResult, {'id': self.id, 'folder': folder, 'allow': allow})

    async def fork(self, task: str | None = None, *, id: str | None = None, harness: str | None = None, model: str | None = None) -> Handle:
        """Start a second worker from a copy of a worker's workspace and context."""
        return self._handle((await self._session.call_async('fork', fleet.results.forking.ForkResult, {'worker': self.id, 'task': task, 'id': id, 'harness': harness, 'model': model})).worker.id)

    async def grant(self, *, read: Sequence[str | PathLike[str]] | None = None, write: Sequence[str | PathLike[str]] | None = None, env: Sequence[str] | None = None, socket: Sequence[str | PathLike[str]] | None = None, mcp: Sequence[str] | None = None, allow_host: Sequence[str] | None = None, network: str | None = None, port: Sequence[str] | None = None, approve: bool = False, deny: bool = False, force: bool = False) -> fleet.results.grants.GrantResult:
        """Widen a live worker's sandbox, or answer its request for that."""
        return await self._session.call_async('grant', fleet.results.grants.GrantResult, {'id': self.id, 'read': read, 'write': write, 'env': env, 'socket': socket, 'mcp': mcp, 'allow_host': allow_host, 'network': network, 'port': port, 'approve': approve, 'deny': deny, 'force': force})

    async def interrupt(self) -> fleet.results.messaging.InterruptResult:
        """End a worker's current turn and the commands that it is running."""
        return await self._session.call_async('interrupt', fleet.results.messaging.InterruptResult, {'id': self.id})

    async def hibernate(self, *, force: bool = False) -> fleet.results.spawning.WorkerResult:
        """End an idle worker's processes until it is needed again."""
        return await self._session.call_async('hibernate', fleet.results.spawning.WorkerResult, {'id': self.id, 'force': force})

    async def stop(self, *, force: bool = False) -> fleet.results.stopping.StopResult:
        """Stop workers, and every process that they started."""
        return await self._session.call_async('stop', fleet.results.stopping.StopResult, {'ids': self.id, 'force': force})
