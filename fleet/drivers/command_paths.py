"""Finds the files that a shell command from a harness's settings needs, without running it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.drivers.guard_data import holds_secret
from fleet.drivers.private_names import looks_secret
from fleet.paths import read_small_file

# Hooks use this command to find their project. `named_paths` treats it as a variable of this name.
GIT_ROOT = "git rev-parse --show-toplevel"
_WORD = rf"""(?:\$\({GIT_ROOT}\)|[^\s'"\\;&|<>()`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_TOKEN = re.compile(rf"(?P<word>{_WORD})|(?P<output>>+[&|]?)|[;&|(`\n]")
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\]+)""")
_VARIABLE = re.compile(rf"\$\(({GIT_ROOT})\)|\$(\w+)|\$\{{(\w+)(?::?[-=]((?:[^{{}}]|\{{[^{{}}]*\}})*))?\}}")
_ASSIGNMENT = re.compile(r"(?:--?[\w-]+|\w+)=")
_KEYWORDS = frozenset({"!", "{", "command", "do", "elif", "else", "env", "exec", "if", "then", "time", "while"})
# A hook passes the paths that it protects to these commands, so their arguments must not be shown.
_TEXT_COMMANDS = frozenset({"[", "[[", "case", "echo", "egrep", "fgrep", "grep", "printf", "rg", "tee", "test"})
CODE_SUFFIXES = (".bash", ".cjs", ".fish", ".jq", ".js", ".mjs", ".mts", ".pl", ".py", ".rb", ".sh", ".ts", ".zsh")
_MENTION = re.compile(r"(~/|\$\{?HOME\}?\"?/)?((?:\.\.?/)*\w[\w./-]*)")
_IMPORT = re.compile(r"(?m)^\s*(?:from[ \t]+\.?(\w+)|import[ \t]+([\w., ]+))")
_MAX_SCRIPTS = 200


class NamedPath(NamedTuple):
    """Describes one word of a command that may be a path."""

    path: Path
    # Where the word is in the command, or None if it is inside another word, as in `sh -c '...'`.
    span: tuple[int, int] | None


def named_paths(command: str, variables: Mapping[str, str], cwd: Path) -> Iterator[NamedPath]:
    """Yield the paths that a shell command runs or reads, whether or not they exist. `~` is the variable HOME."""
    program = previous = ""
    for token in _TOKEN.finditer(command):
        if token["word"]:
            word = _expand(token["word"], variables)
            assignment = _ASSIGNMENT.match(word)
            prefix = assignment[0] if assignment else ""
            is_program = not program and not prefix and word not in _KEYWORDS
            program = os.path.basename(word) if is_program else program
            is_text = program in _TEXT_COMMANDS and previous not in ("-f", "-x", "-r", "-e")
            is_pattern = program.endswith("grep") and previous in ("-x", "-r", "-e")
            if program == "cd" and not is_program:
                cwd = cwd / word
            elif re.fullmatch(r"-\w*c", previous) and program.endswith("sh"):
                yield from (each._replace(span=None) for each in named_paths(word, variables, cwd))
            elif not (is_text or is_pattern or previous.startswith(">")) and ("/" in word or not is_program):
                path = Path(os.path.normpath(cwd / _with_home(word.removeprefix(prefix), variables)))
                yield NamedPath(path, None if prefix else token.span())
            previous = word
        elif token["output"]:
            previous = ">"
        else:
            program = previous = ""


def is_code(path: Path) -> bool:
    """Return whether a path is a program or a script."""
    return os.path.isfile(path) and (path.suffix in CODE_SUFFIXES or os.access(path, os.X_OK))


def used_by(script: Path, home: Path) -> list[Path]:
    """Return the files that a script probably loads: neighbouring files that it mentions, and scripts in the home.

    Other paths in the home are left out, as are dotfiles and secrets, since a hook also names the files that it
    protects.
    """
    found = [script]
    for each in found:
        text = read_small_file(each) if is_code(each) and len(found) < _MAX_SCRIPTS else ""
        if text.startswith("#!") or each.suffix in CODE_SUFFIXES:
            for folder in dict.fromkeys([each.parent, each.resolve().parent]):
                found += [path for path in dict.fromkeys(_mentioned(text, folder, home)) if path not in found]
    return [*found[1:], *_node_packages(script.resolve(), home)]


def _mentioned(text: str, folder: Path, home: Path) -> Iterator[Path]:
    # The last part of a path such as `$DIR/lib/common.sh` is relative to the script.
    relative_text = re.sub(r"\$(?!\{?HOME\b)\w+/", " ", text)
    for in_home, name in dict.fromkeys(_MENTION.findall(relative_text)):
        path = Path(os.path.normpath((home if in_home else folder) / name.rstrip(".")))
        suffixes = ("", ".js", ".ts", "/index.js") if name.startswith(".") else ("",)
        for candidate in (Path(f"{path}{suffix}") for suffix in suffixes):
            is_beside = not in_home and folder != home and candidate.is_relative_to(folder)
            is_data = is_beside and candidate.suffix and os.path.isfile(candidate)
            is_usable = is_data or (is_code(candidate) and not (in_home and _holds_secret(candidate)))
            if is_usable and not looks_secret(candidate):
                yield candidate
    imported = " ".join(names for groups in _IMPORT.findall(text) for names in groups)
    for module in re.findall(r"(?<![\w.])\w+", imported):
        package = folder / module
        if os.path.isfile(f"{package}.py"):
            yield Path(f"{package}.py")
        elif os.path.isdir(package) and any(package.glob("*.py")):
            yield package


def _holds_secret(script: Path) -> bool:
    return holds_secret(read_small_file(script), is_code=True)


def _node_packages(script: Path, home: Path) -> list[Path]:
    """Return the nearest package.json and node_modules above a JavaScript or TypeScript file."""
    folders = [folder for folder in script.parents if not home.is_relative_to(folder)]
    is_javascript = script.suffix.endswith(("js", "ts"))
    root = next((folder for folder in folders if is_javascript and os.path.isfile(folder / "package.json")), None)
    return [root / "package.json", root / "node_modules"] if root else []


def _expand(word: str, variables: Mapping[str, str]) -> str:
    """Remove a word's quotes, and fill in its variables and its `~` as a shell would."""

    def value(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2] or found[3]) or _VARIABLE.sub(value, found[4] or "") or found[0]

    pieces = (
        single + escaped + _VARIABLE.sub(value, double + bare)
        for single, double, escaped, bare in _QUOTED.findall(word)
    )
    return _with_home("".join(pieces), variables)


def _with_home(word: str, variables: Mapping[str, str]) -> str:
    return variables["HOME"] + word[1:] if word.startswith("~/") else word
