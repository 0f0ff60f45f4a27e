"""Finds the interpreter and the paths that a script names, without running the script. It does no I/O."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_JAVASCRIPT_RUNTIMES = ("node", "nodejs", "bun", "deno", "tsx", "ts-node", "zx")
# These are the usual ways in which a script says "the folder that I am in".
_OWN_FOLDER = re.compile(r"\$\((?:[^()\n]|\([^()\n]*\))*\)|`[^`\n]*`|\$\{(?:0|BASH_SOURCE(?:\[0\])?)%/\*\}")
_VARIABLE = re.compile(r"\$\{(\w+):?[-=]([^{}]*)\}|\$\{(\w+)\}|\$(\w+)")
_TILDE = re.compile(r"(?<![^=:])~(?=/)")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|()<>])+""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)")
_LIBRARY_VARIABLE = re.compile(r"\w*(PATH|_HOME|_ROOT|LIB)")
_PYTHON_IMPORT = re.compile(r"^\s*(?:from\s+(\w+)[\w.]*\s+import|import\s+([\w., ]+))", re.M)
_JAVASCRIPT_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]+)["']""")
_MODULE_VARIABLE = re.compile(r"PYTHONPATH|LD_LIBRARY_PATH|PERL5?LIB|RUBYLIB")
# These are the ways in which Python, Perl and Ruby add a folder to those that they import from.
_ADDS_MODULE_FOLDER = re.compile(
    r"(?:sys\.path(?:\.insert|\.append|\.extend| *\+=)|addsitedir|use lib\b|\$(?:LOAD_PATH|:) *(?:\.\w+|<<))([^;\n]*)"
)
_NAMED_VALUE = re.compile(r"^[ \t]*(\w+) *= *(.+)", re.M)
_QUOTED = re.compile(r"""["']([^"'\n]*)["']""")
_HOME_IN_CODE = re.compile(
    r"""(?:Path|Dir)\.home(?:\(\))?|(?:os\.environ(?:\.get)?|os\.getenv|\$?ENV)\W+HOME["']?[])}]"""
)
# Values are cut to this length, since variables that refer to each other can double in length with each line.
_MAX_VALUE = 4096
_CACHED_SCRIPTS = 1024


class Use(IntEnum):
    """Says what a script does with a path."""

    UNKNOWN = 0
    # The path is assigned to a variable such as JAVA_HOME or PKG_CONFIG_PATH.
    TOOL_FOLDER = 1
    # Code is loaded from the path, as from a folder on PYTHONPATH.
    MODULES = 2


class Mention(NamedTuple):
    """Describes an absolute path that a script names."""

    path: str
    use: Use


def interpreter(text: str) -> str | None:
    """Return the program that a script's `#!` line names, as a path or as a name to look for on the PATH."""
    words = text.partition("\n")[0][2:].split() if text.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None


def is_shell(program: str) -> bool:
    """Return whether an interpreter is a shell."""
    return os.path.basename(program) in _SHELLS


def is_javascript(script: str, program: str) -> bool:
    """Return whether a script with this name and this interpreter is in JavaScript or TypeScript."""
    return os.path.basename(program) in _JAVASCRIPT_RUNTIMES or script.endswith((".js", ".mjs", ".cjs", ".ts"))


def python_imports(text: str) -> set[str]:
    """Return the names of the top-level modules that a Python script imports."""
    lists = (single or several for single, several in _PYTHON_IMPORT.findall(text))
    return {name for listed in lists for name in re.findall(r"(?:^|,)\s*(\w+)", listed)}


def javascript_imports(text: str) -> set[str]:
    """Return the files that a JavaScript or TypeScript program may import by a relative path."""
    return {name + suffix for name in _JAVASCRIPT_IMPORT.findall(text) for suffix in ("", ".js", ".ts", "/index.js")}


def module_folders(text: str, folder: str, home: str) -> frozenset[Mention]:
    """Return the folders that a Python, Perl or Ruby script in this folder adds to its import path."""
    expressions = _ADDS_MODULE_FOLDER.findall(text)
    values = dict(_NAMED_VALUE.findall(text)) if expressions else {}
    paths = set()
    for written in expressions:
        expression = written
        for _ in range(2):  # One constant may be defined by another.
            expression = re.sub(r"""(?<![\w"'/.])\w+""", lambda name: values.get(name[0], name[0]), expression)
            expression = expression[:_MAX_VALUE]
        paths.add(_path_in(expression, folder, home))
    return frozenset(Mention(os.path.normpath(path), Use.MODULES) for path in paths if path.startswith("/"))


def _path_in(expression: str, folder: str, home: str) -> str:
    """Work out the path that an expression in a Python, Perl or Ruby script builds, without running the expression.

    String literals, the home folder and the script's own folder are understood.
    """
    without_home, names_home = _HOME_IN_CODE.subn("", expression)
    path = "/".join(_QUOTED.findall(without_home))
    if names_home or path.startswith("~"):
        return f"{home}/{re.sub(r'^(~|#?[{][}])', '', path)}"
    if "__file__" in expression:
        by_index = sum(int(index) + 1 for index in re.findall(r"parents\[(\d)\]", expression))
        levels = by_index + len(re.findall(r"dirname|\.parent\b", expression))
        return f"{folder}/{'../' * (levels - 1)}{path}"
    if "__dir__" in expression or "Bin" in expression:
        return f"{folder}/{re.sub(r'^([$][A-Za-z:]*Bin|#[{]__dir__[}])', '', path)}"
    return path


@functools.lru_cache(maxsize=_CACHED_SCRIPTS)
def shell_mentions(text: str, folder: str, home: str) -> frozenset[Mention]:
    """Return the absolute paths that a shell script names.

    `folder` is where the script is. Only simple assignments and `cd` are taken into account.
    """
    return frozenset(_mentions(text, folder, home))


def _mentions(text: str, folder: str, home: str) -> Iterator[Mention]:
    variables = {"HOME": home}
    current_folder = None

    def own_folder(match: re.Match[str]) -> str:
        if "dirname" not in match[0] and "%/*" not in match[0]:
            return match[0]
        return f"{folder}/.." if "/.." in match[0] else folder

    def value_of(match: re.Match[str]) -> str:
        name = match[1] or match[3] or match[4]
        # A variable that is set in a way that we cannot follow most often holds the script's own folder.
        return variables.get(name) or match[2] or (folder if match.string.startswith("/", match.end()) else "")

    for line in text.splitlines():
        if line.lstrip().startswith("#") or ("/" not in line and "$" not in line and not current_folder):
            continue
        previous = ""
        for written in _WORD.findall(_OWN_FOLDER.sub(own_folder, line)):
            if current_folder and written == "-m" and "python" in previous:
                yield Mention(current_folder, Use.MODULES)
            follows_cd, previous = previous == "cd", written
            if not (current_folder or follows_cd or "/" in written or ("$" in written and "=" in written)):
                continue
            word = written.replace('"', "").replace("'", "")
            for _ in range(2):  # A variable's default may have another variable in it.
                word = _VARIABLE.sub(value_of, word)[:_MAX_VALUE] if "$" in word else word
            word = _TILDE.sub(lambda _: home, word) if "~" in word else word
            name = ""
            if assignment := _ASSIGNMENT.fullmatch(word):
                name, word = assignment.groups()
                if word.startswith("/"):
                    variables[name] = word
            if follows_cd:
                current_folder = word if word.startswith("/") else None
            elif current_folder and word and not word.startswith(("/", "-")):
                word = f"{current_folder}/{word}"
            use = _use_of(name)
            yield from (Mention(path, use) for path in word.replace("=", ":").split(":") if path.startswith("/"))


def _use_of(variable: str) -> Use:
    if _MODULE_VARIABLE.fullmatch(variable):
        return Use.MODULES
    return Use.TOOL_FOLDER if _LIBRARY_VARIABLE.fullmatch(variable) else Use.UNKNOWN
