"""Holds what the steps of one landing share."""

from __future__ import annotations

from fleet.config.keys import Integration
from fleet.jobs.engine import JobContext
from fleet.launch import role_setup
from fleet.model.workspace import Work, Workspace
from fleet.roles.landing import rules
from fleet.wire import Json
from fleet.workspaces import messages
from fleet.workspaces.git import Git
from fleet.workspaces.landing import LandingParams, effective_mode
from fleet.workspaces.source import source_git

WAIT_WARNING = "the landing has to wait: "
_KEPT_LANDINGS = 20


class Landing:
    """Holds one landing's settings, and its result so far. The result is stored with the job's steps."""

    def __init__(self, context: JobContext, integration: Integration) -> None:
        self.context = context
        self.core = context.core
        self.env = context.env
        self.params = LandingParams.model_validate(context.job.params)
        self.worker = self.core.records.workers.find(self.params.worker)
        self.role = role_setup.load_saved_role(self.core.paths, self.worker)
        self.rules = rules(self.role)
        self.integration = integration
        # The mode that takes effect. The result reports the one that was asked for.
        self.mode = effective_mode(self.params.mode, integration)
        self.params.strategy = self.params.strategy or "squash"
        summary = (self.params.summary or "").strip()
        # The summary that the commit gets. A worker's summary may be one long paragraph, so it is given a subject.
        self.summary = messages.with_subject(summary) if self.params.completes else summary
        # What the worker said when it was asked for a commit message.
        self.answer = ""
        self.result: Json = {
            "worker": self.params.worker,
            "mode": self.params.mode,
            "dryRun": self.params.dry_run,
            "warnings": list(self.params.warnings),
            "branch": None,
            "commit": None,
            "pullRequest": None,
            "checks": [],
        }

    @property
    def workspace(self) -> Workspace:
        """Return the current record of the workspace that is being landed. Only the event loop may read it."""
        return self.context.store.workspaces[self.params.workspace or ""]

    @property
    def is_called_by_its_worker(self) -> bool:
        """Say whether the worker has asked for this landing, and so waits for it in the middle of a turn."""
        return self.context.job.mailbox == self.worker.mailbox

    def source_git(self) -> Git:
        """Return git for the user's repository."""
        return source_git(self.workspace.checkout, self.env)

    def warn(self, *warnings: str) -> None:
        """Add warnings to the result, each only once."""
        self.result["warnings"] = list(dict.fromkeys([*self.result["warnings"], *warnings]))

    def warn_of_wait(self, reason: str) -> None:
        """Tell whoever waits for the landing, at once, why it is held up."""
        self.context.warn(f"{WAIT_WARNING}{reason}")

    def update_workspace(self, **fields: object) -> None:
        """Change the workspace's record."""
        self.context.store.workspaces.update(self.workspace.id, **fields)

    def record_landed(self, work: Work, commit: str, **more_fields: object) -> None:
        """Record that the user's repository has this work, as this commit."""
        workspace = self.workspace
        trees = [*workspace.landed_trees[-_KEPT_LANDINGS:], work.tree]
        commits = {tree: workspace.landed_as[tree] for tree in trees if tree in workspace.landed_as}
        commits[work.tree] = commit
        self.update_workspace(
            landed_trees=trees, landed_as=commits, landed_commits=work.commits, is_undone=False, **more_fields
        )
