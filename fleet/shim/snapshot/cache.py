"""Remembers what one snapshot learned about a working tree's files, so that the next reads only those that changed.

The worker can write git's own index, so that cannot serve as this cache. No worker can reach the cache's folder.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterable, Mapping

from fleet.shim.snapshot.repository import Version, WorkspaceRepository

# The name of the cache's folder, in the snapshot program's output folder.
CACHE_FOLDER = "snapshot.cache"
# These settings decide which blob and mode a file gets, and whether a diff counts its lines.
_CONVERSION_KEYS = re.compile(r"core\.(autocrlf|eol|filemode|symlinks|bigfilethreshold)|diff\..+\.binary|attr\.tree")
# A file that changed this recently could change again and keep its time stamp, because the kernel's clock is coarse.
_TICK_NS = 20 * 10**6
# Some file systems store only whole seconds, or every second one.
_COARSE_TICK_NS = 2 * 10**9


class SnapshotCache:
    """Holds the git objects of one repository's last snapshot, with the blob and the line count of each new file."""

    def __init__(self, git: WorkspaceRepository, root: str | None) -> None:
        """Open the repository's part of the cache in `root`. With None, the cache is empty and is not kept."""
        name = hashlib.sha256(os.fsencode(git.folder)).hexdigest()[:16]
        self._git = git
        self._folder = f"{root}/{name}" if root else tempfile.mkdtemp()
        self._opened_ns = time.time_ns()
        self.objects = f"{self._folder}/objects"
        os.makedirs(f"{self.objects}/info", exist_ok=True)
        try:
            with open(f"{self._folder}/files.json") as file:
                self._stored = json.load(file)
        except (OSError, ValueError):
            self._stored = {"settings": "", "files": {}, "lines": {}, "kept": []}
        self._settings = ""
        # Each path has the file's signature, its mode and its blob.
        self._files: dict[str, list[str]] = {}
        self._signatures: dict[str, str] = {}
        # Each path has a blob and its number of lines.
        self.lines: dict[str, list[str | int]] = {}

    def unchanged(self, paths: Iterable[str], *, attribute_files: Iterable[str]) -> dict[str, Version]:
        """Return the cached version of each file that has not changed since it was last hashed.

        Call this before git reads the files. `attribute_files` are the working tree's `.gitattributes` files.
        """
        self._settings = self._settings_digest(attribute_files)
        if self._settings == self._stored["settings"]:
            self._files, self.lines = self._stored["files"], self._stored["lines"]
        found = {}
        for path in paths:
            if signature := self._signature(f"{self._git.folder}/{path}"):
                self._signatures[path] = signature
                cached = self._files.get(path)
                if cached and cached[0] == signature:
                    found[path] = (cached[1], cached[2])
        return found

    def remember(self, versions: Mapping[str, Version]) -> None:
        """Note the versions that git has stored for the files that were passed to `unchanged`."""
        self._files = {path: [each, *versions[path]] for path, each in self._signatures.items() if path in versions}

    def save(self, kept: list[str]) -> None:
        """Write the cache, and delete the objects that neither its files nor the commits or trees in `kept` need."""
        current = {"settings": self._settings, "files": self._files, "lines": self.lines, "kept": kept}
        if current == self._stored:
            return
        with open(f"{self._folder}/files.draft", "w") as file:
            file.write(json.dumps(current))
        os.replace(file.name, f"{self._folder}/files.json")
        flags = ("--objects", "--no-object-names", "--no-walk", "--ignore-missing", "--missing=allow-any")
        needed = {*self._git("rev-list", *flags, *kept, "--").split(), *(blob for _, _, blob in self._files.values())}
        for prefix in (name for name in os.listdir(self.objects) if len(name) == 2):
            for rest in os.listdir(f"{self.objects}/{prefix}"):
                if prefix + rest not in needed:
                    os.unlink(f"{self.objects}/{prefix}/{rest}")

    def _signature(self, path: str) -> str | None:
        """Return a text that changes whenever a file or a link does, or None if no such text can be given."""
        try:
            found = os.lstat(path)
        except OSError:
            return None
        # Unlike the mtime, the ctime cannot be set by a program.
        changed_ns = found.st_ctime_ns
        is_recent = changed_ns > self._opened_ns - (_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS)
        if is_recent or not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            return None
        return f"{changed_ns} {found.st_mtime_ns} {found.st_size} {found.st_ino}"

    def _settings_digest(self, attribute_files: Iterable[str]) -> str:
        """Return a hash of the settings and attributes that decide which blob a file becomes, and if it is text."""
        git = self._git
        settings = {key: value for key, value in git.config.items() if _CONVERSION_KEYS.fullmatch(key)}
        digest = hashlib.sha256(json.dumps(settings).encode())
        global_file = os.path.expanduser(git.config.get("core.attributesfile", ""))
        # The path of the global file can differ between two sandboxes, so only its content counts.
        names = {name: name for name in (f"{git.metadata}/info/attributes", *attribute_files)} | {"": global_file}
        for label, name in sorted(names.items()):
            path = os.path.join(git.folder, name)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    digest.update(os.fsencode(label) + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()
