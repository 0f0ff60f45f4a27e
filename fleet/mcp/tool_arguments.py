"""Reads a tool call's arguments, so that each one is applied, refused, or named in a warning.

Some clients fill in every argument of a tool's schema, and send "", 0, false or [] for those that the model did not
choose. This module calls such a value a placeholder.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fleet.errors import ErrorCode, FleetError, shorten, unknown
from fleet.manifest.model import JSON_TYPES, REQUIRED, Command, Parameter
from fleet.wire import Json

# Each of these names is accepted in place of the listed arguments, unless the command has an argument of that name.
_SYNONYMS = {"id": ("ids", "to"), "text": ("message",), "message": ("text",), "options": ("choices",)}
# This is a second way to give `subagents`.
_REQUIRES_SUBAGENTS = "requiressubagents"
# For these, zero is no usable value, so it can only be a placeholder.
_NEVER_ZERO = ("days", "maxCost", "maxMinutes", "maxTokens", "maxTurns", "revision", "rounds", "workers")
# Ignoring one of these limits would give workers more than the caller meant, so it is an error and not a warning.
_LIMITS = ("maxCost", "maxMinutes", "maxTokens", "maxTurns", "network", "permissionProfile", "tools")
_STARTS_WORKERS = ("boss create", "pipeline resume", "pipeline run", "schedule add", "task drain")
# `_TARGETS` name what a command acts on. The commands in `_ACTS_ON_ALL` take no target, and act on everything.
_TARGETS = ("id", "ids", "name", "to", "worker")
_ACTS_ON_ALL = ("broadcast", "task drain")


def spelling(key: str) -> str:
    """Normalize an argument's name, so that its camelCase, snake_case and kebab-case spellings are equal."""
    return re.sub(r"[-_ ]", "", key).lower()


class ArgumentReader:
    """Reads the arguments of one call. `warnings` then names those that were not applied."""

    def __init__(
        self,
        name: str,
        command: Command,
        *,
        renamed: Mapping[str, str] | None = None,
        foreign: Iterable[str] = (),
        other_actions: Iterable[Command] = (),
        shown: Command | None = None,
    ) -> None:
        """Prepare to read a call of the tool or action `name`, which runs a command.

        An alias has `renamed` arguments, and `foreign` ones that we lack. A tool with several actions has the
        arguments of its `other_actions` in its schema too. `shown` is the command as its schema has it, if that leaves
        some arguments out.
        """
        self._name = name
        self._command = command
        by_key = {parameter.key: parameter for parameter in command.parameters}
        synonyms = {other: by_key[key] for other, keys in _SYNONYMS.items() for key in keys if key in by_key}
        aliased = {theirs: by_key[ours] for theirs, ours in (renamed or {}).items()}
        self._parameters = {spelling(key): each for key, each in (synonyms | by_key | aliased).items()}
        in_schema = {by_key[each.key] for each in (shown or command).parameters if not each.arg.for_people}
        self._in_schema = set(aliased.values()) or in_schema
        self._foreign = set(map(spelling, foreign))
        # The parameters of the other actions, by their spelling.
        self._elsewhere: dict[str, list[Parameter]] = {}
        for action in other_actions:
            self._foreign.add(_REQUIRES_SUBAGENTS)
            for parameter in action.parameters:
                self._elsewhere.setdefault(spelling(parameter.key), []).append(parameter)
        self.defaults: Json = {}
        self.warnings: list[str] = []
        self.declines_worktree = False

    def read(self, given: Json) -> Json:
        """Return the command's arguments, under their camelCase keys."""
        arguments: Json = {}
        sends_placeholders = self._sends_placeholders(given)
        requires_subagents = None
        for key, value in given.items():
            parameter = self._parameters.get(spelling(key))
            if spelling(key) == _REQUIRES_SUBAGENTS and "subagents" in self._parameters:
                requires_subagents = value
            elif parameter is None:
                self._handle_unknown_key(key, value)
            elif self._applies(parameter, value, sends_placeholders):
                self._take(arguments, key, parameter, _typed(parameter, value))
        self._apply_requires_subagents(arguments, requires_subagents)
        arguments = self.defaults | arguments
        for parameter in self._command.parameters:
            if parameter.default is REQUIRED and parameter.key not in arguments:
                raise FleetError(ErrorCode.USAGE, f"{self._name} needs `{parameter.key}`", parameter.arg.help)
        if self._command.destroys:
            self._check_target_is_meant(given, arguments)
        return arguments

    def _check_target_is_meant(self, given: Json, arguments: Json) -> None:
        """Refuse a destructive call without a target, if an empty or unknown argument may be the intended target."""
        targets = [parameter for parameter in self._command.parameters if parameter.positional]
        if any(target.key in arguments for target in targets):
            return
        # Without `all`, only the missing target says "everything", and an empty key may be an unset variable.
        has_implicit_target = bool(targets) and not arguments.get("all")
        for key, value in given.items():
            parameter = self._parameters.get(spelling(key))
            if parameter is not None and not parameter.positional:
                continue
            if has_implicit_target or not _is_placeholder(key, value):
                raise self._unclear_target_error(key, is_own_key=parameter is not None)

    def _unclear_target_error(self, key: str, *, is_own_key: bool) -> FleetError:
        fault = "is empty" if is_own_key else f"is not an argument of {self._name}"
        problem = f"`{shorten(key, 80)}` {fault}, so nothing was done: {self._name} might act on more than you meant"
        lists = [each.key for each in self._command.parameters if each.positional and each.kind is list]
        hint = f"name each target in `{lists[0]}`, or call it without that key" if lists else "call it without that key"
        return FleetError(ErrorCode.USAGE, problem, hint)

    def _sends_placeholders(self, given: Json) -> bool:
        """Return whether the client seems to fill in every argument.

        A 0 for one of the command's own arguments does not count, because the model may have meant it.
        """
        parameters = {key: self._parameters.get(spelling(key)) for key in given}
        empty = [key for key, value in given.items() if value is not None and _is_empty(value)]
        if any(parameters[key] is None for key in empty):
            return True  # Nobody writes out an empty argument of another action.
        return self._in_schema <= set(parameters.values()) and any(not _is_zero(given[key]) for key in empty)

    def _applies(self, parameter: Parameter, value: Any, sends_placeholders: bool) -> bool:
        """Return whether a value is to be applied. If it is not, and might have been meant, add a warning."""
        key = parameter.key
        if parameter.arg.for_people:
            if not _is_empty(value):
                self.warnings.append(f"`{key}` was ignored: it works only on the command line, as {parameter.flag}")
            return False
        if not _is_empty(value):
            return True
        if value is None:
            return False
        if _is_zero(value) and parameter.kind in (int, float):
            return self._zero_applies(parameter, sends_placeholders)
        if not isinstance(value, str) and not self._is_in_schema_type(parameter, value):
            return True  # Such as `network: false`, which says something and must get an error.
        if key == "worktree" and not sends_placeholders:
            self.declines_worktree = True
        if self._command.name.endswith(" update") and parameter.kind is not bool and not sends_placeholders:
            how = '; to remove them all, pass ["none"]' if key == "needs" else ""
            self.warnings.append(f"`{key}` is empty, so it was left unchanged{how}")
        return False

    def _zero_applies(self, parameter: Parameter, sends_placeholders: bool) -> bool:
        """Return whether a 0 is to be applied. If it is not, and might have been meant, add a warning."""
        key = parameter.key
        if parameter.default == 0:
            return False
        # If a timeout stops the work, then no time at all would mean no work.
        if key in _NEVER_ZERO or (key == "timeout" and self._command.timeout_stops):
            if not sends_placeholders:
                self.warnings.append(f"`{key}` cannot be 0, so it counts as not given")
            return False
        if sends_placeholders:
            self.warnings.append(
                f"`{key}: 0` counts as not given, because the call has other empty arguments; if you mean 0, omit those"
            )
        return not sends_placeholders

    def _is_in_schema_type(self, parameter: Parameter, value: Any) -> bool:
        """Return whether a value has its key's type in any action, since the schema lists only one of those types."""
        kinds = {each.kind for each in (parameter, *self._elsewhere.get(spelling(parameter.key), []))}
        return type(value) in kinds or (_is_zero(value) and bool(kinds & {int, float}))

    def _take(self, arguments: Json, key: str, parameter: Parameter, value: Any) -> None:
        if arguments.setdefault(parameter.key, value) != value:
            message = f"{self._name} got `{parameter.key}` twice, with different values; one is spelled `{key}`"
            raise FleetError(ErrorCode.USAGE, message, "give it once")

    def _handle_unknown_key(self, key: str, value: Any) -> None:
        """Refuse an argument that this command lacks, or only warn if it belongs to another action or product."""
        elsewhere = self._elsewhere.get(spelling(key), [])
        if not elsewhere and spelling(key) not in self._foreign:
            own = [each.key for each in self._command.parameters if not each.arg.for_people]
            raise unknown("argument", key, own, "" if own else f"{self._name} takes no arguments")
        if _is_placeholder(key, value):
            return
        name = elsewhere[0].key if elsewhere else None
        if name in _TARGETS and self._command.name in _ACTS_ON_ALL:
            raise self._unclear_target_error(key, is_own_key=False)
        is_limit = name in _LIMITS and self._command.name in _STARTS_WORKERS
        if is_limit or (name == "dryRun" and not self._command.reads):
            problem = f"{self._name} has no `{name}`, so nothing was done"
            raise FleetError(ErrorCode.USAGE, problem, "call it without that")
        self.warnings.append(f"`{shorten(key, 80)}` was ignored: it is not an argument of {self._name}")

    def _apply_requires_subagents(self, arguments: Json, is_required: Any) -> None:
        if is_required in (None, ""):
            return
        if not isinstance(is_required, bool):
            raise FleetError(ErrorCode.USAGE, "`requiresSubagents` must be of type boolean", "or use `subagents`")
        if arguments.get("subagents", "auto") == "auto":
            arguments["subagents"] = "required" if is_required else "not-required"
        elif is_required and arguments["subagents"] != "required":
            self.warnings.append("`requiresSubagents` was ignored: `subagents` is given too")


def _is_placeholder(key: str, value: object) -> bool:
    """Return whether a value is empty or "auto".

    For a target, "auto" is a real value, since it can be a worker's id.
    """
    return _is_empty(value) or (value == "auto" and spelling(key) not in _TARGETS)


def _is_zero(value: object) -> bool:
    return type(value) in (int, float) and value == 0


def _is_empty(value: object) -> bool:
    if isinstance(value, list):
        return all(item is None or (isinstance(item, str) and not item.strip()) for item in value)
    return not (value.strip() if isinstance(value, str) else value)


def _typed(parameter: Parameter, value: Any) -> Any:
    """Check a value against its parameter's type, and return it. A single string is accepted for a list."""
    if parameter.kind is list:
        value = [item for item in value if not _is_empty([item])] if isinstance(value, list) else [value]
        is_valid = all(isinstance(item, str) for item in value)
    else:
        is_valid = type(value) in ((int, float) if parameter.kind is float else (parameter.kind,))
    if not is_valid:
        problem = f"`{parameter.key}` must be of type {JSON_TYPES[parameter.kind]}"
        problem += ", with strings as its items" if parameter.kind is list else ""
        raise FleetError(ErrorCode.USAGE, problem, parameter.arg.help)
    return value
