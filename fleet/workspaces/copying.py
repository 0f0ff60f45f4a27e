"""Writes the files that a project's `copy` names into a new workspace, and names whatever it leaves out.

Workers may have made links in the workspace's commit, so no link is followed.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fleet.shim.snapshot.ignored import digest_of_link
from fleet.workspaces.copy_source import Entry, Facts, cannot_copy, has_link
from fleet.workspaces.git import Git

_BLOCK_BYTES = 2**20

# Each of these says what happened to some paths, after `copy: PATTERN`.
_LINK_LEADS_OUT = (
    "leaves out {count} symbolic link(s), such as {example}, which leads out of the repository; "
    "have `setup` make the link, and show its target with --read"
)
_LINK_LACKS_TARGET = "keeps {count} link(s) whose target the workspace lacks, such as {example}; add that to `copy`"
_BEHIND_LINK = "leaves out {count} path(s) behind a symbolic link, such as {example}; name the real path instead"
_IS_TRACKED = "leaves out {count} file(s) of which the commit has another version, such as {example}"
_IS_METADATA = "leaves out the git metadata of {count} nested repository(s), such as {example}"
_IS_HIDDEN = "leaves out {count} path(s) of a harness's own folder or of the fleet's, such as {example}"
_IS_SPECIAL = "leaves out {count} socket(s), pipe(s) or device(s), such as {example}"


class Copier:
    """Copies files from the user's checkout into a clone that no worker has had yet."""

    def __init__(self, clone: Git) -> None:
        self._clone = clone
        # The SHA-256 of each file and link that was copied, by its path.
        self.digests: dict[str, str] = {}
        self._new_folders: list[str] = []
        # The folders of the current match that are real folders in the clone. Only their contents are copied.
        self._entered: set[Path] = set()
        self._links: list[Facts] = []
        self._notes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: list[str] = []

    def copy(self, entries: Iterable[Entry]) -> list[str]:
        """Copy the entries, keep them out of git, and return the warnings."""
        for entry in entries:
            try:
                self._take(entry)
            except OSError as error:
                raise cannot_copy(entry.facts.pattern, error) from None
        for link in self._links:
            if link.link_target and not os.path.exists(self._clone.folder / link.name):
                self._notes[link.pattern, _LINK_LACKS_TARGET].append(f"{link.name} -> {link.link_target}")
        self._exclude()
        for (pattern, text), paths in self._notes.items():
            self._warnings.append(f"`copy: {pattern}` {text.format(count=len(set(paths)), example=min(paths))}")
        return [os.fsencode(warning).decode(errors="replace") for warning in dict.fromkeys(self._warnings)]

    def _take(self, entry: Entry) -> None:
        facts = entry.facts
        pattern, name = facts.pattern, Path(facts.name)
        if facts.is_match:
            self._entered.clear()
        if facts.kind == "nothing":
            self._warnings.append(f"nothing to copy into the workspace matches {pattern}")
        elif facts.kind == "in metadata":
            self._notes[pattern, _IS_METADATA].append(facts.name.partition("/.git/")[0])
        elif facts.kind == "behind link" or (facts.is_match and has_link(self._clone.folder / name.parent)):
            self._notes[pattern, _BEHIND_LINK].append(facts.name)
        elif facts.is_match:
            if all(self._make_folder(pattern, folder) for folder in reversed(name.parents)):
                self._place(entry)
        elif name.parent in self._entered:
            self._place(entry)

    def _place(self, entry: Entry) -> None:
        """Copy one entry whose parent is a real folder in the clone, or note why it is left out."""
        facts = entry.facts
        pattern, name = facts.pattern, Path(facts.name)
        target = self._clone.folder / name
        is_present = os.path.lexists(target)
        if facts.kind == "metadata":
            if not is_present:
                self._notes[pattern, _IS_METADATA].append(str(name.parent))
        elif facts.kind == "hidden":
            self._notes[pattern, _IS_HIDDEN].append(facts.name)
        elif facts.kind == "folder":
            if self._make_folder(pattern, name):
                self._entered.add(name)
                self._warn_if_tied(facts)
        elif is_present:
            if facts.name not in self.digests and not _is_alike(entry, target):
                self._notes[pattern, _IS_TRACKED].append(facts.name)
        elif facts.kind == "link":
            self._make_link(facts, target)
        elif facts.kind == "file":
            self.digests[facts.name] = _write_file(entry, target)
        else:
            self._notes[pattern, _IS_SPECIAL].append(facts.name)

    def _make_folder(self, pattern: str, name: Path) -> bool:
        """Make sure that the clone has a real folder of this name. Return False if something else is there."""
        folder = self._clone.folder / name
        if not os.path.lexists(folder):
            folder.mkdir()
            self._new_folders.append(str(name))
        elif folder.is_symlink() or not folder.is_dir():
            self._notes[pattern, _IS_TRACKED].append(str(name))
            return False
        return True

    def _make_link(self, link: Facts, target: Path) -> None:
        if link.new_link_text is None:
            self._notes[link.pattern, _LINK_LEADS_OUT].append(link.name)
            return
        os.symlink(link.new_link_text, target)
        self._links.append(link)
        self.digests[link.name] = digest_of_link(str(target))

    def _warn_if_tied(self, folder: Facts) -> None:
        for kind in folder.tied_as:
            self._warnings.append(
                f"`copy: {folder.pattern}` copies {folder.name}, {kind}, which cannot work in another folder because "
                "its files name paths in your checkout; take it out of `copy`, and have `setup` make it"
            )

    def _exclude(self) -> None:
        """Add a rule to the clone's `info/exclude` for each copy.

        Git tries every rule on every file, so a folder that is ignored already gets one rule for all that it holds.
        """
        if not self.digests:
            return
        asked = "".join(f"./{folder}/\0" for folder in self._new_folders)
        _, answer, _ = self._clone.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
        ignored = {os.path.normpath(folder) for folder in answer.split("\0") if folder}
        names = [*sorted(ignored), *self.digests]
        with open(self._clone.folder / ".git/info/exclude", "a", encoding="utf-8", errors="surrogateescape") as rules:
            rules.writelines(_rule_for(name) for name in names if os.path.dirname(name) not in ignored)


def _rule_for(name: str) -> str:
    escaped = re.sub(r"[*?[\\ ]", r"\\\g<0>", name)
    return "/" + re.sub(r"[\r\n]", "?", escaped) + "\n"  # A rule cannot hold a line break.


def _is_alike(entry: Entry, path: Path) -> bool:
    """Say whether a path in the clone is the same link, or a file with the same content, as an entry."""
    if path.is_symlink():
        return entry.facts.kind == "link" and os.readlink(path) == entry.facts.link_text
    if entry.content is None or not path.is_file() or path.stat().st_size != entry.facts.size:
        return False
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if block != entry.content.read(len(block)):
                return False
    return True


def _write_file(entry: Entry, target: Path) -> str:
    """Write one file with its mode and its times, by which caches tell that they are fresh. Return its SHA-256."""
    assert entry.content
    digest = hashlib.sha256()
    with open(target, "xb") as copy:
        while block := entry.content.read(_BLOCK_BYTES):
            digest.update(block)
            copy.write(block)
    os.chmod(target, entry.facts.mode & 0o777)
    os.utime(target, ns=entry.facts.times_ns)
    return digest.hexdigest()
