"""Defines `boss setup`, which edits the config and so runs in the caller's process."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.pipelines import BossSetupResult
from fleet.services.config import edit
from fleet.services.local_context import LocalContext
from fleet.teams import boss_team


@command("boss setup", where="here", reads=True)
def setup(
    context: LocalContext,
    *,
    harness: Annotated[
        list[str] | None,
        Arg(
            "Use this harness for one ROLE (`manager`, `worker`, `scout` or `adversary`), or without `ROLE=` for "
            "all four.",
            "[ROLE=]NAME",
        ),
    ] = None,
    model: Annotated[
        list[str] | None, Arg("Use this model for one ROLE, or without `ROLE=` for all four.", "[ROLE=]MODEL")
    ] = None,
    effort: Annotated[
        list[str] | None,
        Arg("Use this reasoning effort for one ROLE, or without `ROLE=` for all four.", "[ROLE=]EFFORT"),
    ] = None,
    apply: Annotated[
        bool, Arg("Save the choices in the config. Without this flag, they are only shown.", for_people=True)
    ] = False,
) -> BossSetupResult:
    """Choose the harness, model and effort for each of the four roles in a Boss run.

    Routing chooses whatever you leave out.
    """
    choices = boss_team.parse_choices(harness=harness, model=model, effort=effort)
    team = boss_team.resolve(choices, paths=context.paths, cwd=context.cwd, env=context.env)
    result = BossSetupResult(team=team, applied=apply)
    if apply:
        roles = {member.role: member.model_dump(exclude={"role"}, exclude_none=True) for member in team}
        saved = edit(context, lambda document: document.update(boss={**(document.get("boss") or {}), "roles": roles}))
        if saved.warnings:
            result.warnings = saved.warnings
    return result
