"""The choice itself. Pure: what is installed, and what is cached, are asked through functions that are passed in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fleet.config import keys, values
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Budget
from fleet.roles import requirements
from fleet.roles.library import Library
from fleet.roles.model import Role
from fleet.routing.inventory import Inventory
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.settings.harnesses import Harness
from fleet.settings.load import ResolvedProfile, Settings

READ_ONLY_PROFILE = "review-readonly"

Finder = Callable[[str], str | None]
Recall = Callable[[Harness], Inventory | None]
# Until when a harness is held by a usage limit, in words.
Cooling = Callable[[Harness], str | None]


@dataclass(frozen=True)
class SpawnOptions:
    """The caller's choices. None is "not chosen"."""

    role: str | None = None
    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: str | None = None
    needs_subagents: bool | None = None
    instructions: str | None = None
    cwd: str | None = None
    tools: str | None = None
    # Where the repository's roles are looked for, and on a resume the role that it has already.
    workspace: Path | None = None
    kept_role: Role | None = None
    scope: str | None = None
    persistent: bool = False
    restart: str | None = None
    on_limit: str | None = None
    budget: Budget = field(default_factory=Budget)
    network: str | None = None
    grants: keys.Project = field(default_factory=keys.Project)
    # It is started only to be asked about itself.
    is_utility: bool = False
    job: str | None = None
    # In place of the role's tier, and of its model.
    tier: str | None = None


class Candidate(NamedTuple):
    harness: str
    # What put it at this rank.
    ranked_by: str
    # Why it can't be used, if it can't.
    objection: FleetError | None


@dataclass(frozen=True)
class Route:
    role: str | None
    definition: Role
    # The permission profile that it would have had, if its tools had not made it read-only.
    narrowed_from: str | None
    harness: Harness
    profile: ResolvedProfile
    command: str
    permission_profile: str
    model: str | None
    effort: str | None
    role_instructions: str
    candidates: list[Candidate]
    # What only starting it can tell.
    unchecked: list[str]
    warnings: list[str] = field(default_factory=list)


def none_if_auto(value: str | None) -> str | None:
    value = (value or "").strip()
    return None if value.lower() in ("", "auto") else value


def route(
    options: SpawnOptions,
    settings: Settings,
    find: Finder,
    recall: Recall = lambda _: None,
    cooling: Cooling = lambda _: None,
) -> Route:
    """If a usage limit is all that stands in the way of every harness, the first is chosen, and may wait."""
    try:
        return _Router(options, settings, find, recall, cooling).decide()
    except FleetError:
        return _Router(options, settings, find, recall, lambda _: None).decide()


class _Router:
    def __init__(
        self, options: SpawnOptions, settings: Settings, find: Finder, recall: Recall, cooling: Cooling
    ) -> None:
        self.wishes, self.settings, self.find, self.recall = options, settings, find, recall
        self.cooling = cooling
        self.config, self.routing = settings.config, settings.config.routing
        self.role_name, role = _role(options, settings.roles(options.workspace))
        self.warnings = [f"role {self.role_name}: {text}" for text in (*role.warnings, *settings.objections_to(role))]
        self.changes_nothing = requirements.changes_nothing(role)
        if options.tools:
            role = requirements.with_tools(role, options.tools, unknown_tools := list[str]())
            self.changes_nothing |= requirements.changes_nothing(role)
            self.warnings += [f"--tools: {name!r} is unknown, and is left out" for name in unknown_tools]
        self.role, self.role_profile = role, settings.profiles.get(role.profile or "")
        self.preset = (role.harness in settings.harnesses and role.harness) or (
            self.role_profile and self.role_profile.harness
        )
        if not self.preset and role.model and not role.source.startswith("roles."):
            self.preset = self._harness_of(f"{role.provider}/{role.model}" if role.provider else role.model)
        names = (self.role_name or "").split(",")
        self.order = next((self.routing.roles[name] for name in names[::-1] if name in self.routing.roles), [])
        by_role = any(each.requires_subagents for name, each in self.routing.role_requirements.items() if name in names)
        self.needs_subagents = by_role if options.needs_subagents is None else options.needs_subagents

    def _harness_of(self, model: str) -> str | None:
        rules = self.routing.model_routing.rules
        return next((rule.harness for rule in rules if any(_matches(model, each) for each in rule.patterns)), None)

    def _permission(self) -> tuple[str, str | None]:
        role = self.role
        named = self.wishes.permission_profile or role.permission_profile
        if self.wishes.permission_profile is None and role.permission_mode == "read-only":
            is_a_reader = named and self.settings.permission(named).workspace == "read-only"
            named = named if is_a_reader else READ_ONLY_PROFILE
        if named is None and self.changes_nothing:  # So that the kernel backs the role's limits.
            return READ_ONLY_PROFILE, DEFAULT_PERMISSION_PROFILE
        return self.settings.permission(named or DEFAULT_PERMISSION_PROFILE).name, None

    def decide(self) -> Route:
        permission, narrowed_from = self._permission()
        explicit = self._explicit()
        ranking = dict([explicit]) if explicit else self._ranking()
        candidates = [Candidate(name, why, self._objection(name, bool(explicit))) for name, why in ranking.items()]
        winner = next((candidate for candidate in candidates if not candidate.objection), None)
        if winner is None:
            raise candidates[0].objection if explicit and candidates[0].objection else self._nobody(candidates)

        harness = self.settings.harness(winner.harness)
        profile, command = self._profile(harness)
        keeps_instructions = self._role_applies(harness.name) or self.routing.fallback.preserve_role_instructions
        lacks_subagents = self.needs_subagents and harness.name not in self.routing.capabilities.requires_subagents
        return Route(
            role=self.role_name,
            definition=self.role,
            narrowed_from=narrowed_from,
            harness=harness,
            profile=profile,
            command=command,
            permission_profile=permission,
            model=self._model(harness.name),
            effort=self._effort(harness.name),
            role_instructions=self.role.prompt if keeps_instructions else "",
            candidates=candidates,
            unchecked=self._unchecked(harness),
            warnings=[
                *self.warnings,
                *self._passed_over_harnesses(candidates, winner),
                *self._passed_over_profiles(harness, profile),
                *self._unapplied_settings(harness),
                *([f"subagents are required, but {harness.title} has none"] if lacks_subagents else []),
            ],
        )

    def _passed_over_harnesses(self, candidates: list[Candidate], winner: Candidate) -> Iterator[str]:
        """Name each harness that the user asked for and did not get. An order of harnesses expects a fallback."""
        for name, ranked_by, objection in candidates[: candidates.index(winner)]:
            is_preset = name == self.preset and not self.order
            is_default = ranked_by == "defaultHarness" and "defaultHarness" in self.settings.given
            if objection and (is_preset or is_default):
                asker = f"role {self.role_name}" if is_preset else "defaultHarness"
                yield f"{asker} asks for {name}, but {winner.harness} is used instead: {objection.message}"

    def _passed_over_profiles(self, harness: Harness, used: ResolvedProfile) -> Iterator[str]:
        """Name each launch profile that the role or the config asked for and did not get, or that does not exist."""
        order = self._profile_order(harness)
        asked_for = (self.role.profile, self.config.default_profiles.get(harness.name))
        for name in dict.fromkeys(order[: order.index(used.name)]):
            try:
                self._usable(self.settings.profile(name), harness)
            except FleetError as error:
                if name in asked_for or name not in self.settings.profiles:
                    yield f"the launch profile {used.name} is used instead of {name}: {error.message}"

    def _unapplied_settings(self, harness: Harness) -> Iterator[str]:
        role, options = self.role, self.wishes
        if role.model and not (options.model or options.tier or options.kept_role or self._role_model(harness.name)):
            yield f"role {self.role_name}: its model, {role.model}, is not used on {harness.name}"
        if options.budget.tokens and harness.capabilities.usage == "partial":
            yield f"--max-tokens may not hold, because {harness.title} does not report all the tokens that it uses"

    def _explicit(self) -> tuple[str, str] | None:
        """The harness that the caller's own choices lead to, and how. It has no fallback."""
        options, rules = self.wishes, self.routing.model_routing
        profile = options.profile and self.settings.profile(options.profile)
        if options.harness:
            return self.settings.harness(options.harness).name, "you chose it"
        if profile:
            return profile.harness, f"you chose the profile {profile.name}"
        if options.model:
            for rule in rules.rules:
                if pattern := next((each for each in rule.patterns if _matches(options.model, each)), None):
                    return rule.harness, f"the model matches {pattern}"
            if rules.unmatched_harness:
                return rules.unmatched_harness, "the model matches no rule (unmatchedHarness)"
        return None

    def _ranking(self) -> dict[str, str]:
        given = self.settings.given
        default_leads = "defaultHarness" in given and "preference" not in given.get("routing", {})
        orders = [
            ("the role's preset", [self.preset] if self.preset else []),
            (f"routing.roles.{self.role_name}", self.order),
            ("defaultHarness", [self.config.default_harness] if default_leads else []),
            ("routing.preference", self.routing.preference),
            ("defaultHarness", [self.config.default_harness]),
        ]
        ranking: dict[str, str] = {}
        for why, names in orders:
            for name in names:
                ranking.setdefault(name, why)
        return ranking

    def _objection(self, name: str, explicit: bool) -> FleetError | None:
        if name in self.config.disabled_harnesses:
            return FleetError(ErrorCode.HARNESS_DISABLED, f"{name} is disabled", "take it out of disabledHarnesses")
        if not explicit and name in self.routing.explicit_only:
            return FleetError(ErrorCode.EXPLICIT_ONLY, f"{name} is used only when it is chosen: --harness {name}")
        if not explicit and self.needs_subagents and name not in self.routing.capabilities.requires_subagents:
            return FleetError(ErrorCode.NO_SUBAGENTS, f"{name} has no subagents")
        try:
            harness = self.settings.harness(name)
            if (effort := self._effort(name)) and effort not in harness.efforts:
                hint = f"choose from: {', '.join(harness.efforts)}" if harness.efforts else "leave --effort out"
                return FleetError(ErrorCode.UNKNOWN_EFFORT, f"{harness.title} has no effort {effort!r}", hint)
            self._profile(harness)
        except FleetError as error:
            return error
        if unmet := requirements.unmet(self.role, harness.enforces):
            message = f"{harness.title} cannot give the role {' or '.join(unmet)}"
            return FleetError(
                ErrorCode.UNSUPPORTED, message, "use another harness: `agent_fleet role show` says which can"
            )
        if self.wishes.budget.cost and harness.capabilities.usage != "cost":
            return FleetError(
                ErrorCode.UNSUPPORTED, f"{harness.title} gives no prices, so --max-cost can't hold", "use --max-tokens"
            )
        if not explicit and (until := self.cooling(harness)):
            return FleetError(ErrorCode.RATE_LIMIT, f"{harness.title} is held by a usage limit until {until}")
        inventory, model = self.recall(harness), self._model(name)
        if inventory and inventory.has_login is False and not explicit:
            return FleetError(ErrorCode.AUTH, f"{harness.title} has no login", harness.login)
        variants = inventory.models.get(model or "") if inventory and harness.efforts_are_variants else None
        if effort and variants is not None and effort not in variants:
            return FleetError(
                ErrorCode.UNKNOWN_EFFORT, f"{model} has no effort {effort}", f"it has: {', '.join(variants) or 'none'}"
            )
        return None

    def _unchecked(self, harness: Harness) -> list[str]:
        inventory = self.recall(harness) or Inventory(models={}, has_login=None)
        model, effort = self._model(harness.name), self._effort(harness.name)
        doubts = {
            "that it has a login": not inventory.has_login,
            "that it has this model": model and model not in inventory.models,
            "that the model takes this effort": effort and effort not in inventory.models.get(model or "", []),
        }
        return [what for what, is_open in doubts.items() if is_open]

    def _profile(self, harness: Harness) -> tuple[ResolvedProfile, str]:
        """The first usable launch profile, and its program. Otherwise raises what was wrong with the first."""
        objections = []
        for name in self._profile_order(harness):
            try:
                profile = self.settings.profile(name)
                return profile, self._usable(profile, harness)
            except FleetError as error:
                objections.append(error)
        raise objections[0]

    def _profile_order(self, harness: Harness) -> list[str]:
        if self.wishes.profile:
            return [self.wishes.profile]
        preset = [self.role_profile.name] if self.role_profile and harness.name == self.preset else []
        default = [self.config.default_profiles.get(harness.name) or next(iter(harness.profiles))]
        preferred = self.routing.profile_preferences.get(harness.name, [])
        is_ordered = harness.name in self.settings.given.get("routing", {}).get("profilePreferences", {})
        return list(filter(None, [*preset, *([*preferred, *default] if is_ordered else [*default, *preferred])]))

    def _usable(self, profile: ResolvedProfile, harness: Harness) -> str:
        name = profile.name
        if profile.harness != harness.name:
            message = f"cannot use the profile {name} with {harness.name}: it is one of {profile.harness}'s"
            raise FleetError(ErrorCode.OTHER_HARNESS, message, f"choose from: {', '.join(harness.profiles)}")
        if not profile.spawnable:
            raise FleetError(ErrorCode.NOT_SPAWNABLE, f"the profile {name} is not spawnable", "choose another")
        needed = profile.needs_permission_profile
        if needed and needed != self.wishes.permission_profile:
            message = f"cannot use {name} unless you choose the permission profile {needed} yourself"
            raise FleetError(ErrorCode.NEEDS_TRUST, message, f"add --permission-profile {needed} if you mean it")
        least = 60 * (self.config.idle_timeout_minutes + self.config.cleanup_grace_minutes)
        if not profile.one_shot and values.seconds(runtime := profile.max_runtime or self.config.max_runtime) <= least:
            message = f"the profile {name} has a maxRuntime of {runtime}, which is not above the idle time plus grace"
            raise FleetError(
                ErrorCode.CONFIG, message, f"raise it above {least / 60:g} minutes, or make the profile one-shot"
            )
        if command := self.find(profile.command):
            return command
        if profile.command == harness.command:
            message = f"cannot find {harness.title}: there is no `{harness.command}` on your PATH"
            raise FleetError(ErrorCode.NO_HARNESS, message, f"install it: {harness.install}")
        raise FleetError(
            ErrorCode.NO_HARNESS, f"cannot find {profile.command}", f"mend profiles.{name}.command in the config"
        )

    def _role_applies(self, harness: str) -> bool:
        return not self.preset or harness == self.preset

    def _effort(self, harness: str) -> str | None:
        by_role = self.role.effort if self._role_applies(harness) else None
        return self.wishes.effort or by_role or self.config.default_efforts.get(harness)

    def _role_model(self, harness: str) -> str | None:
        """Return the role's model as this harness names it, or None if it does not apply to this harness."""
        role = self.role
        if not role.model or not self._role_applies(harness):
            return None
        if role.provider and self.settings.harness(harness).pass_provider_keys:
            return role.model if role.model.startswith(f"{role.provider}/") else f"{role.provider}/{role.model}"
        is_of_another_vendor = role.provider and not self.preset
        return None if is_of_another_vendor else role.model

    def _model(self, harness: str) -> str | None:
        role, by_role = self.role, self._role_model(harness)
        by_tier = self.config.tiers.get(role.tier, {}).get(harness) if role.tier else None
        by_wish = self.wishes.model or next(
            (m.get(harness) for t, m in self.config.tiers.items() if t == self.wishes.tier), None
        )
        model = by_wish or by_role or by_tier or none_if_auto(self.config.default_models.get(harness))
        for prefix in self.routing.model_routing.strip_prefixes.get(harness, []):
            if model and model.lower().startswith(prefix.lower()) and len(model) > len(prefix):
                return model[len(prefix) :]
        return model

    def _nobody(self, candidates: list[Candidate]) -> FleetError:
        objections = [(each.harness, each.objection) for each in candidates if each.objection]
        reasons = "".join(f"\n  {name}: {objection.message}" for name, objection in objections)
        hints = [objection.hint for _, objection in objections if objection.hint]
        return FleetError(ErrorCode.NO_HARNESS, f"no harness is eligible:{reasons}", "; or ".join(dict.fromkeys(hints)))


def _matches(model: str, pattern: str) -> bool:
    model, pattern = model.lower(), pattern.lower()
    return model.startswith(pattern[:-1]) if pattern.endswith("*") else model == pattern


def role_name(written: str | None) -> str | None:
    """Return the name that a worker's record gives to this role, or to these roles with commas between them."""
    return ",".join(filter(None, map(none_if_auto, (written or "").lower().split(",")))) or None


def _role(options: SpawnOptions, library: Library) -> tuple[str | None, Role]:
    name = role_name(options.role)
    if options.kept_role or name is None:
        return name, (options.kept_role or Role()).model_copy(update={"warnings": []})
    names = name.split(",")
    try:
        return name, library.compose(names).role
    except FleetError as error:
        if error.code != ErrorCode.UNKNOWN_ROLE or len(names) > 1 or library.find(name) or "/" in name:
            raise
    # Any name will do for a custom role. But a slip in `reviewer` would make a writer of a read-only worker.
    if name not in (known := library.names()) and (near := sorted(_one_slip_from(name, known))):
        hint = f"did you mean {' or '.join(near)}? To make it a role of its own: agent_fleet role create {name}"
        raise FleetError(ErrorCode.UNKNOWN_ROLE, f"cannot find role {options.role!r}", hint)
    warnings = [] if name in known else ["no file defines it, so it has no prompt and no limits"]
    return name, Role(name=name, source=f"roles.{name}", warnings=warnings)


def _one_slip_from(name: str, known: Iterable[str]) -> list[str]:
    """A letter added, dropped or changed, or two neighbours swapped."""

    def is_slip(other: str) -> bool:
        at = next((n for n, (ours, theirs) in enumerate(zip(name, other, strict=False)) if ours != theirs), None)
        if at is None:
            return abs(len(name) - len(other)) == 1
        ours, theirs = name[at:], other[at:]
        return theirs in (ours[1:], ours[1::-1] + ours[2:]) or theirs[1:] in (ours, ours[1:])

    return list(filter(is_slip, known))
