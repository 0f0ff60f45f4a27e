"""Reads the user's git settings, and chooses those that a worker may have. Any other may hold a credential."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.paths import user_home
from fleet.sandbox.git import environment_in, is_inside

_SECONDS = 10
_ANY = "(.+\\.)?"
# Each of these is a pattern for a key, with its section and its name in lower case.
_CARRIED = re.compile(
    "|".join(
        [
            r"(user|author|committer)\.(name|email)",
            r"core\.(autocrlf|eol|safecrlf|whitespace|quotepath|commentchar|excludesfile|attributesfile)",
            r"init\.defaultbranch",
            r"diff\.(algorithm|renames|renamelimit)",
            r"merge\.(conflictstyle|ff|renamelimit)",
            r"pull\.(rebase|ff)",
            r"rebase\.(autosquash|autostash)",
            r"(fetch|transfer)\.fsckobjects",
            r"safe\.(directory|barerepository)",
            rf"protocol\.(version|{_ANY}allow)",
            r"url\..+\.insteadof",
            rf"http\.{_ANY}(sslcainfo|sslcapath|proxysslcainfo|sslverify|sslversion|sslcipherlist|sslbackend)",
            rf"http\.{_ANY}(proxy|version|postbuffer|lowspeedlimit|lowspeedtime|followredirects)",
            r"filter\..+\.(clean|smudge|process)",
        ]
    )
)
_LOGIN = re.compile(r"^(\w+://)?.*@")
_WEB_URL = re.compile(r"https?://", re.IGNORECASE)
_WITHOUT_LOGIN = re.compile(r"(https?|git|file)://|/", re.IGNORECASE)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Setting(NamedTuple):
    """Holds one of the user's git settings."""

    key: str
    value: str
    # Whether it is in the repository's own config, or in a file that this includes.
    is_local: bool = False
    # Whether it is from the repository or from any file in it, where a worker may have written it.
    is_from_project: bool = False

    @property
    def name(self) -> str:
        """Return the last part of the key."""
        return self.key.rpartition(".")[2]


def read(folder: Path, env: Mapping[str, str]) -> list[Setting]:
    """Return the settings of the kinds that a worker may have, in git's order, so that a later one overrides.

    Git is asked in the repository, so that `includeIf` applies. `git config` runs nothing that a config names.
    """
    env = environment_in(folder, env)
    if (git := shutil.which("git", path=env["PATH"])) is None:
        return []
    command = [git, "config", "-z", "--list", "--show-scope", "--show-origin"]
    try:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        message = f"cannot run git config in {folder}: {error}"
        raise FleetError(ErrorCode.GIT, message, "look at what its config includes") from None
    if done.returncode:
        message = f"git config failed in {folder}: {done.stderr.decode(errors='replace').strip()}"
        raise FleetError(ErrorCode.GIT, message, "fix what git reports, and try again")
    fields = os.fsdecode(done.stdout).split("\0")
    settings = []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        is_local = scope in ("local", "worktree")
        # Git itself takes `safe.*` from no repository.
        if _CARRIED.fullmatch(key) and not (is_local and key.startswith("safe.")):
            is_in_folder = origin.startswith("file:") and is_inside(folder / origin.removeprefix("file:"), folder)
            settings.append(Setting(key, value if has_value else "true", is_local, is_local or is_in_folder))
    return settings


def path_of(value: str, folder: Path, env: Mapping[str, str]) -> Path:
    """Return the path that a setting names for the user, whose git runs in this folder."""
    if f"{value}/".startswith("~/"):
        return user_home(env) / value[2:]
    return folder / os.path.expanduser(value)


def without_logins(settings: Iterable[Setting]) -> Iterator[Setting]:
    """Take the logins out of URLs, and leave out each `insteadOf` that is of no use without the user's credentials."""
    for setting in settings:
        section, url, name = _parts(setting.key)
        value = setting.value
        if section == "url":
            url, value = _without_web_login(url), _without_web_login(value)
            # A worker has no SSH key, so a rule that leads to SSH would only break a URL that works as it is.
            if url == value or not _WITHOUT_LOGIN.match(url) or "?" in url + value:
                continue
        elif section == "http":
            url = _without_web_login(url)
            value = _LOGIN.sub(r"\1", value) if name == "proxy" else value
        yield setting._replace(key=".".join(filter(None, [section, url, name])), value=value)


def as_file(settings: Iterable[Setting]) -> str:
    """Format settings as a git config file."""
    sections = []
    for setting in settings:
        section, part, name = _parts(setting.key)
        heading = f'{section} "{part.translate(_ESCAPES)}"' if part else section
        sections.append(f'[{heading}]\n\t{name} = "{setting.value.translate(_ESCAPES)}"\n')
    return "".join(sections)


def as_parameters(settings: Iterable[Setting]) -> str:
    """Format settings for `GIT_CONFIG_PARAMETERS`, in which git passes on its `-c` flags."""

    def quoted(text: str) -> str:
        return "'" + text.replace("'", r"'\''") + "'"

    return " ".join(f"{quoted(setting.key)}={quoted(setting.value)}" for setting in settings)


def _parts(key: str) -> tuple[str, str, str]:
    """Split a key into its section, its subsection and its name."""
    group, _, name = key.rpartition(".")
    section, _, subsection = group.partition(".")
    return section, subsection, name


def _without_web_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1) if _WEB_URL.match(url) else url
