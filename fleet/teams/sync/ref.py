"""Reads and writes the commits that hold a board, and exchanges them with a remote. Each method blocks.

A commit has the file `format`, a JSON file for each record in `tasks/` and `artifacts/`, and each artifact's content in
`contents/`. Nothing here touches a branch, the index or the working tree.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from fleet.errors import ErrorCode, FleetError
from fleet.teams.sync.shared import SharedArtifact, SharedTask, Snapshot
from fleet.wire import MAX_FILE_BYTES
from fleet.workspaces.git import Git

REF = "refs/agent-fleet/board"
_FETCHED_REF = "refs/agent-fleet/fetched-board"
_FORMAT = b"1\n"
_PATH = re.compile(r"format|(tasks|artifacts)/[0-9a-f]{24}\.json|contents/[0-9a-f]{64}")
_MOST_FILES = 200_000
_MOST_BYTES = 2**30


class _Blob(NamedTuple):
    oid: str
    size: int


class BoardRef:
    """Keeps a board's history in a git repository."""

    def __init__(self, git: Git, scratch: Path) -> None:
        """Use `scratch`, which is an empty folder, for the files that are about to be stored."""
        self._git = git
        self._scratch = scratch
        # The contents that the repository is known to have, by their digests.
        self._contents: dict[str, _Blob] = {}

    def has_content(self, digest: str) -> bool:
        """Return whether a commit that has been read holds this content, or the content has been staged."""
        return digest in self._contents or (self._scratch / digest).exists()

    def stage_content(self, digest: str, content: bytes) -> None:
        """Write an artifact's content to the scratch folder, for the next commit to store."""
        (self._scratch / digest).write_bytes(content)

    def content(self, digest: str) -> bytes:
        """Return an artifact's content from a commit that has been read or written."""
        content = self._git.raw("cat-file", "blob", self._contents[digest].oid)
        if hashlib.sha256(content).hexdigest() != digest:
            raise _unreadable(f"contents/{digest} does not match its name")
        return content

    def read(self, commit: str | None) -> Snapshot:
        """Return the board that a commit holds, or an empty board for None. Refuse a commit that is not well formed."""
        snapshot = Snapshot()
        if commit is None:
            return snapshot
        blobs = self._list(commit)
        if "format" not in blobs:
            raise _unreadable(f"the commit {commit[:12]} is not a board")
        if self._git.raw("cat-file", "blob", blobs["format"].oid).strip() != _FORMAT.strip():
            problem = f"cannot sync: a newer agent-fleet wrote the board in {REF}"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, "upgrade agent-fleet: agent_fleet update --execute")
        if strays := [path for path in blobs if not _PATH.fullmatch(path)]:
            raise _unreadable(f"the commit {commit[:12]} has the unknown file {strays[0][:100]!r}")
        records = {path: blob for path, blob in blobs.items() if path.endswith(".json")}
        for path, text in zip(records, self._read_blobs(records.values()), strict=True):
            try:
                if path.startswith("tasks/"):
                    snapshot.tasks[Path(path).stem] = SharedTask.model_validate_json(text)
                else:
                    snapshot.artifacts[Path(path).stem] = SharedArtifact.model_validate_json(text)
            except ValidationError as error:
                first = error.errors()[0]
                where = ".".join(map(str, first["loc"]))[:100]
                raise _unreadable(f"{path} in the commit {commit[:12]} is wrong: {where} {first['msg']}") from None
        contents = {Path(path).name: blob for path, blob in blobs.items() if path.startswith("contents/")}
        _check_references(snapshot, contents, commit)
        self._contents = contents | self._contents
        return snapshot

    def write(self, snapshot: Snapshot, parents: list[str], message: str) -> str:
        """Store a board as a commit, and return the commit. Each of its contents must be known or staged."""
        staged = [digest for digest in snapshot.contents() if digest not in self._contents]
        for digest, oid in zip(staged, self._store_files(staged), strict=True):
            self._contents[digest] = _Blob(oid, (self._scratch / digest).stat().st_size)
        folders = {
            "tasks": self._store_records(snapshot.tasks),
            "artifacts": self._store_records(snapshot.artifacts),
            "contents": {digest: self._contents[digest].oid for digest in snapshot.contents()},
        }
        entries = [f"040000 tree {self._make_tree(files)}\t{name}\n" for name, files in folders.items() if files]
        format_blob = self._git("hash-object", "-w", "--stdin", stdin=_FORMAT.decode())
        tree = self._git("mktree", stdin="".join([*entries, f"100644 blob {format_blob}\tformat\n"]))
        identity = self._git.identity()
        author = {"NAME": identity["user.name"], "EMAIL": identity["user.email"]}
        variables = {f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in author.items()}
        flags = [word for parent in parents for word in ("-p", parent)]
        committer = Git(self._git.folder, self._git.env)
        committer.env = variables | committer.env
        return committer("commit-tree", "--no-gpg-sign", *flags, "-m", message, tree)

    def move_to(self, commit: str) -> None:
        """Point the local ref at a commit, which also keeps that commit from `git gc`."""
        self._git("update-ref", "--no-deref", REF, commit)

    def fetch(self, remote: str) -> str | None:
        """Return the commit of a remote's board, or None if the remote has no board."""
        if not any(line.endswith(f"\t{REF}") for line in self._git("ls-remote", "--", remote, REF).splitlines()):
            return None
        flags = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
        self._git("fetch", *flags, "--", remote, f"+{REF}:{_FETCHED_REF}")
        commit = self._git.commit_of(_FETCHED_REF)
        if commit is None:
            raise _unreadable(f"{REF} on {remote} is not a commit")
        return commit

    def push(self, remote: str, commit: str) -> str | None:
        """Push a commit without force. Return git's complaint if the push failed, and otherwise None."""
        flags = ("--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        status, _, complaint = self._git.attempt("push", *flags, "--", remote, f"{commit}:{REF}")
        return complaint if status else None

    def _list(self, commit: str) -> dict[str, _Blob]:
        blobs = {}
        for record in self._git.records("ls-tree", "-r", "-l", "-z", "--full-tree", commit):
            details, _, path = record.partition("\t")
            _, kind, oid, size = details.split()
            if kind != "blob" or int(size) > MAX_FILE_BYTES:
                raise _unreadable(f"{path[:100]!r} in the commit {commit[:12]} is too large, or is not a file")
            blobs[path] = _Blob(oid, int(size))
        if len(blobs) > _MOST_FILES or sum(blob.size for blob in blobs.values()) > _MOST_BYTES:
            raise _unreadable(f"the commit {commit[:12]} is larger than a board can be")
        return blobs

    def _read_blobs(self, blobs: Iterable[_Blob]) -> Iterator[bytes]:
        wanted = list(blobs)
        output = self._git.raw("cat-file", "--batch", stdin="".join(f"{blob.oid}\n" for blob in wanted))
        position = 0
        for blob in wanted:  # Each blob comes as a line of header, its bytes, and a line feed.
            start = output.index(b"\n", position) + 1
            yield output[start : start + blob.size]
            position = start + blob.size + 1

    def _store_records(self, records: Mapping[str, BaseModel]) -> dict[str, str]:
        names = [f"{uid}.json" for uid in records]
        for name, record in zip(names, records.values(), strict=True):
            (self._scratch / name).write_bytes(record.model_dump_json(indent=2, exclude_defaults=True).encode() + b"\n")
        return dict(zip(names, self._store_files(names), strict=True))

    def _store_files(self, names: list[str]) -> list[str]:
        paths = "".join(f"{self._scratch / name}\n" for name in names)
        return self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split() if names else []

    def _make_tree(self, files: dict[str, str]) -> str:
        return self._git("mktree", stdin="".join(f"100644 blob {oid}\t{name}\n" for name, oid in files.items()))


def _check_references(snapshot: Snapshot, contents: dict[str, _Blob], commit: str) -> None:
    """Refuse a board in which a record names a task or a content that is not there."""
    named_tasks = {uid for task in snapshot.tasks.values() for uid in task.needs}
    named_tasks |= {artifact.task for artifact in snapshot.artifacts.values() if artifact.task}
    if missing := named_tasks - snapshot.tasks.keys():
        raise _unreadable(f"the commit {commit[:12]} lacks tasks/{min(missing)}.json, which another record names")
    for artifact in snapshot.artifacts.values():
        blob = contents.get(artifact.sha256)
        if not artifact.deleted_by and (blob is None or blob.size != artifact.size):
            raise _unreadable(f"the commit {commit[:12]} lacks the content of {artifact.name!r}")


def _unreadable(problem: str) -> FleetError:
    hint = (
        "nothing was changed. Each clone has its whole board, so delete the ref where it is damaged, and sync each "
        f"clone again: `git push REMOTE :{REF}` deletes it on a remote, and `git update-ref -d {REF}` deletes it here"
    )
    return FleetError(ErrorCode.GIT, f"cannot read the shared board: {problem}", hint)
