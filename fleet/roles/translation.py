"""Translates the keys of a role file, in whichever dialect, into a `Role`."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Callable, Collection
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from fleet.manifest import worker_commands
from fleet.roles import dialects, foreign_tools, keys, lookalikes, named_commands, tools, watchdog
from fleet.roles.model import PHASES, McpServer, Role, ToolRule
from fleet.roles.reading import Document, Entry, broken

_PERMISSION_MODES = {
    **dict.fromkeys(["plan", "readonly"], "read-only"),
    # All of these mean the default rights. No permission mode can turn the sandbox off.
    **dict.fromkeys(
        ["default", "acceptedits", "auto", "dontask", "bypasspermissions", "bypass", "workspacewrite"], "write"
    ),
    "dangerfullaccess": "write",
}
_SERVER_KEYS = {"environment": "env", "http_headers": "headers"}
_HOOK_KEYS = ("type", "command", "timeout", "matcher")
_LISTS = ("composes", "hook_mixins", "banned_modes", "skills", "pi_extra_config_dirs")
# These permission profiles neither close the network nor hide any path of the user's own choice.
_OPEN_PROFILES = (None, "builder-restricted", "review-readonly", "trusted")
_HINTS: dict[lookalikes.Intent, str] = {
    "closed network": "write `permissionProfile: review-offline` for a reader, or `builder-sealed` for a writer",
    "hidden paths": "put the paths in a permission profile, and name that with `permissionProfile`",
}


def role_of(document: Document, source: str) -> Role:
    """Build the role that a parsed file describes, or raise an error if a restriction in it would be lost."""
    return _Translation(document, source).role()


class _Translation:
    """Collects a role's fields from one file, key by key."""

    def __init__(self, document: Document, source: str) -> None:
        self._document = document
        self._source = source
        self._dialect = dialects.detect({keys.normal(entry.key): entry.value for entry in document.entries}, source)
        self._fields: dict[str, Any] = {"name": PurePath(source).stem, "prompt": document.prompt}
        # This holds only the warnings, the faults and the keys without effect.
        self._notes = Role(warnings=list(document.warnings))
        self._cao_role: str | None = None
        self._has_tool_list = False
        self._listed_cao_tools: list[str] = []
        self._watchdog_seconds: float | None = None
        self._set_by_keys: set[str] = set()
        self._intents: list[tuple[lookalikes.Intent, Entry]] = []

    def role(self) -> Role:
        """Read every key, add what the dialect implies, and return the role."""
        for entry in self._document.entries:
            self._take(entry)
        self._apply_cao_role()
        self._apply_watchdog()
        self._apply_intents()
        dialects.add_implied_by_prompt(self._fields)
        self._dialect.add_implied(self._fields)
        return self._notes.model_copy(update={**self._fields, "dialect": self._dialect.name, "source": self._source})

    def _take(self, entry: Entry) -> None:
        """Apply one key of the role file.

        A wrong value is an error if the key restricts or grants rights. Otherwise the key is dropped with a warning.
        """
        field = self._dialect.own_keys.get(keys.normal(entry.key)) or keys.field_of(entry.key)
        is_guess = field is None
        field = field or keys.misspelt_restriction(entry.key)
        intents = list(lookalikes.intents(entry.key, entry.value)) if field in (None, "profile") else []
        self._intents += [(intent, entry) for intent in intents]
        if field is None:
            if "read-only" not in intents:
                self._note_without_effect(entry)
            return
        if is_guess:
            self._fault(f"the key {entry.key!r} is unknown, and was read as {field}")
        widens = field in ("authorization", "scope") or (field == "permission_profile" and entry.value == "trusted")
        if widens and (is_guess or self._document.is_recovered):
            problem = f"`{entry.key}` grants rights, so it must be written exactly, in valid YAML"
            raise broken(self._source, problem, entry.line)
        try:
            if field in _READERS:
                _READERS[field](self, entry.value)
            elif entry.value not in (None, "", "inherit", "auto"):
                self._set(field, tools.words(entry.value) if field in _LISTS else entry.value)
        except (ValueError, TypeError, AttributeError) as error:
            problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            problem = problem if isinstance(error, ValueError) else "it has the wrong form"
            if field in keys.RESTRICTIONS or widens:
                raise broken(self._source, f"`{entry.key}`: {problem}", entry.line) from None
            self._fault(f"`{entry.key}` is dropped: {problem}")

    def _note_without_effect(self, entry: Entry) -> None:
        self._notes.without_effect.append(entry.key)
        if not keys.is_known(entry.key):
            self._notes.unknown[entry.key] = entry.value
            self._fault(f"the key {entry.key!r} is unknown, and has no effect")

    def _apply_cao_role(self) -> None:
        """Give the role the tools and the scope of its CAO `role`, unless it sets its own."""
        if self._cao_role is not None and not self._has_tool_list:
            if self._cao_role not in tools.CAO_ROLES:
                self._fault(f"the CAO role {self._cao_role!r} is unknown, and so allows no tool")
            self._read_tools(tools.CAO_ROLES.get(self._cao_role, []))
        listed = [name for name in self._listed_cao_tools if self._permits(foreign_tools.CAO_COMMANDS[name])]
        if {"memory_store", "memory_recall"} & set(listed):
            self._fields.setdefault("memory", "project")
        # A list that was guessed from broken YAML must not grant rights.
        lists_delegation = set(listed) & set(foreign_tools.FOR_CONTROLLERS) and not self._document.is_recovered
        if self._cao_role != "supervisor" and not lists_delegation:
            return
        if tools.has(tools.effective(Role.model_construct(**self._fields)), tools.OURS):
            self._fields.setdefault("scope", "project_controller")
        else:
            self._notes.warnings.append(f"it is meant to start workers, but cannot without the tools {tools.OURS}")

    def _permits(self, command: str) -> bool:
        return tools.has(self._fields.get("permitted_actions"), command)

    def _permit_only(self, commands: Collection[str]) -> None:
        """Limit the agent-fleet commands that the role may use to these."""
        self._fields["permitted_actions"] = [
            each for each in worker_commands() if each in commands and self._permits(each)
        ]

    def _apply_watchdog(self) -> None:
        """Use a watchdog's time-out as the time until a stall, unless the role sets that time itself."""
        seconds = self._watchdog_seconds
        if seconds and self._fields.setdefault("stale_timeout_secs", seconds) != seconds:
            self._notes.without_effect.append("watchdog")

    def _apply_intents(self) -> None:
        """Apply each restriction that was written with the wrong key, or refuse the role if that is impossible."""
        for intent, entry in self._intents:
            if intent == "read-only":
                self._fields["permission_mode"] = "read-only"
                self._fault(f"`{entry.key}` was read as `permissionMode: read-only`, which is how to write that")
            elif self._fields.get("permission_profile") in _OPEN_PROFILES:
                problem = f"a role cannot set `{entry.key}` this way, and without it the worker would have more rights"
                raise broken(self._source, problem, entry.line, _HINTS[intent])

    def _set(self, field: str, value: Any) -> None:
        """Validate a field's value and store it. Two values for one restriction are an error."""
        value = getattr(Role.model_validate({field: value}), field)
        if field in keys.RESTRICTIONS and self._fields.get(field, value) != value:
            raise ValueError("it is given twice")
        if field in self._set_by_keys and self._fields[field] != value:
            self._fault(f"`{field}` is given twice, and only the last value counts")
        self._set_by_keys.add(field)
        self._fields[field] = value

    def _add(self, field: str, values: list[Any]) -> None:
        if values:
            self._fields[field] = [*self._fields.get(field, []), *values]

    def _fault(self, text: str) -> None:
        """Record a warning that also fails `role validate --strict`."""
        self._notes.warnings.append(text)
        self._notes.faults.append(text)

    def _unknown_tools(self, names: list[str]) -> None:
        for name in names:
            self._fault(f"the tool {name!r} is unknown")

    def _unknown_keys(self, given: dict[str, Any], known: Collection[str], owner: str) -> None:
        for key in given:
            if key not in known:
                self._fault(f"the key {key!r} of {owner} is unknown, and has no effect")

    # Each field whose value is not taken as it is has a method below, and a row in `_READERS`.

    def _read_cao_role(self, value: str) -> None:
        self._cao_role = str(value)

    def _read_watchdog(self, value: Any) -> None:
        seconds, unused = watchdog.read(value)
        self._watchdog_seconds = Role.model_validate({"stale_timeout_secs": seconds}).stale_timeout_secs
        self._notes.without_effect += unused

    def _read_prompt(self, value: str | None) -> None:
        """Put a prompt that a key gives ahead of the file's body."""
        given = Role.model_validate({"prompt": value or ""}).prompt
        if given.strip() != self._fields["prompt"]:
            self._fields["prompt"] = "\n\n".join(filter(None, [given, self._fields["prompt"]]))

    def _read_permission_profile(self, value: str | None) -> None:
        if value in (None, ""):
            raise ValueError("it has no value")
        if value not in ("inherit", "auto"):
            self._set("permission_profile", value)

    def _read_harness(self, value: str) -> None:
        if value not in (None, "", "auto"):
            self._set("harness", dialects.HARNESS_NAMES.get(value.lower().replace("-", "_"), value.lower()))

    def _read_model(self, value: str) -> None:
        name = str(value or "").strip()
        if re.search(r"\s", name):
            raise ValueError(f"{name!r} is a model's title, and not its id")
        if name not in ("", "inherit", "auto"):
            self._set("model", name)

    def _read_memory(self, value: Any) -> None:
        if value:
            self._set("memory", {"user": "global", "local": "project", True: "project"}.get(value, value))

    def _read_authorization(self, value: Any) -> None:
        if set(value) - {"scope"}:
            raise ValueError(f"it has no key {min(set(value) - {'scope'})!r}")
        self._set("scope", value.get("scope"))

    def _read_permission_mode(self, value: str) -> None:
        name = keys.normal(value)
        if name not in _PERMISSION_MODES:
            near = difflib.get_close_matches(name, _PERMISSION_MODES, 1, 0.7)
            name = near[0] if near else "readonly"
            self._fault(f"the permission mode {value!r} is unknown, and was read as {_PERMISSION_MODES[name]}")
        self._set("permission_mode", _PERMISSION_MODES[name])

    def _read_tools(self, value: Any) -> None:
        """Read a list of the allowed tools, or a map of switches. A second list narrows the first."""
        if isinstance(value, dict):
            self._read_tool_switches(value)
            return
        self._has_tool_list = True
        unknown: list[str] = []
        names = tools.words(value)
        listed, rules = tools.allowed(names, unknown)
        self._listed_cao_tools += foreign_tools.cao_tools(names)
        dialects.add_aliases(self._fields, self._listed_cao_tools)
        self._add("named_commands", named_commands.in_text(" ".join(names)))
        if (commands := tools.allowed_commands(names)) is not None:
            self._permit_only(commands)
        self._unknown_tools(unknown)
        self._add("tool_rules", [rules] if rules else [])
        if listed is not None:
            self._fields["tools"] = tools.both(self._fields.get("tools", listed), listed)

    def _read_tool_switches(self, value: dict[str, Any]) -> None:
        """Read a map from tools to true or false. A tool that it does not name stays on, unless `*` is false."""
        switches = {name: str(on).lower() in ("true", "yes", "on") for name, on in value.items()}
        if switches.pop("*", True):
            self._listed_cao_tools += foreign_tools.cao_tools(name for name, is_on in switches.items() if is_on)
            dialects.add_aliases(self._fields, self._listed_cao_tools)
            switched_on = " ".join(name for name, is_on in switches.items() if is_on)
            self._add("named_commands", named_commands.in_text(switched_on))
            self._switch_off([name for name, is_on in switches.items() if not is_on])
        else:
            self._read_tools([name for name, is_on in switches.items() if is_on])

    def _read_disallowed_tools(self, value: Any) -> None:
        self._switch_off(tools.words(value))

    def _switch_off(self, names: list[str]) -> None:
        unknown: list[str] = []
        if commands := {foreign_tools.CAO_COMMANDS[name] for name in foreign_tools.cao_tools(names)}:
            self._permit_only(set(worker_commands()) - commands)
        denied, rules = tools.denied([name for name in names if not foreign_tools.cao_tool(name)], unknown)
        self._unknown_tools(unknown)
        self._add("disallowed_tools", denied)
        self._add("tool_rules", [rules] if rules else [])

    def _read_permission(self, value: Any) -> None:
        """Read a map from tools to `allow`, `ask`, `deny` or patterns. Nobody is there to ask, so `ask` denies."""
        given = value if isinstance(value, dict) else {"*": value}
        if "ask" in str(given.values()):
            self._notes.warnings.append("a worker has nobody to ask, so a permission of `ask` denies")
        if given.get("*", "allow") != "allow":
            allowed = [name for name, verdict in given.items() if verdict == "allow" or isinstance(verdict, dict)]
            self._read_tools([name for name in allowed if name != "*"])
        for name, verdict in given.items():
            patterns = verdict if isinstance(verdict, dict) else {"*": verdict}
            if name in ("*", "external_directory", "doom_loop") or all(each == "allow" for each in patterns.values()):
                continue
            verdicts = [(pattern, each == "allow") for pattern, each in patterns.items()]
            rules: list[ToolRule] = [
                rule for word in tools.meaning(name)[:1] for rule in tools.rules_for(word, verdicts)
            ]
            denies_all = "allow" not in patterns.values() and patterns.keys() & {"*", "**/*"}
            if denies_all or not rules:
                self._switch_off([name])
            else:
                self._add("tool_rules", [rules])

    def _read_permitted_actions(self, value: Any, field: str = "permitted_actions") -> None:
        """Read a list of our commands, or of families of them. A second list narrows the first."""
        names = [re.sub("[_.-]", " ", word).removeprefix("agent fleet ") for word in tools.words(value)]
        found = [command for command in worker_commands() if {command, command.partition(" ")[0], "*"} & set(names)]
        for name in names:
            if name != "*" and not any(f"{command} ".startswith(f"{name} ") for command in found):
                self._fault(f"a worker has no command {name!r}")
        if "*" not in names:
            self._add("named_commands", found)
        self._fields[field] = [command for command in found if command in self._fields.get(field, found)]

    def _read_allowed_lifecycle_operations(self, value: Any) -> None:
        self._read_permitted_actions(value, "allowed_lifecycle_operations")

    def _read_args(self, value: Any) -> None:
        self._set("args", shlex.split(value) if isinstance(value, str) else value)

    def _read_env(self, value: Any) -> None:
        self._set("env", {name: str(each).lower() if isinstance(each, bool) else each for name, each in value.items()})

    def _read_git_remotes(self, value: Any) -> None:
        for name in value or {}:
            if not re.fullmatch(r"\w[\w./-]*", str(name)) or ".." in str(name):
                raise ValueError(f"git does not accept {name!r} as the name of a remote")
        self._set("git_remotes", value or {})

    def _read_nudges(self, value: Any) -> None:
        self._set("nudges", dict(enumerate(value)) if isinstance(value, list) else value)

    def _read_mcp_servers(self, value: Any) -> None:
        """Read a map of servers, or a list of names and maps. Our own server and disabled ones are left out."""
        if isinstance(value, dict):
            value = [value]
        listed = value if isinstance(value, list) else tools.words(value)
        servers = {
            name: server
            for each in listed
            for name, server in (each if isinstance(each, dict) else {each: None}).items()
        }
        kept = {}
        for name, server in servers.items():
            if server and (server.get("enabled") is False or server.get("disabled") is True):
                continue
            if tools.meaning(f"@{name}") != [tools.OURS]:
                kept[name] = None if server is None else self._server(name, server)
        self._set("mcp_servers", kept)

    def _server(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        """Translate one MCP server's definition into our keys."""
        server = {_SERVER_KEYS.get(key, key): value for key, value in given.items()}
        if not (server.get("command") or server.get("url")):
            raise ValueError(f"{name} has neither a command nor a url")
        command = server.get("command")
        if isinstance(command, list):
            server |= {"command": command[0], "args": [*command[1:], *server.get("args", [])]}
        if server.get("type") == "sse":
            self._fault(f"the MCP server {name} has the type sse, but is reached over streamable HTTP")
        self._unknown_keys(server, [*McpServer.model_fields, "type", "enabled", "disabled"], f"the MCP server {name}")
        return server

    def _read_hooks(self, value: Any) -> None:
        """Read the hooks of each phase. Each is written alone, or in a group under a matcher."""
        phases = {keys.normal(phase): phase for phase in PHASES} | dialects.PHASE_NAMES
        found: dict[str, list[dict[str, Any]]] = {}
        for written, groups in (value if isinstance(value, dict) else {"hooks": value}).items():
            phase = phases.get(keys.normal(written))
            if not phase and (near := difflib.get_close_matches(keys.normal(written), phases, 1, 0.85)):
                raise ValueError(f"there is no phase {written!r}; did you mean {phases[near[0]]}?")
            if not phase or not isinstance(groups, list) or not all(isinstance(group, dict) for group in groups):
                self._fault(f"the hook {written!r} has a form that agent-fleet does not know, and is never run")
                continue
            for group in groups:
                for hook in self._hooks_of_group(group, owner=f"the hook {written}"):
                    found.setdefault(phase, []).append(hook)
        self._set("hooks", found)

    def _hooks_of_group(self, group: dict[str, Any], owner: str) -> list[dict[str, Any]]:
        """Return a group's hooks, each with the tools that the group's matcher names."""
        matcher = str(group.get("matcher") or "*")
        names = [] if matcher in ("*", ".*") else [name.strip() for name in matcher.split("|")]
        if not all(re.fullmatch(r"[\w-]+", name) for name in names):
            raise ValueError(f"the matcher {matcher!r} is not a list of exact tool names")
        if "hooks" in group:
            self._unknown_keys(group, ("matcher", "hooks"), owner)
        hooks = group.get("hooks", [group])
        for hook in hooks:
            if hook.get("type", "command") != "command":
                raise ValueError(f"a hook's type is {hook['type']!r}, and the only one is command")
            self._unknown_keys(hook, _HOOK_KEYS, owner)
        return [{**hook, "tools": names} for hook in hooks]


_READERS: dict[str, Callable[[_Translation, Any], None]] = {
    "allowed_lifecycle_operations": _Translation._read_allowed_lifecycle_operations,
    "args": _Translation._read_args,
    "authorization": _Translation._read_authorization,
    "cao_role": _Translation._read_cao_role,
    "disallowed_tools": _Translation._read_disallowed_tools,
    "env": _Translation._read_env,
    "git_remotes": _Translation._read_git_remotes,
    "harness": _Translation._read_harness,
    "hooks": _Translation._read_hooks,
    "mcp_servers": _Translation._read_mcp_servers,
    "memory": _Translation._read_memory,
    "model": _Translation._read_model,
    "nudges": _Translation._read_nudges,
    "permission": _Translation._read_permission,
    "permission_mode": _Translation._read_permission_mode,
    "permission_profile": _Translation._read_permission_profile,
    "permitted_actions": _Translation._read_permitted_actions,
    "prompt": _Translation._read_prompt,
    "tools": _Translation._read_tools,
    "watchdog": _Translation._read_watchdog,
}
