"""Finds the files that hold keys in the folders that a sandbox shows for programs, so that they can be hidden."""

from __future__ import annotations

import itertools
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from fleet.drivers.private_names import KEY_FILE, looks_secret
from fleet.paths import read_small_file
from fleet.sandbox import script_secrets
from fleet.sandbox.installations import PROGRAM_FOLDERS
from fleet.sandbox.programs import ProgramFinder

_MOST_ENTRIES_BELOW = 1000
_LARGEST_SETTINGS = 2**16
_THIRD_PARTY_FOLDERS = ("node_modules", "site-packages", "__pycache__", "venv", ".venv")
_CODE = re.compile(r".*\.(py|[cm]?js|ts|rb|p[lm]|php|lua|go|rs|c|h|java)")
_DOCUMENT = re.compile(r".*\.(md|rst|html|\d|sample|example|template|lock|sum|map)|README.*|LICEN[CS]E.*")
_SETTINGS = re.compile(
    r".*\.(sh|bash|env|conf|cfg|ini)|(local_)?(config|settings|secrets?|keys|credentials)\.(py|[cm]?js|json|toml|ya?ml)"
)
_BARE_KEY = re.compile(r".*(?<![a-z])(token|password|passwd|pass|secrets?|api[_-]?key)(\.txt)?", re.I)


def beside_programs(finder: ProgramFinder, on_path: list[str], toolchain_roots: list[Path]) -> list[Path]:
    """Return the files with keys in the folders that a finder shows. No folder that a worker can write is read."""
    shown = finder.shown
    roots = tuple(f"{root}/" for root in toolchain_roots)
    found: list[Path] = []
    # A folder on the PATH may be shown as a part of another.
    for folder in dict.fromkeys([*shown.unmerged(), *filter(shown.has_folder_above, on_path)]):
        if not os.path.isdir(folder) or shown.links.names(folder) != [folder] or shown.links.is_writable(folder):
            continue
        if f"{folder}/".startswith(roots) or finder.installations.contain(f"{folder}/"):
            found += _key_files_directly_in(folder, KEY_FILE)
        elif folder in on_path or os.path.basename(folder) in PROGRAM_FOLDERS:
            found += by_content(Path(folder))
        else:
            # Reading all the files of a library would be slow.
            found += [*_key_files_directly_in(folder, KEY_FILE), *_key_files_directly_in(folder, _SETTINGS)]
    return [file for file in dict.fromkeys(found) if not shown.links.is_writable(str(file))]


def _key_files_directly_in(folder: str, names: re.Pattern[str]) -> list[Path]:
    """Return the files directly in a folder whose names match `names`, and that seem to hold a key."""
    entries = (entry for entry in _entries(folder) if names.fullmatch(entry.name) and _is_file(entry))
    return [Path(entry.path) for entry in entries if _holds_key(entry, is_on_path=False)]


def by_content(folder: Path) -> Iterator[Path]:
    """Yield the files that seem to hold a key in a folder of the user's own programs, and in the folders below it."""
    below: deque[str] = deque()

    def entries_below() -> Iterator[os.DirEntry[str]]:
        while below:
            yield from _entries(below.popleft())

    for entry in itertools.chain(_entries(str(folder)), itertools.islice(entries_below(), _MOST_ENTRIES_BELOW)):
        if entry.name == ".git":
            # A remote's URL may have a token in it.
            config = Path(entry.path, "config")
            if not entry.is_symlink() and script_secrets.has_known_key(read_small_file(config)):
                yield config
        elif entry.is_dir(follow_symlinks=False):
            if entry.name not in _THIRD_PARTY_FOLDERS:
                below.append(entry.path)
        elif _is_file(entry) and _holds_key(entry, is_on_path=os.path.dirname(entry.path) == str(folder)):
            yield Path(entry.path)


def _holds_key(entry: os.DirEntry[str], *, is_on_path: bool) -> bool:
    if KEY_FILE.fullmatch(entry.name):
        return True
    try:
        status = entry.stat()
    except OSError:
        return False
    # A program on the PATH has to run, whatever is in it.
    if (is_on_path and status.st_mode & 0o111) or status.st_size > _LARGEST_SETTINGS or _DOCUMENT.fullmatch(entry.name):
        return False
    # A .pem file is more often a certificate than a key.
    is_data = not entry.name.endswith(".pem") and not status.st_mode & 0o111
    if is_data and (looks_secret(Path(entry.name)) or _BARE_KEY.fullmatch(entry.name)):
        return True
    text = read_small_file(Path(entry.path))
    return script_secrets.in_code(text) if _CODE.fullmatch(entry.name) else script_secrets.in_settings(text)


def _is_file(entry: os.DirEntry[str]) -> bool:
    # A link shows nothing by itself, since its target stays hidden.
    return entry.is_file(follow_symlinks=False)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
