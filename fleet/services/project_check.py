"""Runs a project's setup and checks for `doctor --project`, in a sandboxed private workspace and without a model."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from fleet.config.keys import Project
from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import in_source
from fleet.launch.folders import resolve_folder
from fleet.launch.resolve import LaunchPlan
from fleet.maintenance import project_failures
from fleet.maintenance.diagnostic import Diagnostic
from fleet.model.launch import Checkout
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.roles.landing import rules
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions
from fleet.services.request import RequestContext
from fleet.settings.harnesses import NO_HARNESS
from fleet.settings.load import load
from fleet.workers import hidden_paths
from fleet.workers.core import Core
from fleet.workers.utility_sandbox import UtilitySandbox, utility_sandbox
from fleet.workspaces import bare, create, delete, sandboxed

_OWNER = "doctor"
_SHOWN_LINES = 20
_UTILITY = SpawnOptions(harness=NO_HARNESS.name, is_utility=True)


class ProjectCheck:
    """Runs the steps of one `doctor --project`. This is a part of `ProbeService`."""

    def __init__(self, core: Core, request: RequestContext) -> None:
        self._core = core
        self._request = request
        self._env = request.env
        self._copied: list[str] = []

    async def steps(self) -> AsyncIterator[Diagnostic]:
        """Run the steps and yield each outcome. Stop early if a step fails that the later steps need."""
        try:
            planned, shell_rc, warnings = await self._plan()
        except FleetError as error:
            yield Diagnostic.failed("settings", error)
            return
        self._copied = planned.project.copy_files
        yield _describe_settings(planned.project, warnings)
        self._request.inform("making a private workspace")
        try:
            _, warnings = await create.make_for(
                self._core, self._request.id, owner=_OWNER, planned=planned, base=None, env=self._env, is_scratch=True
            )
        except FleetError as error:
            yield Diagnostic("workspace", "failure", error.message, error.hint.replace(", or leave --worktree out", ""))
            return
        workspace = self._core.records.store.workspaces[self._request.id]
        options = replace(_UTILITY, cwd=workspace.checkout.root, kept_role=Role(shell_rc=shell_rc))
        try:
            outcomes = [_outcome("workspace", f"it was made from {workspace.checkout.base[:12]}", warnings)]
            async with utility_sandbox(self._core, options, self._env) as sandbox:
                outcomes += await self._run_commands(sandbox, planned.project, workspace.checkout)
        finally:
            warnings = await delete.delete(self._core, workspace, self._env)
        for outcome in outcomes:
            yield outcome
        if warnings or (planned.project.teardown and planned.project.setup):
            yield _outcome("teardown", "it passed", warnings)
        elif planned.project.teardown:
            yield Diagnostic("teardown", "warning", "it never runs, because there is no setup for it to undo")

    async def _plan(self) -> tuple[LaunchPlan, str, list[str]]:
        """Return the plan of a sandbox in the caller's folder, the project's shell_rc, and any warnings."""
        core, request, home = self._core, self._request, user_home(self._env)

        def read() -> tuple[Path, str, list[str]]:
            folder = in_source(resolve_folder(None, request.cwd, home), core.paths)
            folder = bare.folder_with_settings(folder, self._env)
            config = load(core.paths.config, self._env).config
            settings = ProjectSettings(folder, config, core.paths.config, home)
            texts = [config.shell_rc, *(each.given.shell_rc for each in settings.grant_requests)]
            return folder, "\n".join(filter(None, texts)), settings.warnings()

        folder, shell_rc, warnings = await asyncio.to_thread(read)
        planned = await core.runner.plan_launch(
            _UTILITY,
            worker_id=None,
            earlier=None,
            fresh=True,
            caller_cwd=str(folder),
            env=self._env,
            leaves_workspace=False,
        )
        return planned, shell_rc, [*warnings, *planned.warnings]

    async def _run_commands(self, sandbox: UtilitySandbox, project: Project, checkout: Checkout) -> list[Diagnostic]:
        """Wait for the setup, which runs as the sandbox starts, and then run every check."""
        if project.setup:
            self._request.inform("running the setup")
        try:
            await sandbox.run("true")
        except FleetError as error:
            if error.code != ErrorCode.CANNOT_START or not project.setup:
                return [Diagnostic.failed("sandbox", error)]
            detail = error.message.replace("an on_start hook failed", "it failed", 1)
            return [await self._failure("setup", detail, sandbox, command="\n".join(project.setup), checkout=checkout)]
        outcomes = [Diagnostic("setup", "ok", "it passed")] if project.setup else []
        seconds = rules(Role()).reintegration_checks.timeout_secs
        for command in project.integration.checks:
            self._request.inform(f"running the check `{command}`")
            result = await sandboxed.check(sandbox, command, seconds)
            name = f"check `{command}`"
            if result.exit_code:
                detail = f"it failed (exit status {result.exit_code}): {result.output}".removesuffix(": ")
                outcomes.append(await self._failure(name, detail, sandbox, command=command, checkout=checkout))
            else:
                outcomes.append(Diagnostic(name, "ok", "it passed"))
        return outcomes

    async def _failure(
        self, name: str, detail: str, sandbox: UtilitySandbox, *, command: str, checkout: Checkout
    ) -> Diagnostic:
        """Describe a failed command with the end of its output, and with any cause that we can recognise."""
        worker = self._core.records.workers.current(sandbox.worker)
        denials = [*await hidden_paths.explain(self._core, worker, detail, command=command), *worker.denials]
        causes = [f"{each.message}. To allow it: {project_failures.as_setting(each.hint)}" for each in denials]
        causes += await asyncio.to_thread(
            project_failures.causes, command, detail, source=Path(checkout.source), copied=self._copied, env=self._env
        )
        summary, _, output = detail.partition(": ")
        shown = "\n".join([summary, *output.strip().splitlines()[-_SHOWN_LINES:]])
        return Diagnostic(name, "failure", shown, hint="\n".join(dict.fromkeys(causes)) or project_failures.NO_CAUSE)


def _describe_settings(project: Project, warnings: list[str]) -> Diagnostic:
    if not (project.setup or project.integration.checks):
        detail = "\n".join(["this project has no setup and no checks, so there is nothing to run", *warnings])
        return Diagnostic("settings", "warning", detail, hint="agent_fleet init")
    if not project.integration.checks:
        warnings = [*warnings, "this project has no integration.checks, so its work lands unchecked"]
    return _outcome("settings", "they are valid", warnings)


def _outcome(name: str, detail: str, warnings: list[str]) -> Diagnostic:
    return Diagnostic(name, "warning", "\n".join(warnings)) if warnings else Diagnostic(name, "ok", detail)
