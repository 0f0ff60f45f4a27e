"""Chooses the harness, model and effort of the four roles of a Boss run. This needs no daemon."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fleet.errors import unknown
from fleet.launch.resolve import plan_launch
from fleet.paths import FleetPaths, data_folder
from fleet.results.pipelines import BossRoleView
from fleet.routing.options import SpawnOptions, none_if_auto
from fleet.settings import load as settings
from fleet.teams import pipelines

ROLES = ("manager", "worker", "scout", "adversary")

# By role: the `harness`, `model` and `effort` that the caller has named.
Choices = dict[str, dict[str, str]]


def built_in_pipeline() -> pipelines.Pipeline:
    """Return the built-in pipeline `boss`. No user's file replaces it, since the promises about a run rest on it."""
    return pipelines.load(data_folder("profiles") / "pipelines/boss.yaml")


def parse_choices(**flags: Sequence[str] | None) -> Choices:
    """Sort the values of each flag by role. A value is `ROLE=VALUE` for one role, or `VALUE` for all of them."""
    choices: Choices = {role: {} for role in ROLES}
    for setting, words in flags.items():
        for word in words or []:
            named_role, _, value = word.rpartition("=")
            if named_role and named_role not in ROLES:
                raise unknown("role", named_role, ROLES)
            for role in [named_role] if named_role else ROLES:
                choices[role][setting] = value
    return choices


def resolve(choices: Choices, *, paths: FleetPaths, cwd: str | None, env: Mapping[str, str]) -> list[BossRoleView]:
    """Return each role's settings. The caller's choices come first, then the config, and then routing."""
    configured = {str(role): dict(saved) for role, saved in settings.load(paths.config, env).config.boss.roles.items()}
    stages = {stage.name: stage for stage in built_in_pipeline().walk()}
    team = []
    for role in ROLES:
        # A saved model and effort belong to the saved harness, so choosing a harness drops them.
        saved = {} if "harness" in choices[role] else configured.get(role, {})
        chosen = saved | choices[role]
        options = SpawnOptions(
            role=stages[role].role,
            harness=none_if_auto(chosen.get("harness")),
            model=none_if_auto(chosen.get("model")),
            effort=none_if_auto(chosen.get("effort")),
        )
        launch = plan_launch(
            options, worker_id=None, earlier=None, fresh=True, caller_cwd=cwd, env=env, paths=paths, only_asking=True
        ).launch
        team.append(BossRoleView(role=role, harness=launch.harness, model=launch.model, effort=launch.effort))
    return team
