"""From a file's keys, in whichever dialect, to a role."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from fleet.manifest import worker_commands
from fleet.roles import keys, tools
from fleet.roles.model import PHASES, McpServer, Role, ToolRule
from fleet.roles.reading import Document, Entry, broken, is_toml

_HARNESSES = {"claude_code": "claude", "opencode_cli": "opencode", "gemini_cli": "gemini", "codex_cli": "codex"}
_CLAUDE_PHASES = {"pretooluse": "before_tool", "posttooluse": "post_tool_use", "stop": "on_stop"}
_PERMISSION_MODES = {
    **dict.fromkeys(["plan", "readonly"], "read-only"),
    # The sandbox decides, and no mode takes it away.
    **dict.fromkeys(
        ["default", "acceptedits", "auto", "dontask", "bypasspermissions", "bypass", "workspacewrite"], "write"
    ),
    "dangerfullaccess": "write",
}
_CAO_TOOLS = ("handoff", "assign", "send_message", "delete_terminal", "memory_store", "memory_recall", "load_skill")
_SERVER_KEYS = {"environment": "env", "http_headers": "headers"}
_HOOK_KEYS = ("type", "command", "timeout", "matcher")
_LISTS = ("composes", "hook_mixins", "banned_modes", "skills", "pi_extra_config_dirs")


def role_of(document: Document, source: str) -> Role:
    return _Translation(document, source).role()


def _dialect(given: dict[str, Any], source: str) -> str:
    """Tool names mean the same in each, so a wrong guess can't widen a role."""
    listed = str(given.get("tools", ""))
    signs = {
        "codex": is_toml(source),
        "hermes": "toolsets" in given,
        "cao": re.fullmatch("[a-z_]+", str(given.get("role", "")))
        or re.search("cao-mcp-server|fs_|execute_bash", f"{given.get('mcpservers')} {given.get('allowedtools')}")
        or re.fullmatch(r"\w+_(cli|code)|codex|hermes", str(given.get("provider"))),
        "agent-fleet": given.keys() & {"harness", "permissionprofile", "tier"},
        "cacophony": given.keys()
        & {"composes", "authorization", "reintegration", "hookmixins", "agenttypes", "shellrc"}
        or given.get("type") in ("claude", "claude_code", "codex", "pi", "opencode"),
        "opencode": given.get("mode") in ("primary", "subagent", "all")
        or isinstance(given.get("tools"), dict)
        or given.keys() & {"permission", "permissions"},
        "pi": given.keys() & {"thinking", "systempromptmode", "inheritskills"}
        or re.fullmatch(r"((read|write|edit|bash|grep|find|ls)[, ]*)+", listed),
    }
    by_folder = {".config/opencode": "opencode", "cli-agent-orchestrator": "cao", ".hermes": "hermes", ".pi/": "pi"}
    in_folder = (dialect for part, dialect in by_folder.items() if part in source)
    return next((dialect for dialect, sign in signs.items() if sign), None) or next(in_folder, "claude")


class _Translation:
    def __init__(self, document: Document, source: str) -> None:
        self._document, self._source = document, source
        self._dialect = _dialect({keys.normal(entry.key): entry.value for entry in document.entries}, source)
        self._fields: dict[str, Any] = {"name": PurePath(source).stem, "prompt": document.prompt}
        self._about = Role(warnings=list(document.warnings))
        self._cao_role: str | None = None
        self._has_a_list = False
        self._set_by_keys: set[str] = set()

    def role(self) -> Role:
        for entry in self._document.entries:
            self._take(entry)
        fields, prompt = self._fields, self._fields["prompt"]
        if self._cao_role is not None and not self._has_a_list:
            if self._cao_role not in tools.CAO_ROLES:
                self._fault(f"the CAO role {self._cao_role!r} is unknown, and so allows no tool")
            self._read_tools(tools.CAO_ROLES.get(self._cao_role, []))
        if self._cao_role == "supervisor":
            fields.setdefault("scope", "project_controller")
        if self._dialect == "cao":
            fields["tool_aliases"] = list(_CAO_TOOLS)
        elif used := [name for name in _CAO_TOOLS if re.search(rf"\b{name}\(|`{name}`", prompt)]:
            fields["tool_aliases"] = used
        if "memory_store" in prompt:
            fields.setdefault("memory", "project")
        if self._dialect == "hermes" and re.search(r"\btask\(", prompt):
            fields["tool_aliases"], fields["tools"] = ["task"], fields.get("tools") and [*fields["tools"], tools.OURS]
        if "persistent" in fields and self._dialect == "cacophony":
            fields.setdefault("restart", "failure" if fields["persistent"] else None)
        return self._about.model_copy(update={**fields, "dialect": self._dialect, "source": self._source})

    def _take(self, entry: Entry) -> None:
        field = keys.field_of(entry.key, self._dialect)
        is_guess = field is None and (field := keys.misspelt_restriction(entry.key)) is not None
        if field is None:
            self._about.without_effect.append(entry.key)
            if not keys.is_known(entry.key):
                self._about.unknown[entry.key] = entry.value
                self._fault(f"the key {entry.key!r} is unknown, and has no effect")
            return
        if is_guess:
            self._fault(f"the key {entry.key!r} is unknown, and was read as {field}")
        widens = field in ("authorization", "scope") or (field == "permission_profile" and entry.value == "trusted")
        if widens and (is_guess or self._document.is_recovered):
            raise broken(
                self._source, f"`{entry.key}` grants rights, so it must be written exactly, in valid YAML", entry.line
            )
        try:
            if reader := getattr(self, f"_read_{field}", None):
                reader(entry.value)
            elif entry.value not in (None, "", "inherit", "auto"):
                self._set(field, tools.words(entry.value) if field in _LISTS else entry.value)
        except (ValueError, TypeError, AttributeError) as error:
            problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            problem = problem if isinstance(error, ValueError) else "it has the wrong form"
            if field in keys.RESTRICTIONS or widens:
                raise broken(self._source, f"`{entry.key}`: {problem}", entry.line) from None
            self._fault(f"`{entry.key}` is dropped: {problem}")

    def _set(self, field: str, value: Any) -> None:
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
        self._about.warnings.append(text)
        self._about.faults.append(text)

    def _unknown_tools(self, names: list[str]) -> None:
        for name in names:
            self._fault(f"the tool {name!r} is unknown")

    def _unknown_keys(self, given: dict[str, Any], known: Collection[str], owner: str) -> None:
        for key in given:
            if key not in known:
                self._fault(f"the key {key!r} of {owner} is unknown, and has no effect")

    # One method for each field that is not taken as it is.

    def _read_cao_role(self, value: str) -> None:
        self._cao_role = str(value)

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
            self._set("harness", _HARNESSES.get(value.lower().replace("-", "_"), value.lower()))

    def _read_model(self, value: str) -> None:
        if re.search(r"\s", name := str(value or "").strip()):
            raise ValueError(f"{name!r} is a title, and no model's id")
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
        if isinstance(value, dict):  # OpenCode's switches. What they don't name stays on.
            switches = {name: str(on).lower() in ("true", "yes", "on") for name, on in value.items()}
            if not switches.pop("*", True):
                return self._read_tools([name for name in switches if switches[name]])
            return self._switch_off([name for name in switches if not switches[name]])
        self._has_a_list, unknown = True, list[str]()
        listed, rules = tools.allowed(tools.words(value), unknown)
        self._unknown_tools(unknown)
        self._add("tool_rules", [rules] if rules else [])
        if listed is not None:
            self._fields["tools"] = tools.both(self._fields.get("tools", listed), listed)
        return None

    def _read_disallowed_tools(self, value: Any) -> None:
        self._switch_off(tools.words(value))

    def _switch_off(self, names: list[str]) -> None:
        denied, rules = tools.denied(names, unknown := list[str]())
        self._unknown_tools(unknown)
        self._add("disallowed_tools", denied)
        self._add("tool_rules", [rules] if rules else [])

    def _read_permission(self, value: Any) -> None:
        """OpenCode's. Nobody is there to ask, so `ask` denies."""
        given = value if isinstance(value, dict) else {"*": value}
        if "ask" in str(given.values()):
            self._about.warnings.append("nobody is there to ask, so a permission of `ask` denies")
        if given.get("*", "allow") != "allow":
            self._read_tools(
                [
                    name
                    for name, verdict in given.items()
                    if name != "*" and (verdict == "allow" or isinstance(verdict, dict))
                ]
            )
        for name, verdict in given.items():
            patterns = verdict if isinstance(verdict, dict) else {"*": verdict}
            rules: list[ToolRule] = [
                rule
                for word in tools.meaning(name)[:1]
                for rule in tools.rules_for(word, ((p, v == "allow") for p, v in patterns.items()))
            ]
            if name in ("*", "external_directory", "doom_loop") or all(each == "allow" for each in patterns.values()):
                continue
            is_total = not rules or ("allow" not in patterns.values() and patterns.keys() & {"*", "**/*"})
            self._switch_off([name]) if is_total else self._add("tool_rules", [rules])

    def _read_permitted_actions(self, value: Any, field: str = "permitted_actions") -> None:
        names = [re.sub("[_.-]", " ", word).removeprefix("agent fleet ") for word in tools.words(value)]
        found = [command for command in worker_commands() if {command, command.partition(" ")[0], "*"} & set(names)]
        for name in names:
            if name != "*" and not any(f"{command} ".startswith(f"{name} ") for command in found):
                self._fault(f"a worker has no command {name!r}")
        self._fields[field] = [command for command in found if command in self._fields.get(field, found)]

    def _read_allowed_lifecycle_operations(self, value: Any) -> None:
        self._read_permitted_actions(value, "allowed_lifecycle_operations")

    def _read_args(self, value: Any) -> None:
        import shlex

        self._set("args", shlex.split(value) if isinstance(value, str) else value)

    def _read_env(self, value: Any) -> None:
        self._set("env", {name: str(each).lower() if isinstance(each, bool) else each for name, each in value.items()})

    def _read_nudges(self, value: Any) -> None:
        self._set("nudges", dict(enumerate(value)) if isinstance(value, list) else value)

    def _read_mcp_servers(self, value: Any) -> None:
        listed = [value] if isinstance(value, dict) else value if isinstance(value, list) else tools.words(value)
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
        if isinstance(command := server.get("command"), list):
            server |= {"command": command[0], "args": [*command[1:], *server.get("args", [])]}
        if server.get("type") == "sse":
            self._fault(f"the MCP server {name} has the type sse, but is reached over streamable HTTP")
        self._unknown_keys(server, [*McpServer.model_fields, "type", "enabled", "disabled"], f"the MCP server {name}")
        return server

    def _read_hooks(self, value: Any) -> None:
        phases = {keys.normal(phase): phase for phase in PHASES} | _CLAUDE_PHASES
        found: dict[str, list[dict[str, Any]]] = {}
        for written, groups in (value if isinstance(value, dict) else {"hooks": value}).items():
            phase = phases.get(keys.normal(written))
            if not phase and (near := difflib.get_close_matches(keys.normal(written), phases, 1, 0.85)):
                raise ValueError(f"there is no phase {written!r}; did you mean {phases[near[0]]}?")
            if not phase or not isinstance(groups, list) or not all(isinstance(group, dict) for group in groups):
                self._fault(f"the hook {written!r} has a shape that we don't know, and is never run")
                continue
            for group in groups:
                matcher = str(group.get("matcher") or "*")
                names = [] if matcher in ("*", ".*") else [name.strip() for name in matcher.split("|")]
                if not all(re.fullmatch(r"[\w-]+", name) for name in names):
                    raise ValueError(f"the matcher {matcher!r} is not a list of exact tool names")
                if "hooks" in group:
                    self._unknown_keys(group, ("matcher", "hooks"), f"the hook {written}")
                for hook in group.get("hooks", [group]):
                    if hook.get("type", "command") != "command":
                        raise ValueError(f"a hook's type is {hook['type']!r}, and the only one is command")
                    self._unknown_keys(hook, _HOOK_KEYS, f"the hook {written}")
                    found.setdefault(phase, []).append({**hook, "tools": names})
        self._set("hooks", found)
