"""Finds the interpreter and the paths that a script names, without running the script. It does no I/O."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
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
_SECRET = re.compile(
    r"""
    # A name that suggests a secret is given a word that is no path, call or variable, or a literal in quotes.
    (key|token|secret|passw|credential|(?<![a-z])(pat|pass|pwd|auth)(?![a-z]))\w*["']?[ \t]*[:=][ \t]*
        (?!["']?~?/[\w.-]+/)(["']?[\w+/.~-]{8,}(?![\w(.\[])|["'][^\s"'$`]{8,}["'])
    # A variable of any name is given a long word that looks random.
    | \w=["']?(?=[\w-]*\d)(?=[\w-]*[a-z\d]{16})[\w-]{24,}
    | Bearer[ ][\w.-]{8,}
    | ://[^\s/$]+:[^\s/$]+@
    """,
    re.I | re.X,
)
# Variables can be defined by one another, and so double in length with each line.
_MAX_VALUE = 4096
_CACHED_SCRIPTS = 1024


class Mention(NamedTuple):
    """Describes an absolute path that a shell script names."""

    path: str
    # Whether it is given to a variable such as LD_LIBRARY_PATH or JAVA_HOME.
    is_library_folder: bool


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


def may_hold_secret(text: str) -> bool:
    """Return whether a script seems to have a key or a password written in it."""
    return _SECRET.search(text) is not None


def python_imports(text: str) -> set[str]:
    """Return the names of the top-level modules that a Python script imports."""
    lists = (single or several for single, several in _PYTHON_IMPORT.findall(text))
    return {name for listed in lists for name in re.findall(r"(?:^|,)\s*(\w+)", listed)}


def javascript_imports(text: str) -> set[str]:
    """Return the files that a JavaScript or TypeScript program may import by a relative path."""
    return {name + suffix for name in _JAVASCRIPT_IMPORT.findall(text) for suffix in ("", ".js", ".ts", "/index.js")}


@functools.lru_cache(maxsize=_CACHED_SCRIPTS)
def shell_mentions(text: str, folder: str, home: str) -> frozenset[Mention]:
    """Return the paths that a shell script in this folder names. Only simple assignments and `cd` are followed."""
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
        if line.lstrip().startswith("#") or ("/" not in line and "$" not in line):
            continue
        previous = ""
        for written in _WORD.findall(_OWN_FOLDER.sub(own_folder, line)):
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
            is_library_folder = _LIBRARY_VARIABLE.fullmatch(name) is not None
            yield from (
                Mention(path, is_library_folder) for path in word.replace("=", ":").split(":") if path.startswith("/")
            )
