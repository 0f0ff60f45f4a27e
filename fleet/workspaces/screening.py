"""Finds what a person should see before it lands: conflict markers, secrets, huge files and installed packages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple, get_args

from fleet.config.fields import Allowance
from fleet.credentials.fingerprints import Fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import commits
from fleet.workspaces.git import GITLINK, NO_FILE, Git

LARGE_BYTES = 50 * 2**20
MANY_FILES = 2000
_PACKAGE_FOLDERS = {"node_modules", "bower_components", "site-packages", ".venv", ".tox", ".gradle", ".terraform"}
# Python's virtual environments and Cargo's `target` can have any name, but each holds one of these files.
_PACKAGE_MARKERS = {"pyvenv.cfg", "CACHEDIR.TAG"}
_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}|\|{7})(?: |\r?$)", re.MULTILINE)
_MOST_NAMED = 10


class Concern(NamedTuple):
    """Describes one reason to hold a landing back. `--allow` takes its kind."""

    kind: Allowance
    text: str


class Blob(NamedTuple):
    """Describes a version of a file that the landing would give to the user's repository."""

    path: str
    name: str
    # The blob that it replaces, or None for a new file.
    earlier: str | None = None
    # Whether only an earlier commit of the worker's has it.
    is_history: bool = False

    def __str__(self) -> str:
        path = os.fsencode(self.path).decode(errors="replace")
        return f"{path} (in an earlier commit)" if self.is_history else path


class History(NamedTuple):
    """Names the commits that land besides the work's last state: those that `top` has and the `known` ones lack."""

    top: str
    known: list[str]


def concerns(
    git: Git, workspace: Workspace, work: Work, *, message: str, history: History | None, secrets: Fingerprints
) -> tuple[list[Concern], list[str]]:
    """Return the concerns about a landing, and its warnings. `history` is None if the work is squashed."""
    blobs = _new_blobs(git, workspace, work, history)
    sizes = _sizes(git, blobs)
    found = [Concern("nested-repositories", f"{path} is a repository of its own") for path in work.nested_with_history]
    packages = _package_folders(git, work, blobs)
    found += [Concern("packages", f"{folder} holds installed packages or build output") for folder in packages]
    for blob in blobs:
        if sizes[blob.name] > LARGE_BYTES:
            found.append(Concern("large", f"{blob} has {sizes[blob.name] / 2**20:,.0f} MB"))
    added = [blob for blob in blobs if not blob.earlier and not blob.is_history and not blob.path.startswith(packages)]
    if len(added) > MANY_FILES:
        found.append(Concern("large", f"the work adds {len(added):,} files"))
    found += _in_contents(git, work, [blob for blob in blobs if sizes[blob.name] <= LARGE_BYTES], secrets=secrets)
    texts = message.encode() + (_new_commit_texts(git, workspace, history) if history else b"")
    if _has_new_secret(git, work, texts, secrets=secrets):
        found.append(Concern("secrets", "a commit message holds one of the worker's secrets"))
    compiled = next((blob for blob in added if "__pycache__" in PurePosixPath(blob.path).parts), None)
    warnings = [f"the work has compiled files that no .gitignore covers, such as {compiled}"] if compiled else []
    return found, warnings


def parse_allowances(written: str | None) -> list[str]:
    """Return the kinds of concern that `--allow` lists with commas between them, and refuse an unknown kind."""
    kinds = [kind.strip() for kind in (written or "").split(",") if kind.strip()]
    for kind in kinds:
        if kind not in get_args(Allowance):
            raise FleetError(ErrorCode.USAGE, f"--allow is {kind!r}", f"choose from: {', '.join(get_args(Allowance))}")
    return kinds


def check(found: list[Concern], allowed: Iterable[str], command: str) -> list[str]:
    """Refuse the work for the concerns that were not allowed, and return a warning for each kind that was."""
    open_concerns = [concern for concern in found if concern.kind not in allowed]
    if markers := [concern for concern in open_concerns if concern.kind == "conflict-markers"]:
        hint = (
            "resolve each conflict, take its markers out, and commit. If the markers are meant, "
            f"a person can run `{command} --allow conflict-markers`"
        )
        raise FleetError(ErrorCode.CONFLICT, f"the work has new conflict markers:\n{listed(markers)}", hint)
    if open_concerns:
        kinds = ",".join(dict.fromkeys(concern.kind for concern in open_concerns))
        hint = f"have the worker remove or ignore that. If it is meant to land, run: {command} --allow {kinds}"
        raise FleetError(ErrorCode.NEEDS_REVIEW, f"nothing was landed, because:\n{listed(open_concerns)}", hint)
    first_of_each = {concern.kind: concern.text for concern in reversed(found)}
    return [f"allowed by `{kind}`: {text}" for kind, text in first_of_each.items()]


def listed(found: list[Concern]) -> str:
    """Return the first few concerns as a list with one on each line."""
    lines = [f"- {concern.text}" for concern in found[:_MOST_NAMED]]
    return "\n".join([*lines, f"- and {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else lines)


def _last_landed(git: Git, workspace: Workspace) -> str | None:
    """Return the commit that the last landing made. A person has accepted whatever its history has."""
    commit = workspace.landed_as.get(workspace.landed_trees[-1]) if workspace.landed_trees else None
    commit = commit or workspace.published
    return git.commit_of(commit) if commit else None


def _new_commit_texts(git: Git, workspace: Workspace, history: History) -> bytes:
    """Return the new commits as git stores them, since a secret may be in a header as well as in a message."""
    landed = _last_landed(git, workspace)
    accepted = {(each.author, each.message) for each in commits.between(git, history.known, landed)} if landed else ()
    new = commits.between(git, history.known, history.top)
    names = [each.id for each in new if (each.author, each.message) not in accepted]
    return git.raw("cat-file", "--batch", stdin="".join(f"{name}\n" for name in names))


def _blobs_in_history(git: Git, top: str, known: list[str]) -> dict[str, str]:
    """Return the blobs in the history of `top` that the `known` commits lack, each with one of its paths."""
    listing = git.raw("rev-list", "--objects", "--filter=object:type=blob", top, "--not", *known, "--")
    objects = (line.partition(" ") for line in os.fsdecode(listing).split("\n"))
    return {name: path for name, _, path in objects if path}


def _new_blobs(git: Git, workspace: Workspace, work: Work, history: History | None) -> list[Blob]:
    """Return the files that the work adds or changes, leaving out those that its last landing already had."""
    changed = list(_changed_blobs(git, work.since, work.tree))
    blobs = changed
    if workspace.landed_trees:
        since_landing = {blob.path for blob in _changed_blobs(git, workspace.landed_trees[-1], work.tree)}
        blobs = [blob for blob in changed if blob.path in since_landing]
    if history is None:
        return blobs
    seen = {blob.name for blob in changed}
    if landed := _last_landed(git, workspace):
        seen |= _blobs_in_history(git, landed, history.known).keys()
    # A file that was merged with the target's changes is new to the history, but is not an earlier version.
    seen |= {blob.name for blob in _changed_blobs(git, work.since, history.top)}
    earlier = _blobs_in_history(git, history.top, history.known)
    return blobs + [Blob(path, name, is_history=True) for name, path in earlier.items() if name not in seen]


def _changed_blobs(git: Git, old: str, new: str) -> Iterator[Blob]:
    fields = iter(git.records("diff-tree", "-r", "-z", "--find-renames", "--diff-filter=d", old, new))
    for header in fields:
        old_mode, mode, earlier, name, status = header.removeprefix(":").split()
        path = next(fields)
        if status.startswith("R"):
            path = next(fields)
        if mode != GITLINK and name != earlier:
            yield Blob(path, name, None if old_mode in (NO_FILE, GITLINK) else earlier)


def _sizes(git: Git, blobs: list[Blob]) -> dict[str, int]:
    lines = git("cat-file", "--batch-check", stdin="".join(f"{blob.name}\n" for blob in blobs)).splitlines()
    return {name: int(size) for name, _, size in map(str.split, lines)}


def _package_folders(git: Git, work: Work, blobs: list[Blob]) -> tuple[str, ...]:
    """Return the new folders that a package manager or a build has filled. The project may track others on purpose."""
    folders = set()
    for blob in blobs:
        parts = PurePosixPath(blob.path).parts
        depth = next((number for number, part in enumerate(parts, 1) if part in _PACKAGE_FOLDERS), None)
        if depth is None and parts[-1] in _PACKAGE_MARKERS:
            depth = len(parts) - 1
        if depth:
            folders.add("/".join(parts[:depth]))
    outermost = (each for each in sorted(folders) if not any(each.startswith(f"{other}/") for other in folders))
    new = (folder for folder in outermost if git.maybe("cat-file", "-e", f"{work.since}:{folder}") is None)
    return tuple(os.fsencode(folder).decode(errors="replace") for folder in new)


def _in_contents(git: Git, work: Work, blobs: list[Blob], *, secrets: Fingerprints) -> Iterator[Concern]:
    with git.start("cat-file", "--batch") as reader:
        assert reader.stdin and reader.stdout
        for blob in blobs:
            reader.stdin.write(f"{blob.name}\n".encode())
            reader.stdin.flush()
            size = int(reader.stdout.readline().split()[2])
            content = reader.stdout.read(size + 1)[:size]
            if _has_new_secret(git, work, content, secrets=secrets):
                yield Concern("secrets", f"{blob} holds one of the worker's secrets")
            if not blob.is_history and _has_new_markers(git, blob, content):
                yield Concern("conflict-markers", str(blob))


def _has_new_markers(git: Git, blob: Blob, content: bytes) -> bool:
    is_binary = b"\0" in content[:8000]
    count = 0 if is_binary else len(_CONFLICT_MARKER.findall(content))
    if not count:
        return False
    return not blob.earlier or count > len(_CONFLICT_MARKER.findall(git.raw("cat-file", "blob", blob.earlier)))


def _has_new_secret(git: Git, work: Work, content: bytes, *, secrets: Fingerprints) -> bool:
    """Say whether the content holds one of the worker's secrets.

    A value that the project had already committed, such as a sample key, does not count.
    """
    for secret in secrets.find(content):
        status, _, _ = git.attempt("grep", "--quiet", "--fixed-strings", "-f", "-", work.since, "--", stdin=secret)
        if status or "\n" in secret:
            return True
    return False
