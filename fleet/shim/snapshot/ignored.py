"""Finds the files that git ignores, but that may be a worker's work and so must not be deleted in silence.

A file that the user's own rules ignore is disposable. So is a file ignored by a rule that the worker added to a
`.gitignore`, since the diff shows that rule, but a nested repository is not. A rule that no diff shows, as in
`.git/info/exclude`, makes nothing disposable.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

from fleet.shim.snapshot.repository import WorkspaceRepository
from fleet.shim.snapshot.setup_output import SetupOutput

# The name of the file in a clone's git folder that says what the clone was given.
BASELINE_FILE = "agent-fleet-baseline.json"
# A cache or a virtual environment ignores itself through a `.gitignore` of its own, and holds one of these files.
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")


class Baseline(NamedTuple):
    """Records the ignore rules and the copied files that a clone started with."""

    # The user's global ignore file and `info/exclude`.
    ignore_rules: str
    # The SHA-256 of each file and link that the project's `copy` brought in, by its path.
    copies: dict[str, str]


class IgnoredWork(NamedTuple):
    """Lists the ignored files that must not be deleted in silence."""

    # These files are ignored only by a rule that does not appear in the diff.
    hidden: list[str]
    # Copied files that have changed, and that the user's rules do not ignore.
    changed_copies: list[str]
    # Copied files that have changed, and that the user's rules do ignore.
    changed_ignored_copies: list[str]
    # Folders with a `.git` of their own that only the worker's rules ignore.
    nested: list[str]


class _Rules:
    """Applies the `.gitignore` files of one tree and the user's rules, and none of the workspace's own settings."""

    def __init__(self, git: WorkspaceRepository, tree: str | None, baseline: Baseline, paths: list[str]) -> None:
        self._folder = tempfile.mkdtemp()
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        self._git("init", "--quiet", "--template=")
        self._write(".git/info/exclude", baseline.ignore_rules)
        for path, (mode, blob) in git.versions_in_tree(tree).items() if tree else ():
            folder = path.removesuffix(".gitignore")
            is_rule_file = os.path.basename(path) == ".gitignore" and mode.startswith("100")
            if is_rule_file and any(each.startswith(folder) for each in paths):
                self._write(path, git("cat-file", "blob", blob))

    def not_ignored(self, paths: list[str]) -> list[str]:
        """Return the paths that these rules do not ignore. A folder's path ends with a slash."""
        # The dot keeps git from reading a name that starts with a colon as a pathspec.
        asked = "".join(f"./{path}\0" for path in paths)
        ignored = set(self._git("check-ignore", "--no-index", "-z", "--stdin", stdin=asked).split("\0"))
        return [path for path in paths if f"./{path}" not in ignored]

    def _git(self, *words: str, stdin: str = "") -> str:
        command = ["git", "-c", f"core.excludesFile={os.devnull}", "-c", "core.ignoreCase=false", *words]
        done = subprocess.run(command, cwd=self._folder, env=self._env, input=os.fsencode(stdin), capture_output=True)
        if done.returncode not in (0, 1):  # The status 1 means that nothing is ignored.
            sys.exit(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout)

    def _write(self, path: str, text: str) -> None:
        os.makedirs(os.path.dirname(f"{self._folder}/{path}"), exist_ok=True)
        with open(f"{self._folder}/{path}", "wb") as file:
            file.write(os.fsencode(text))


def find_ignored_work(
    git: WorkspaceRepository, ignored: list[str], *, base: str | None, tree: str, setup: SetupOutput, made_ns: int
) -> IgnoredWork:
    """Search the `ignored` files and folders for work. `base` is the user's commit, and `tree` holds today's files."""
    if not ignored:
        return IgnoredWork(hidden=[], changed_copies=[], changed_ignored_copies=[], nested=[])
    baseline = _read_baseline(git, made_ns)
    user_rules = _Rules(git, base, baseline, ignored)
    hidden: set[str] = set()
    nested: set[str] = set()
    if paths := user_rules.not_ignored(_outermost(ignored)):
        hidden, nested = _search(git.folder, paths, user_rules, _Rules(git, tree, baseline, paths))
    changed = _changed_copies(git, baseline, tree, made_ns)

    def not_from_setup(paths: set[str]) -> list[str]:
        return sorted(path for path in paths if not setup.wrote_last(f"{git.folder}/{path}"))

    return IgnoredWork(
        hidden=not_from_setup(hidden - baseline.copies.keys()),
        changed_copies=not_from_setup(changed & hidden),
        changed_ignored_copies=not_from_setup(changed - hidden),
        nested=sorted(nested),
    )


def _outermost(paths: list[str]) -> list[str]:
    """Return the paths that are not inside another listed folder. Git can list both a folder and its files."""
    kept: list[str] = []
    for path in sorted(paths):
        if not (kept and kept[-1].endswith("/") and path.startswith(kept[-1])):
            kept.append(path)
    return kept


def _read_baseline(git: WorkspaceRepository, made_ns: int) -> Baseline:
    """Read the ignore rules and copied files that the clone started with.

    If the clone has no such record, use the rules in its `info/exclude`, provided that the file has not changed.
    """
    try:
        with open(f"{git.metadata}/{BASELINE_FILE}") as file:
            return Baseline(**json.load(file))
    except (OSError, ValueError, TypeError):
        pass
    try:
        with open(f"{git.metadata}/info/exclude", "rb") as exclude:
            is_untouched = os.fstat(exclude.fileno()).st_ctime_ns <= made_ns
            return Baseline(os.fsdecode(exclude.read()) if is_untouched else "", {})
    except OSError:
        return Baseline("", {})


def _search(root: str, paths: list[str], user_rules: _Rules, shown_rules: _Rules) -> tuple[set[str], set[str]]:
    """Return the hidden files and the nested repositories at and below paths that the user's rules do not ignore."""
    hidden: set[str] = set()
    nested: set[str] = set()
    while paths:
        not_shown, children = set(shown_rules.not_ignored(paths)), []
        for path in paths:
            if not path.endswith("/"):
                hidden.update({path} & not_shown)
            elif path not in not_shown or any(os.path.exists(f"{root}/{path}{name}") for name in _CACHE_MARKERS):
                nested.update(_repositories_below(root, path))
            else:
                try:
                    entries = list(os.scandir(f"{root}/{path}"))
                except OSError:
                    hidden.add(path)
                    continue
                for entry in entries:
                    if entry.name == ".git":
                        nested.add(path.removesuffix("/"))
                    elif entry.is_dir(follow_symlinks=False):
                        children.append(f"{path}{entry.name}/")
                    elif entry.is_symlink() or entry.is_file():
                        children.append(f"{path}{entry.name}")
        paths = user_rules.not_ignored(children) if children else []
    return hidden, nested


def _repositories_below(root: str, path: str) -> list[str]:
    found = []
    for folder, subfolders, files in os.walk(f"{root}/{path}"):
        if ".git" in subfolders or ".git" in files:
            found.append(os.path.relpath(folder, root))
            subfolders.clear()
    return found


def _changed_copies(git: WorkspaceRepository, baseline: Baseline, tree: str, made_ns: int) -> set[str]:
    """Return the copied files that have new content, apart from those that the worker has added to git."""
    changed = set()
    for path, digest in baseline.copies.items():
        file = f"{git.folder}/{path}"
        try:
            is_there = os.path.islink(file) or os.path.isfile(file)
            if is_there and os.lstat(file).st_ctime_ns >= made_ns and _digest_of(file) != digest:
                changed.add(path)
        except OSError:
            changed.add(path)
    return changed - git.versions_in_tree(tree).keys() if changed else changed


def digest_of_link(path: str) -> str:
    """Return the hash under which the baseline records a copied symbolic link."""
    return hashlib.sha256(b"link\0" + os.fsencode(os.readlink(path))).hexdigest()


def _digest_of(path: str) -> str:
    if os.path.islink(path):
        return digest_of_link(path)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
