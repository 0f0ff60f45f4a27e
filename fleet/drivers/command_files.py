"""Finds the files and folders that a key command may use, in the command's own text and in the scripts that it runs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.drivers.command_paths import CODE_SUFFIXES, is_code, named_paths
from fleet.paths import read_small_file

_MAX_SCRIPTS = 20
_FULL_PATH = re.compile(r"""(?<![\w.:/}-])(~|\$HOME|\$\{HOME\})?"?(/[\w.@+/-]+)""")
_NEW_FOLDER = re.compile(r"""(?:\bcd|\bpushd|\s-C)[ \t]+["']?([\w.][\w./-]*)""")
_BARE_WORD = re.compile(r"(?<![\w./-])[\w.-]+(?![\w./-])")


def files_used_by(command: str, env: Mapping[str, str], cwd: Path) -> list[Path]:
    """Return the paths that a shell command names or runs, and the full paths that its scripts name.

    A full path counts even if it is missing. A path that a script computes is not found.
    """
    home = Path(env.get("HOME", cwd))
    # Any argument looks like a relative path, so it counts only if there is such a file.
    found = [each.path for each in named_paths(command, env, cwd) if os.path.isfile(each.path)]
    found += [cwd / folder for folder in _NEW_FOLDER.findall(command)]
    found += _full_paths(command, home)
    programs = (shutil.which(word, path=env.get("PATH")) for word in sorted(set(_BARE_WORD.findall(command))))
    found += [Path(program) for program in programs if program]
    scripts: list[Path] = []
    for path in found:  # The list grows as scripts are read.
        if is_code(path) and path not in scripts and len(scripts) < _MAX_SCRIPTS and _is_script(path):
            scripts.append(path)
            found += _full_paths(read_small_file(path), home)
    return list(dict.fromkeys(found))


def _is_script(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix in CODE_SUFFIXES or file.read(2) == b"#!"
    except OSError:
        return False


def _full_paths(text: str, home: Path) -> Iterator[Path]:
    """Yield each path in a text that starts with `/`, `~` or `$HOME`. The lines that are comments are left out."""
    code = re.sub(r"(?m)^[ \t]*#(?!!).*", "", text)
    for in_home, path in _FULL_PATH.findall(code):
        yield Path(os.path.normpath(f"{home}{path}" if in_home else path))
