"""Runs git on a repository that a worker could write to, and overrides the settings that could hide a change."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

# A file's mode and the name of its blob.
Version = tuple[str, str]

# These flags keep the repository's settings from changing what a diff shows.
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--ignore-submodules=none")
_SETTINGS = {
    "commit.gpgSign": "false",
    "core.checkStat": "default",
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.ignoreCase": "false",
    "core.ignoreStat": "false",
    "core.quotePath": "false",
    "core.safecrlf": "false",
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.trustctime": "true",
    "core.untrackedCache": "false",
    "index.sparse": "false",
    "log.showSignature": "false",
}
_ENVIRONMENT = {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1"}


class WorkspaceRepository:
    """Runs git in a workspace, or a submodule of it. `folder` is the working tree, and `metadata` the git folder."""

    def __init__(self, folder: str, metadata: str) -> None:
        self.folder = os.path.abspath(folder)
        self.metadata = os.path.abspath(metadata)
        self.env = {**os.environ, **_ENVIRONMENT, "GIT_DIR": self.metadata, "GIT_WORK_TREE": self.folder}
        self.config: dict[str, str] = {}
        for entry in self.records("config", "--includes", "-z", "--list"):
            key, _, value = entry.partition("\n")
            self.config[key] = value
        # A clean filter would put something other than the file's own bytes into the snapshot.
        filters = {key: "" for key in self.config if key.startswith("filter.") and self.config[key]}
        settings = _SETTINGS | filters
        self.env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            self.env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def attempt(self, *words: str, stdin: str = "", into: str | None = None) -> subprocess.CompletedProcess[bytes]:
        """Run git and return its result. With `into`, its output is appended to that file."""
        with open(into or os.devnull, "ab") as file:
            return subprocess.run(
                ["git", *words],
                cwd=self.folder,
                env=self.env,
                input=os.fsencode(stdin),
                stdout=file if into else subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

    def __call__(self, *words: str, stdin: str = "", into: str | None = None) -> str:
        """Run git and return its output. A failure ends the program, since a partial report would mislead."""
        done = self.attempt(*words, stdin=stdin, into=into)
        if done.returncode:
            sys.exit(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout or b"").removesuffix("\n")

    def maybe(self, *words: str) -> str | None:
        """Return git's output, or None if it fails."""
        done = self.attempt(*words)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def records(self, *words: str) -> list[str]:
        """Return the NUL-separated records that git prints."""
        return self(*words).split("\0")[:-1]

    def versions_in_tree(self, tree: str) -> dict[str, Version]:
        """Return the version of each file in a tree or a commit, by its path."""
        versions = {}
        for record in self.records("ls-tree", "-r", "-z", tree):
            fields, _, path = record.partition("\t")
            mode, _, blob = fields.split()
            versions[path] = (mode, blob)
        return versions

    def versions_in_index(self, index_file: str) -> dict[str, Version]:
        """Return the version of each file in an index, by its path. A damaged index has none."""
        with self.using(GIT_INDEX_FILE=index_file):
            listed = self.maybe("ls-files", "-z", "--stage") or ""
        versions = {}
        for record in listed.split("\0")[:-1]:
            fields, _, path = record.partition("\t")
            mode, blob, _ = fields.split()
            versions[path] = (mode, blob)
        return versions

    def set_in_index(self, versions: Mapping[str, Version]) -> None:
        """Put these versions of files into the index, without reading the files."""
        lines = (f"{mode} {blob} 0\t{path}\0" for path, (mode, blob) in versions.items())
        self("update-index", "-z", "--index-info", stdin="".join(lines))

    @contextlib.contextmanager
    def using(self, **variables: str) -> Iterator[None]:
        """Give git some more environment variables for a while."""
        original = self.env
        self.env = {**original, **variables}
        try:
            yield
        finally:
            self.env = original

    def head(self) -> str | None:
        """Return the commit that is checked out, or None if the current branch has no commit."""
        return self.maybe("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
