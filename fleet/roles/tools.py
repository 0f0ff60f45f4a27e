"""One vocabulary for tools, and each product's names in it."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Iterable

from fleet.roles.model import Role, ToolRule

OURS = "@cao-mcp-server"
# Every MCP server.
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
# What a hook's matcher and a rule call the tools that take a command or a path.
_CALLED = {
    "execute_bash": ["Bash"],
    "fs_write": ["Edit", "Write", "NotebookEdit"],
    "fs_read": ["Read"],
    "fs_list": ["Grep", "Glob"],
}


def words(value: object) -> list[str]:
    """From a list, or from text with commas or spaces."""
    if isinstance(value, list):
        return [word for item in value for word in words(item)]
    if not isinstance(value, str | None):
        raise ValueError("expected names, in a list or with commas")
    return re.findall(r"[^\s,(]+(?:\([^)]*\))?", value or "")


def meaning(name: str) -> list[str]:
    """Empty for a name that we don't know."""
    plain = re.sub("[-_]", "", name.partition("(")[0]).lower()
    if found := re.fullmatch(r"mcp__([\w-]+?)(?:__.*)?|([\w-]+)/.+", name):
        return meaning(f"@{found[1] or found[2]}")
    known = [word for word, names in _NAMES.items() if plain in names.split()] or fnmatch.filter(BASIC, name.lower())
    return known or ([name.partition("/")[0]] if re.fullmatch(r"@([\w-]+(/.*)?|\*)", name) else [])


def allowed(names: list[str], unknown: list[str]) -> tuple[list[str] | None, list[ToolRule]]:
    """The list in our words, and the rules for what they can't say: `Bash(git *)`, or one tool of a server."""
    if {"*", "all"} & set(names):
        return None, []
    unknown += [name for name in names if not meaning(name)]
    narrowed = {name: _narrowing(name) for name in names if meaning(name)}
    whole = {word for name, rules in narrowed.items() if not rules for word in meaning(name)}
    partial = [rule for name, rules in narrowed.items() if not whole.issuperset(meaning(name)) for rule in rules]
    denials = [ToolRule(tool=re.sub(r"^(mcp__.+?__).*", r"\1*", rule.tool), allow=False) for rule in partial]
    return _unique(word for name in narrowed for word in meaning(name)), [
        *{r.tool: r for r in denials}.values(),
        *partial,
    ]


def denied(names: list[str], unknown: list[str]) -> tuple[list[str], list[ToolRule]]:
    spellings = [*BASIC, *" ".join(_NAMES.values()).split()]
    found, rules = [], []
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
    return [
        ToolRule(tool=tool, given=given, allow=allow) for given, allow in patterns for tool in _CALLED.get(word, [])
    ]


def both(one: list[str], other: list[str]) -> list[str]:
    return _unique(word for word in (*one, *other) if has(one, word) and has(other, word))


def has(listed: list[str] | None, word: str) -> bool:
    return listed is None or word in listed or (ANY_SERVER in listed and word not in BASIC)


def effective(role: Role) -> list[str] | None:
    """None is unrestricted."""
    if role.tools is None and not role.disallowed_tools:
        return None
    servers = [OURS, *(f"@{name}" for name in role.mcp_servers)]
    listed = [*BASIC, ANY_SERVER] if role.tools is None else role.tools
    spelt_out = (each for word in listed for each in (servers if word == ANY_SERVER else [word]))
    return _unique(word for word in spelt_out if not has(role.disallowed_tools, word))


def _narrowing(name: str) -> list[ToolRule]:
    if re.fullmatch(r"mcp__.+__[^*].*", name) and meaning(name) != [OURS]:
        return [ToolRule(tool=name, allow=True)]
    pattern = name.partition("(")[2].removesuffix(")")
    # `git:*` is Claude Code's older way to write a prefix.
    forms = [pattern[:-2], f"{pattern[:-2]} *"] if pattern.endswith((":*", " *")) else [pattern]
    return [] if pattern in ("", "*") else rules_for(meaning(name)[0], ((form, True) for form in forms))


def _unique(found: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(found))
