"""Translates the tool names of every role dialect into one vocabulary, whose terms are called words here."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Iterable

from fleet.roles import foreign_tools
from fleet.roles.model import Role, ToolRule

OURS = "@cao-mcp-server"
# This stands for every MCP server.
ANY_SERVER = "@*"
BASIC = ("fs_read", "fs_list", "fs_write", "execute_bash", "web_fetch", "@builtin")
_NAMES = {
    "fs_read": "read notebookread view file",
    "fs_list": "grep glob ls list find search file",
    "fs_write": "write edit multiedit notebookedit patch applypatch file",
    "execute_bash": "bash shell terminal bashoutput killshell killbash",
    "web_fetch": "webfetch websearch web codesearch",
    "@builtin": """todowrite todoread todo task agent skill skills toolsearch taskcreate tasklist taskget taskupdate lsp
        taskoutput teamcreate teamdelete sendmessage askuserquestion exitplanmode slashcommand question
        sessionsearch""",
    OURS: "@fleet @agentfleet delegation",
}
CAO_ROLES = {
    "supervisor": [OURS, "fs_read", "fs_list"],
    "developer": ["@builtin", "fs_*", "execute_bash", "web_fetch", OURS],
    "reviewer": ["@builtin", "fs_read", "fs_list", OURS],
}
# These are the names that hooks and rules use for the tools that take a command or a path.
_CALLED = {
    "execute_bash": ["Bash"],
    "fs_write": ["Edit", "Write", "NotebookEdit"],
    "fs_read": ["Read"],
    "fs_list": ["Grep", "Glob"],
}


def words(value: object) -> list[str]:
    """Split a list, or a text with commas or spaces, into names. A pattern in brackets stays with its name."""
    if isinstance(value, list):
        return [word for item in value for word in words(item)]
    if not isinstance(value, str | None):
        raise ValueError("expected names, in a list or with commas")
    return re.findall(r"[^\s,(]+(?:\([^)]*\))?", value or "")


def meaning(name: str) -> list[str]:
    """Return the words of our vocabulary that a tool's name stands for. An unknown name has none."""
    if foreign_tools.cao_tool(name):
        return [OURS]
    plain = re.sub("[-_]", "", name.partition("(")[0]).lower()
    if found := re.fullmatch(r"mcp__([\w-]+?)(?:__.*)?|([\w-]+)/.+", name):
        return meaning(f"@{found[1] or found[2]}")
    known = [word for word, names in _NAMES.items() if plain in names.split()] or fnmatch.filter(BASIC, name.lower())
    if not known and re.fullmatch(r"@([\w-]+(/.*)?|\*)", name):
        return [name.partition("/")[0]]
    return known


def allowed(names: list[str], unknown: list[str]) -> tuple[list[str] | None, list[ToolRule]]:
    """Translate an allow-list into our words, or into None if it allows everything.

    Also return rules for what the words cannot say, such as `Bash(git *)` or one tool of a server. Each name that
    means nothing to us is added to `unknown`.
    """
    if {"*", "all"} & set(names):
        return None, []
    # A misspelt tool of CAO's server must not stand for the whole server.
    known = [name for name in names if meaning(name) and not foreign_tools.is_unknown_cao_tool(name)]
    unknown += [name for name in names if name not in known]
    narrowed = {name: _narrowing(name) for name in known}
    whole = {word for name, rules in narrowed.items() if not rules for word in meaning(name)}
    partial = [rule for name, rules in narrowed.items() if not whole.issuperset(meaning(name)) for rule in rules]
    # A tool or a server that is allowed only in part is first denied whole.
    partly_allowed = _unique(re.sub(r"^(mcp__.+?__).*", r"\1*", rule.tool) for rule in partial)
    denials = [ToolRule(tool=tool, allow=False) for tool in partly_allowed]
    return _unique(word for name in narrowed for word in meaning(name)), [*denials, *partial]


def allowed_commands(names: list[str]) -> list[str] | None:
    """Return the only commands that an allow-list gives if it names CAO's tools one by one, and otherwise None."""
    others = [name for name in names if not foreign_tools.cao_tool(name)]
    if others == names or has(allowed(others, [])[0], OURS):
        return None
    return [foreign_tools.CAO_COMMANDS[name] for name in foreign_tools.cao_tools(names)]


def denied(names: list[str], unknown: list[str]) -> tuple[list[str], list[ToolRule]]:
    """Translate a deny-list into our words, and into rules for the tools that are denied only in part.

    An unknown name is added to `unknown`, and the nearest known tool is denied in its place.
    """
    spellings = [*BASIC, *" ".join(_NAMES.values()).split()]
    found = []
    rules = []
    for name in names:
        if not meaning(name):
            unknown.append(name)
            name = next(iter(difflib.get_close_matches(name.lower(), spellings, 1, 0.75)), "")
        if narrowing := _narrowing(name):
            rules += [rule.model_copy(update={"allow": False}) for rule in narrowing]
        elif name:
            found += [*meaning(name), *([ANY_SERVER] if name == "*" else [])]
    return _unique(found), rules


def rules_for(word: str, patterns: Iterable[tuple[str, bool]]) -> list[ToolRule]:
    """Turn pairs of a pattern and an allow flag into rules for the tools that a word such as `fs_write` covers."""
    return [
        ToolRule(tool=tool, given=given, allow=allow) for given, allow in patterns for tool in _CALLED.get(word, [])
    ]


def both(one: list[str], other: list[str]) -> list[str]:
    """Return the words that both lists allow."""
    return _unique(word for word in (*one, *other) if has(one, word) and has(other, word))


def has(listed: list[str] | None, word: str) -> bool:
    """Return whether a list of allowed tools includes this word. A list of None allows every tool."""
    return listed is None or word in listed or (ANY_SERVER in listed and word not in BASIC)


def effective(role: Role) -> list[str] | None:
    """Return the words that a role allows and does not deny, or None if its tools are unrestricted."""
    if role.tools is None and not role.disallowed_tools:
        return None
    servers = [OURS, *(f"@{name}" for name in role.mcp_servers)]
    listed = [*BASIC, ANY_SERVER] if role.tools is None else role.tools
    spelt_out = (each for word in listed for each in (servers if word == ANY_SERVER else [word]))
    return _unique(word for word in spelt_out if not has(role.disallowed_tools, word))


def _narrowing(name: str) -> list[ToolRule]:
    """Return the rules for a tool name with a limit, such as `Bash(git *)` or one tool of an MCP server.

    A name without such a limit needs no rules.
    """
    if re.fullmatch(r"mcp__.+__[^*].*", name) and meaning(name) != [OURS]:
        return [ToolRule(tool=name, allow=True)]
    pattern = name.partition("(")[2].removesuffix(")")
    # `git:*` is an older way to write a prefix.
    forms = [pattern[:-2], f"{pattern[:-2]} *"] if pattern.endswith((":*", " *")) else [pattern]
    return [] if pattern in ("", "*") else rules_for(meaning(name)[0], ((form, True) for form in forms))


def _unique(found: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(found))
