"""Loads the config, the harness files and the profiles as one `Settings`, which is read afresh for each request."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fleet.accepted_work import settings_loader
from fleet.config import file as config_file
from fleet.config import keys
from fleet.config.file import ConfigFile
from fleet.config.syntax import merge, shipped
from fleet.errors import did_you_mean, unknown
from fleet.paths import user_home
from fleet.roles import landing
from fleet.roles.library import Library
from fleet.roles.model import Role
from fleet.sandbox.git import find_repository
from fleet.sandbox.profiles import PermissionProfile, Profiles
from fleet.settings import harnesses as harness_catalog
from fleet.settings import mistakes
from fleet.settings.harnesses import Harness, LaunchProfile
from fleet.settings.project_entries import entries_for
from fleet.wire import Json, RepeatedKey, without_repeats


@dataclass(frozen=True)
class ResolvedProfile:
    """Describes a launch profile, built in or from the config."""

    name: str
    harness: str
    command: str
    description: str
    one_shot: bool
    args: list[str]
    options: dict[str, Any]
    needs_permission_profile: str | None
    fleet_tools: bool
    env: dict[str, str] = field(default_factory=dict)
    spawnable: bool = True
    max_runtime: str | float | None = None


@dataclass(frozen=True)
class Settings:
    """Describes one snapshot of everything that the user has configured."""

    folder: Path
    file: ConfigFile
    # What the file itself sets.
    given: Json
    # The same, merged over the defaults.
    config: keys.Config
    harnesses: dict[str, Harness]
    file_warnings: list[str]
    home: Path | None = None
    # On another host, these are the worker's profiles as the home has sent them. They replace any of the same names.
    sent_permission: PermissionProfile | None = None
    sent_profile: ResolvedProfile | None = None

    @functools.cached_property
    def warnings(self) -> list[str]:
        """Return a warning for each setting that is ignored, or that probably does not do what the user meant."""
        return [
            *self.file_warnings,
            *mistakes.unread_files(self.folder),
            *self._permissions.misspelt_names(),
            *mistakes.misspelt_roles(self.config, self.file.path, self.roles()),
            *mistakes.short_max_runtime(self.config, self.file.path),
            *mistakes.unmatched_projects(self.config, self.file.path, self.home),
        ]

    def roles(self, workspace: Path | None = None) -> Library:
        """Return the roles that can be used in a workspace. Without one, no repository's roles are included."""
        root = workspace
        main_checkout = None
        trusted = False
        if workspace and self.home:
            repository = find_repository(workspace, self.home)
            root = repository.root if repository else workspace
            if repository and repository.common.name == ".git" and repository.common.is_dir():
                main_checkout = repository.common.parent
            trusted = any(each.given.trusted for each in entries_for(workspace, self.config.projects, self.home))
        return Library(
            self.config,
            self.file.path,
            store=self.folder / "profiles",
            home=self.home,
            repository=root,
            folder=workspace,
            main_checkout=main_checkout,
            trusted=trusted,
        )

    def objections_to(self, role: Role) -> list[str]:
        """Return warnings for a role's unknown harness or launch profile, and for any fault in its landing rules."""
        named = (("harness", role.harness, self.harnesses), ("launch profile", role.profile, self.profiles))
        lacking = [(kind, name) for kind, name, known in named if name and name not in known]
        objections = [f"there is no {kind} {name!r}, so routing decides" for kind, name in lacking]
        return [*objections, *landing.warnings_of(role)]

    def harness(self, name: str) -> Harness:
        """Return a harness by name, or raise an error that says why it is unknown or its file is broken."""
        return self.harnesses.get(name.lower()) or harness_catalog.harness(name, self.folder)

    @functools.cached_property
    def profiles(self) -> dict[str, ResolvedProfile]:
        """Return all launch profiles by name. One in the config replaces a harness's own of the same name."""
        found = {
            name: _profile(name, harness, profile)
            for harness in self.harnesses.values()
            for name, profile in harness.profiles.items()
        }
        for name, given in self.config.profiles.items():
            found[name] = _configured_profile(name, self.harnesses[given.harness], given)
        return found

    def profile(self, name: str) -> ResolvedProfile:
        """Return one launch profile, or raise an error with the near matches."""
        if self.sent_profile and self.sent_profile.name == name:
            return self.sent_profile
        if name not in self.profiles:
            error = unknown("profile", name, self.profiles)
            if name in self.permission_names:
                error.hint = f"that is a permission profile: write --permission-profile {name}"
            raise error
        return self.profiles[name]

    @functools.cached_property
    def _permissions(self) -> Profiles:
        return Profiles(self.folder, self.config.permission_profiles, self.file.path)

    @property
    def permission_names(self) -> list[str]:
        """Return the names of all permission profiles."""
        return self._permissions.names

    def permission(self, name: str) -> PermissionProfile:
        """Return a permission profile, merged with those that it extends."""
        if self.sent_permission and self.sent_permission.name == name:
            return self.sent_permission
        return self._permissions.get(name)

    def without_harnesses(self) -> Settings:
        """Return the settings for a sandbox that only runs commands, in which a stand-in is the only harness."""
        config = self.config.model_copy(update={"profiles": {}})
        return replace(self, config=config, harnesses={harness_catalog.NO_HARNESS.name: harness_catalog.NO_HARNESS})


def load(folder: Path, env: Mapping[str, str]) -> Settings:
    """Read the settings afresh. Work that the daemon has accepted gets the last version that could be read instead."""
    if load_for_accepted_work := settings_loader.get():
        last_good: Settings = load_for_accepted_work(env)
        return last_good
    file = config_file.find(folder, env)
    return replace(from_document(folder, file, config_file.read(file.path)), home=user_home(env))


def defaults() -> keys.Config:
    """Return the config of a user who has no config file."""
    return keys.Config.model_validate(_defaults())


def from_document(folder: Path, file: ConfigFile, document: Json) -> Settings:
    """Check a parsed config file, and build the settings from it."""
    given, warnings = config_file.check(document, file)
    defaults = _defaults()
    effective = merge(merge({}, defaults), _with_lower_case_roles(given, file))
    always = defaults["routing"]["explicitOnly"]
    effective["routing"]["explicitOnly"] = list(dict.fromkeys([*always, *effective["routing"]["explicitOnly"]]))
    settings = Settings(
        folder=folder,
        file=file,
        given=given,
        config=keys.Config.model_validate(effective),
        harnesses=harness_catalog.harnesses(folder),
        file_warnings=warnings,
    )
    _check_harnesses_exist(settings)
    _check_profiles_exist(settings)
    return settings


def _check_harnesses_exist(settings: Settings) -> None:
    """Refuse a config that names an unknown harness, or that has a launch profile for a broken one."""
    for key, name in _harness_names(settings.config):
        if name not in settings.harnesses and name not in harness_catalog.harness_files(settings.folder):
            hint = did_you_mean(name, settings.harnesses) or f"choose from: {', '.join(settings.harnesses)}"
            raise config_file.mistake(settings.file.path, key, f"there is no harness {name!r}", hint)
    for profile in settings.config.profiles.values():
        settings.harness(profile.harness)


def _check_profiles_exist(settings: Settings) -> None:
    """Refuse a config whose roles name an unknown launch profile or permission profile."""
    for role_name, role in settings.config.roles.items():
        for key, kind, named, known in (
            ("profile", "launch profile", role.profile, settings.profiles),
            ("permissionProfile", "permission profile", role.permission_profile, settings.permission_names),
        ):
            if named and named not in ("auto", *known):
                problem = f"there is no {kind} {named!r}"
                hint = did_you_mean(named, known) or f"choose from: {', '.join(sorted(known))}"
                raise config_file.mistake(settings.file.path, f"roles.{role_name}.{key}", problem, hint)


@functools.cache
def _defaults() -> Json:
    return {**shipped("harnesses", "shared/routing"), "limits": shipped("permissions", "shared/limits")}


def _with_lower_case_roles(given: Json, file: ConfigFile) -> Json:
    """Return a copy of the settings with each role's name in lower case."""
    lowered = merge({}, given)
    routing = lowered.get("routing", {})
    for section, key in ((lowered, "roles"), (routing, "roles"), (routing, "roleRequirements")):
        if key in section:
            try:
                section[key] = without_repeats((name.lower(), value) for name, value in section[key].items())
            except RepeatedKey as error:
                where = key if section is lowered else f"routing.{key}"
                raise config_file.mistake(file.path, where, str(error), "role names match in any case") from None
    return lowered


def _harness_names(config: keys.Config) -> Iterator[tuple[str, str]]:
    """Yield each harness name in the config, after the key that it is under."""
    routing = config.routing
    models = routing.model_routing
    of_roles = {name: role.harness for name, role in config.roles.items() if role.harness and role.harness != "auto"}
    places = {
        "defaultHarness": [config.default_harness],
        "disabledHarnesses": config.disabled_harnesses,
        "maxWorkersPerHarness": list(config.max_workers_per_harness),
        **{f"tiers.{tier}": list(models) for tier, models in config.tiers.items()},
        "defaultModels": list(config.default_models),
        "defaultEfforts": list(config.default_efforts),
        "defaultProfiles": list(config.default_profiles),
        "routing.preference": routing.preference,
        "routing.explicitOnly": routing.explicit_only,
        "routing.profilePreferences": list(routing.profile_preferences),
        "routing.capabilities.requiresSubagents": routing.capabilities.requires_subagents,
        "routing.modelRouting.rules": [rule.harness for rule in models.rules],
        "routing.modelRouting.stripPrefixes": list(models.strip_prefixes),
        "routing.modelRouting.unmatchedHarness": [models.unmatched_harness] if models.unmatched_harness else [],
        **{f"routing.roles.{name}": order for name, order in routing.roles.items()},
        **{f"profiles.{name}.harness": [profile.harness] for name, profile in config.profiles.items()},
        **{f"roles.{name}.harness": [harness] for name, harness in of_roles.items()},
    }
    return ((key, name) for key, names in places.items() for name in names)


def _profile(name: str, harness: Harness, base: LaunchProfile, **changes: Any) -> ResolvedProfile:
    """Resolve one of a harness's own launch profiles, with these fields changed."""
    fields = base.model_dump(include={"description", "args", "options", "needs_permission_profile", "fleet_tools"})
    fields |= {"command": harness.command, "one_shot": base.mode == "one-shot", **changes}
    return ResolvedProfile(name, harness.name, **fields)


def _configured_profile(name: str, harness: Harness, given: keys.Profile) -> ResolvedProfile:
    """Resolve a launch profile from the config. It keeps the arguments that make a built-in one run unattended."""
    program = Path(given.command or "").name
    adapted = next((profile for profile in harness.profiles.values() if program in profile.adapters), None)
    replaced = harness.profiles.get(name)
    base = adapted or replaced or next(iter(harness.profiles.values()))
    if replaced and replaced.needs_permission_profile:
        base = replaced
    return _profile(
        name,
        harness,
        base,
        # An adapter's arguments are its own, and mean nothing to the harness.
        command=harness.command if adapted else given.command or harness.command,
        args=base.args if adapted else [*given.args, *base.args],
        description=given.description,
        one_shot=(given.mode or base.mode) == "one-shot",
        env=given.env,
        spawnable=given.spawnable,
        max_runtime=given.max_runtime,
    )
