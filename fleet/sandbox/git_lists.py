"""Reads the ignore rules and the attributes that the user keeps outside a repository's commits."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from fleet.paths import read_small_file
from fleet.sandbox import git_settings
from fleet.sandbox.git import is_inside
from fleet.sandbox.git_settings import Setting

# This maps each file's default name to the git setting that can give the file another path.
KEYS = {"ignore": "core.excludesfile", "attributes": "core.attributesfile"}
_NAME_OF_A_LIST = re.compile("ignore|exclude|attributes", re.IGNORECASE)


def of_user(name: str, settings: list[Setting], folder: Path, *, env: Mapping[str, str], warnings: list[str]) -> str:
    """Return the text of the user's global `ignore` or `attributes` file, as git would find it when run in `folder`."""
    usual = Setting(KEYS[name], f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/git/{name}")
    setting = next((each for each in reversed(settings) if each.key == usual.key), usual)
    if not setting.value:
        return ""
    path = git_settings.path_of(setting.value, folder, env)
    is_chosen_by_project = setting.is_from_project or is_inside(path, folder)
    return of_repository(path, warnings) if is_chosen_by_project else _read(path)


def of_repository(path: Path, warnings: list[str]) -> str:
    """Return the text of an ignore or attributes file that a repository names or links to, such as `info/exclude`.

    A worker may have chosen the path, and the text goes into a sandbox. A file is therefore read only if its name
    contains `ignore`, `exclude` or `attributes`.
    """
    target = Path(os.path.realpath(path))
    if _NAME_OF_A_LIST.search(target.name):
        return _read(target)
    if os.path.isfile(target):
        warnings.append(
            f"git's rules in {target} do not apply in the sandbox: a file that the repository names is read only if "
            "its name has `ignore`, `exclude` or `attributes` in it"
        )
    return ""


def _read(path: Path) -> str:
    """Return a file's text without a BOM and with a final newline, so that more rules can be appended."""
    text = read_small_file(path).removeprefix("\ufeff")
    return text if text.endswith("\n") or not text else f"{text}\n"
