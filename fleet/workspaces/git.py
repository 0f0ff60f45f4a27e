"""Running git outside a sandbox: in the user's own repository, or in a clone that no worker has had yet."""

from __future__ import annotations

import contextlib
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from fleet.errors import FleetError
from fleet.workers.launch import find_program

_OLDEST = (2, 38)
_SECONDS = 600
# A hook may lie in the working tree, as Husky's do, and so be a worker's. Nor may anything outlive the command.
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")
_NOBODY = {"user.name": "agent-fleet", "user.email": "agent-fleet@localhost"}


class Git:
    """It blocks, so the daemon calls it in a thread."""

    def __init__(self, folder: str | Path, caller_env: Mapping[str, str]) -> None:
        self.folder = Path(folder)
        self.env = {name: value for name, value in caller_env.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}
        self.env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        if (program := find_program("git", caller_env)) is None:
            raise FleetError("git", "cannot find git on your PATH", "install it")
        self._command = [program, *(word for setting in _SETTINGS for word in ("-c", setting))]

    def __call__(self, *words: str, given: str | BinaryIO = "") -> str:
        status, output, complaint = self.attempt(*words, given=given)
        if status:
            raise FleetError("git", f"git {words[0]} failed in {self.folder}: {complaint or output}", "mend that first")
        return output

    def attempt(self, *words: str, given: str | BinaryIO = "") -> tuple[int, str, str]:
        text = given.encode(errors="surrogateescape") if isinstance(given, str) else None
        try:
            with _finishing(words[0] not in ("fetch", "push", "ls-remote")):
                done = subprocess.run(
                    [*self._command, *words],
                    cwd=self.folder,
                    env=self.env,
                    input=text,
                    stdin=None if isinstance(given, str) else given,
                    capture_output=True,
                    timeout=_SECONDS,
                    start_new_session=True,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise FleetError("git", f"cannot run git {words[0]} in {self.folder}: {error}") from None
        output, complaint = (each.decode(errors="replace").removesuffix("\n") for each in (done.stdout, done.stderr))
        return done.returncode, output, complaint

    def maybe(self, *words: str) -> str | None:
        status, output, _ = self.attempt(*words)
        return None if status else output

    def commit_of(self, revision: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def settings(self, pattern: str) -> dict[str, str]:
        """Those whose keys match, and that are not empty."""
        found = (
            each.partition("\n") for each in (self.maybe("config", "-z", "--get-regexp", pattern) or "").split("\0")
        )
        last = {key: value if has_value else "true" for key, has_value, value in found if key}
        return {key: value for key, value in last.items() if value}

    def identity(self) -> dict[str, str]:
        return _NOBODY | self.settings(r"^user\.(name|email)$")

    def is_partial(self) -> bool:
        return bool(self.settings(r"^(remote\..+\.promisor|extensions\.partialclone)$"))

    def fetch_files_of(self, commit: str) -> None:
        """A partial clone fetches a file when it is first read, which a workspace that borrows from it can't."""
        if "\n?" in self("rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", commit):
            nothing = self("hash-object", "-t", "tree", "--stdin")
            self("diff-tree", "-r", "--shortstat", nothing, commit)  # Which asks for them all at once.

    def check_version(self) -> None:
        if tuple(map(int, re.findall(r"\d+", version := self("version"))[:2])) < _OLDEST:
            raise FleetError("git", f"merging needs git 2.38 or later, and this is {version}", "upgrade it")

    def pin(self, workspace_id: str, *commits: str) -> None:
        """Keep these from `git gc`, for as long as that workspace is there."""
        self("update-ref", "--stdin", given="".join(f"update {_pins(workspace_id)}/{c} {c}\n" for c in set(commits)))

    def unpin(self, workspace_id: str) -> None:
        if orders := self("for-each-ref", "--format=delete %(refname)", _pins(workspace_id)):
            self("update-ref", "--stdin", given=f"{orders}\n")


def _pins(workspace_id: str) -> str:
    return f"refs/agent-fleet/pins/{workspace_id}"


@contextlib.contextmanager
def _finishing(is_wanted: bool) -> Iterator[None]:
    """Git inherits this thread's mask. So if the daemon dies, systemd waits for it, and nothing is left half done."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGPIPE] if is_wanted else [])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
