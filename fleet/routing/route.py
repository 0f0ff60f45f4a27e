"""Makes the choices of a spawn. The caller passes in the functions that say what is installed and what is cached."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.config import values
from fleet.errors import ErrorCode, FleetError
from fleet.roles import requirements
from fleet.roles.library import plain_name
from fleet.roles.model import Role
from fleet.routing.inventory import Inventory
from fleet.routing.options import SpawnOptions, none_if_auto, role_name
from fleet.routing.role_lookup import find_role
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import Harness
from fleet.settings.load import ResolvedProfile, Settings

READ_ONLY_PROFILE = "review-readonly"
_OFFLINE_PROFILE = "review-offline"

# Returns the path of a command, or None if it is not installed.
ProgramFinder = Callable[[str], str | None]
# Returns what a harness last said about its models and its login, if that is cached.
InventoryFinder = Callable[[Harness], Inventory | None]
# Returns, in words, until when a harness is held by a usage limit, or None if it is not.
CooldownFinder = Callable[[Harness], str | None]


class Candidate(NamedTuple):
    """Describes one harness that routing considered."""

    harness: str
    # The flag or setting that gave it its rank.
    ranked_by: str
    # Why it cannot be used, if that is so.
    objection: FleetError | None


@dataclass(frozen=True)
class Route:
    """Holds all that routing chose for a spawn, and the reasons."""

    role: str | None
    definition: Role
    # The permission profile that the worker would have had, if its role's tools had not made it read-only.
    narrowed_from: str | None
    harness: Harness
    profile: ResolvedProfile
    command: str
    permission_profile: str
    model: str | None
    effort: str | None
    role_instructions: str
    candidates: list[Candidate]
    # The facts that routing could not check without starting the worker, such as whether it has a login.
    unchecked: list[str]
    warnings: list[str] = field(default_factory=list)
    # The subset of `warnings` about other role files that have the same name as the role.
    role_notes: list[str] = field(default_factory=list)


def route(
    options: SpawnOptions,
    settings: Settings,
    find_program: ProgramFinder,
    find_inventory: InventoryFinder = lambda _: None,
    find_cooldown: CooldownFinder = lambda _: None,
) -> Route:
    """Choose the harness, launch profile, model, effort and permission profile of a spawn.

    A harness that is held by a usage limit is passed over. If every usable harness is held, the first one is chosen
    anyway, and the worker may wait.
    """
    router = _Router(options, settings, find_program=find_program, find_inventory=find_inventory)
    try:
        return router.decide(find_cooldown)
    except FleetError:
        return router.decide(lambda _: None)


class _Router:
    """Makes the choices of one spawn."""

    def __init__(
        self, options: SpawnOptions, settings: Settings, *, find_program: ProgramFinder, find_inventory: InventoryFinder
    ) -> None:
        self.options = options
        self.settings = settings
        self.config = settings.config
        self.routing = settings.config.routing
        self.find_program = find_program
        self.find_inventory = find_inventory

        self.role_name = role_name(options.role)
        role, self.role_notes = find_role(options, settings.roles(options.workspace))
        self.warnings = [f"role {self.role_name}: {text}" for text in (*role.warnings, *settings.objections_to(role))]
        self.changes_nothing = requirements.changes_nothing(role)
        if options.tools:
            unknown_tools: list[str] = []
            role = requirements.with_tools(role, options.tools, unknown_tools)
            self.changes_nothing |= requirements.changes_nothing(role)
            self.warnings += [f"--tools: {name!r} is unknown, and is left out" for name in unknown_tools]
        if not options.kept_role:
            missing = requirements.missing_delegation(role, options.scope or role.scope)
            self.warnings += [f"role {self.role_name}: {text}" for text in missing]
        self.role = role
        self.role_profile = settings.profiles.get(role.profile or "")
        self.role_harness = self._harness_of_role()

        names = [plain_name(name) for name in (self.role_name or "").split(",")]
        # This is the list in `routing.roles`. In a stack of roles, the last role that has one decides.
        self.role_preference = next(
            (self.routing.roles[name] for name in names[::-1] if name in self.routing.roles), []
        )
        by_role = any(each.requires_subagents for name, each in self.routing.role_requirements.items() if name in names)
        self.needs_subagents = by_role if options.needs_subagents is None else options.needs_subagents

    def decide(self, find_cooldown: CooldownFinder) -> Route:
        """Choose the first usable harness, and then its launch profile, model and effort."""
        permission_profile, narrowed_from = self._permission_profile()
        explicit = self._explicit_harness()
        candidates = [
            Candidate(name, ranked_by, self._objection(name, is_explicit=bool(explicit), find_cooldown=find_cooldown))
            for name, ranked_by in (explicit or self._ranking()).items()
        ]
        winner = next((candidate for candidate in candidates if not candidate.objection), None)
        if winner is None:
            if explicit and candidates[0].objection:
                raise candidates[0].objection
            raise _no_eligible_harness(candidates)

        harness = self.settings.harness(winner.harness)
        profile, command = self._launch_profile(harness)
        keeps_instructions = self._role_applies(harness.name) or self.routing.fallback.preserve_role_instructions
        return Route(
            role=self.role_name,
            definition=self.role,
            narrowed_from=narrowed_from,
            harness=harness,
            profile=profile,
            command=command,
            permission_profile=permission_profile,
            model=self._model(harness.name),
            effort=self._effort(harness.name),
            role_instructions=self.role.prompt if keeps_instructions else "",
            candidates=candidates,
            unchecked=self._unchecked(harness),
            warnings=[
                *self.role_notes,
                *self.warnings,
                *self._passed_over_harnesses(candidates, winner),
                *self._passed_over_profiles(harness, profile),
                *self._unapplied_settings(harness),
            ],
            role_notes=self.role_notes,
        )

    def _permission_profile(self) -> tuple[str, str | None]:
        """Return the permission profile, and the one that it replaces if the role's tools made it read-only."""
        name = self.options.permission_profile or self.role.permission_profile
        is_read_only_role = self.options.permission_profile is None and self.role.permission_mode == "read-only"
        if is_read_only_role or self.options.read_only:
            name = self._read_only_profile(name) if name else READ_ONLY_PROFILE
        if name is None and self.changes_nothing:  # The sandbox then enforces the role's tool limits too.
            return READ_ONLY_PROFILE, DEFAULT_PERMISSION_PROFILE
        return self.settings.permission(name or DEFAULT_PERMISSION_PROFILE).name, None

    def _read_only_profile(self, name: str) -> str:
        """Return this permission profile if it is read-only, or else a read-only one whose network is no wider."""
        named = self.settings.permission(name)
        if named.workspace == "read-only":
            return name
        replacement = READ_ONLY_PROFILE if named.network == "open" else _OFFLINE_PROFILE
        # Any other restriction of the named profile, such as a hidden path, is lost. `decide` may run twice.
        subject = f"the stage of the role {self.role_name}" if self.options.read_only else f"role {self.role_name}"
        warning = f"{subject} is read-only, so it gets {replacement} instead of {name}"
        if named.hardened and name != DEFAULT_PERMISSION_PROFILE and warning not in self.warnings:
            self.warnings.append(warning)
        return replacement

    def _harness_of_role(self) -> str | None:
        """Return the harness that the role asks for: by name, by its launch profile, or by its model."""
        role = self.role
        if role.harness in self.settings.harnesses:
            return role.harness
        if self.role_profile:
            return self.role_profile.harness
        # The model of a role that only the config defines does not choose a harness.
        if role.model and not role.source.startswith("roles."):
            match = self._match_model(f"{role.provider}/{role.model}" if role.provider else role.model)
            return match[0] if match else None
        return None

    def _match_model(self, model: str) -> tuple[str, str] | None:
        """Return the harness and the pattern of the first routing rule that a model matches."""
        for rule in self.routing.model_routing.rules:
            for pattern in rule.patterns:
                if _matches(model, pattern):
                    return rule.harness, pattern
        return None

    def _explicit_harness(self) -> dict[str, str]:
        """Return the harness that the caller's flags select, mapped to the reason, or else an empty map."""
        options = self.options
        profile = self.settings.profile(options.profile) if options.profile else None
        if options.harness:
            return {self.settings.harness(options.harness).name: "you chose it"}
        if profile:
            return {profile.harness: f"you chose the launch profile {profile.name}"}
        if options.model:
            if match := self._match_model(options.model):
                harness, pattern = match
                return {harness: f"the model matches {pattern}"}
            if unmatched := self.routing.model_routing.unmatched_harness:
                return {unmatched: "the model matches no rule (unmatchedHarness)"}
        return {}

    def _ranking(self) -> dict[str, str]:
        """Return the harnesses to try in order, each with the setting that gave it its rank."""
        given = self.settings.given
        # The user's own default harness goes before our built-in preference, but not before the user's.
        default_leads = "defaultHarness" in given and "preference" not in given.get("routing", {})
        preferences = [
            ("the role's preset", [self.role_harness] if self.role_harness else []),
            (f"routing.roles.{self.role_name}", self.role_preference),
            ("defaultHarness", [self.config.default_harness] if default_leads else []),
            ("routing.preference", self.routing.preference),
            ("defaultHarness", [self.config.default_harness]),
        ]
        ranking: dict[str, str] = {}
        for ranked_by, names in preferences:
            for name in names:
                ranking.setdefault(name, ranked_by)
        return ranking

    def _objection(self, name: str, *, is_explicit: bool, find_cooldown: CooldownFinder) -> FleetError | None:
        """Return the first reason why a harness cannot be used, or None. A harness chosen by flag skips some checks."""
        if name in self.config.disabled_harnesses:
            return FleetError(
                ErrorCode.HARNESS_DISABLED, f"{name} is disabled", "remove it from disabledHarnesses in the config"
            )
        if not is_explicit and name in self.routing.explicit_only:
            return FleetError(ErrorCode.EXPLICIT_ONLY, f"{name} is used only when it is chosen: --harness {name}")
        if not is_explicit and self._lacks_subagents(name):
            return FleetError(ErrorCode.NO_SUBAGENTS, f"{name} has no subagents")
        effort = self._effort(name)
        try:
            harness = self.settings.harness(name)
            if effort and effort not in harness.efforts:
                hint = f"choose from: {', '.join(harness.efforts)}" if harness.efforts else "leave --effort out"
                return FleetError(ErrorCode.UNKNOWN_EFFORT, f"{harness.title} has no effort {effort!r}", hint)
            self._launch_profile(harness)
        except FleetError as error:
            return error
        if unmet := requirements.unmet(self.role, harness.enforces):
            message = f"{harness.title} cannot give the role {' or '.join(unmet)}"
            role = shlex.quote(self.role_name or "ROLE")
            hint = f"choose another harness with --harness; `agent_fleet role show {role}` says which can"
            return FleetError(ErrorCode.UNSUPPORTED, message, hint)
        if self.options.budget.cost and harness.capabilities.usage == "partial":
            message = f"{harness.title} does not report all the tokens that it uses, so --max-cost cannot be enforced"
            return FleetError(ErrorCode.UNSUPPORTED, message, "limit the worker with --max-tokens instead")
        if not is_explicit and (until := find_cooldown(harness)):
            return FleetError(ErrorCode.RATE_LIMIT, f"{harness.title} is held by a usage limit until {until}")
        return self._objection_from_inventory(harness, is_explicit=is_explicit)

    def _objection_from_inventory(self, harness: Harness, *, is_explicit: bool) -> FleetError | None:
        """Return an objection if the harness is known to lack a login, or its model to lack the effort."""
        inventory = self.find_inventory(harness)
        if inventory is None:
            return None
        if inventory.has_login is False and not is_explicit:
            return FleetError(ErrorCode.AUTH, f"{harness.title} has no login", harness.login)
        model = self._model(harness.name)
        effort = self._effort(harness.name)
        variants = inventory.models.get(model or "") if harness.efforts_are_variants else None
        if effort and variants is not None and effort not in variants:
            hint = f"choose from: {', '.join(variants)}" if variants else "leave --effort out"
            return FleetError(ErrorCode.UNKNOWN_EFFORT, f"{model} has no effort {effort}", hint)
        return None

    def _lacks_subagents(self, harness: str) -> bool:
        return self.needs_subagents and harness not in self.routing.capabilities.requires_subagents

    def _launch_profile(self, harness: Harness) -> tuple[ResolvedProfile, str]:
        """Return the first usable launch profile and its program, or raise what is wrong with the first profile."""
        objections = []
        for name in self._profile_ranking(harness):
            try:
                profile = self.settings.profile(name)
                return profile, self._program_if_usable(profile, harness)
            except FleetError as error:
                objections.append(error)
        raise objections[0]

    def _profile_ranking(self, harness: Harness) -> list[str]:
        """Return the names of the launch profiles to try, in order."""
        if self.options.profile:
            return [self.options.profile]
        of_role = [self.role_profile.name] if self.role_profile and harness.name == self.role_harness else []
        default = self.config.default_profiles.get(harness.name) or next(iter(harness.profiles))
        preferred = self.routing.profile_preferences.get(harness.name, [])
        # The user's own preferences go before the default profile, and our built-in ones go after it.
        is_users_own = harness.name in self.settings.given.get("routing", {}).get("profilePreferences", {})
        others = [*preferred, default] if is_users_own else [default, *preferred]
        return [name for name in (*of_role, *others) if name]

    def _program_if_usable(self, profile: ResolvedProfile, harness: Harness) -> str:
        """Return the path of a launch profile's program, or raise the reason why this spawn cannot use the profile."""
        name = profile.name
        if profile.harness != harness.name:
            message = f"cannot use the launch profile {name} with {harness.name}: it belongs to {profile.harness}"
            raise FleetError(ErrorCode.OTHER_HARNESS, message, f"choose from: {', '.join(harness.profiles)}")
        if not profile.spawnable:
            raise FleetError(
                ErrorCode.NOT_SPAWNABLE,
                f"the launch profile {name} is not spawnable",
                "choose another with --profile; `agent_fleet profiles` lists them",
            )
        needed = profile.needs_permission_profile
        if needed and needed != self.options.permission_profile:
            message = f"cannot use {name} unless you choose the permission profile {needed} yourself"
            raise FleetError(ErrorCode.NEEDS_TRUST, message, f"add --permission-profile {needed} if you mean it")
        idle_minutes = self.config.idle_timeout_minutes + self.config.cleanup_grace_minutes
        max_runtime = profile.max_runtime or self.config.max_runtime
        if not profile.one_shot and values.seconds(max_runtime) <= 60 * idle_minutes:
            message = (
                f"the launch profile {name} has a maxRuntime of {max_runtime}, "
                "which is not above idleTimeoutMinutes plus cleanupGraceMinutes"
            )
            hint = f"raise maxRuntime above {idle_minutes:g} minutes, or lower those two settings"
            raise FleetError(ErrorCode.CONFIG, message, hint)
        if program := self.find_program(profile.command):
            return program
        if profile.command == harness.command:
            message = f"cannot find {harness.title}: there is no `{harness.command}` on your PATH"
            raise FleetError(ErrorCode.NO_HARNESS, message, f"install it: {harness.install}")
        hint = f"correct profiles.{name}.command in the config"
        raise FleetError(ErrorCode.NO_HARNESS, f"cannot find {profile.command}", hint)

    def _role_applies(self, harness: str) -> bool:
        """Return whether the role's model and effort are meant for this harness."""
        return not self.role_harness or harness == self.role_harness

    def _effort(self, harness: str) -> str | None:
        by_role = self.role.effort if self._role_applies(harness) else None
        return self.options.effort or by_role or self.config.default_efforts.get(harness)

    def _model(self, harness: str) -> str | None:
        """Return the model as this harness names it. The caller's flags go first, then the role, then the config."""
        model = (
            self.options.model
            or self._tier_model(self.options.tier, harness)
            or self._role_model(harness)
            or self._tier_model(self.role.tier, harness)
            or none_if_auto(self.config.default_models.get(harness))
        )
        for prefix in self.routing.model_routing.strip_prefixes.get(harness, []):
            if model and model.lower().startswith(prefix.lower()) and len(model) > len(prefix):
                return model[len(prefix) :]
        return model

    def _tier_model(self, tier: str | None, harness: str) -> str | None:
        return next((models.get(harness) for name, models in self.config.tiers.items() if name == tier), None)

    def _role_model(self, harness: str) -> str | None:
        """Return the role's model as this harness names it, or None if it does not apply to this harness."""
        role = self.role
        if not role.model or not self._role_applies(harness):
            return None
        if role.provider and self.settings.harness(harness).pass_provider_keys:
            return role.model if role.model.startswith(f"{role.provider}/") else f"{role.provider}/{role.model}"
        is_of_another_vendor = role.provider and not self.role_harness
        return None if is_of_another_vendor else role.model

    def _unchecked(self, harness: Harness) -> list[str]:
        """List what is still unknown about the harness's login, model and effort. Only starting a worker can tell."""
        inventory = self.find_inventory(harness) or Inventory(models={}, has_login=None)
        model = self._model(harness.name)
        effort = self._effort(harness.name)
        unchecked = []
        if not inventory.has_login:
            unchecked.append("that it has a login")
        if model and model not in inventory.models:
            unchecked.append("that it has this model")
        if effort and effort not in inventory.models.get(model or "", []):
            unchecked.append("that the model takes this effort")
        return unchecked

    def _passed_over_harnesses(self, candidates: list[Candidate], winner: Candidate) -> Iterator[str]:
        """Warn if the role's harness or `defaultHarness` was skipped.

        A harness that is skipped in a preference list gets no warning, since such a list exists to give a fallback.
        """
        for name, ranked_by, objection in candidates[: candidates.index(winner)]:
            is_of_role = name == self.role_harness and not self.role_preference
            is_default = ranked_by == "defaultHarness" and "defaultHarness" in self.settings.given
            if objection and (is_of_role or is_default):
                asker = f"role {self.role_name}" if is_of_role else "defaultHarness"
                yield f"{asker} asks for {name}, but {winner.harness} is used instead: {objection.message}"

    def _passed_over_profiles(self, harness: Harness, used: ResolvedProfile) -> Iterator[str]:
        """Warn of each launch profile that the role or the config asked for and did not get, or that is unknown."""
        ranking = self._profile_ranking(harness)
        asked_for = (self.role.profile, self.config.default_profiles.get(harness.name))
        for name in dict.fromkeys(ranking[: ranking.index(used.name)]):
            try:
                self._program_if_usable(self.settings.profile(name), harness)
            except FleetError as error:
                if name in asked_for or name not in self.settings.profiles:
                    yield f"the launch profile {used.name} is used instead of {name}: {error.message}"

    def _unapplied_settings(self, harness: Harness) -> Iterator[str]:
        """Warn of each setting that does not take effect on the chosen harness."""
        options = self.options
        is_overridden = options.model or options.tier or options.kept_role
        if self.role.model and not is_overridden and not self._role_model(harness.name):
            yield f"role {self.role_name}: its model, {self.role.model}, is not used on {harness.name}"
        if options.budget.tokens and harness.capabilities.usage == "partial":
            yield f"--max-tokens may not hold, because {harness.title} does not report all the tokens that it uses"
        if self._lacks_subagents(harness.name):
            yield f"subagents are required, but {harness.title} has none"


def _no_eligible_harness(candidates: list[Candidate]) -> FleetError:
    """Return the error that lists the objection to each candidate."""
    objections = {each.harness: each.objection for each in candidates if each.objection}
    reasons = "".join(f"\n  {name}: {objection.message}" for name, objection in objections.items())
    hints = dict.fromkeys(objection.hint for objection in objections.values() if objection.hint)
    return FleetError(ErrorCode.NO_HARNESS, f"no harness is eligible:{reasons}", "; or ".join(hints))


def _matches(model: str, pattern: str) -> bool:
    """Return whether a model matches a name, or a prefix that ends in `*`, in any case."""
    if pattern.endswith("*"):
        return model.lower().startswith(pattern[:-1].lower())
    return model.lower() == pattern.lower()
