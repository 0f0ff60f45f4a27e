"""Runs git outside a sandbox: in the user's own repository, in a host's mirror, or in a clone that is still unused.

The user's config may name a script in the working tree as a hook, a filter or a merge driver, and a worker may
have written that script. So git runs here with every one of those turned off.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypeVar

import tenacity

from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import find_program
from fleet.sandbox.git import environment_in

OLDEST = (2, 34)
LOCK_SECONDS = 15
# The modes that git gives a submodule, and a file that one side of a diff lacks.
GITLINK = "160000"
NO_FILE = "000000"
# What a merge prints on standard error for each file whose own merge driver was passed over.
DRIVER_MARK = "agent-fleet-merge-driver "
# This names another object folder, which borrows the repository's. A `Git` made from this one's variables keeps it.
OBJECTS_VARIABLE = "AGENT_FLEET_GIT_OBJECTS"
_SECONDS = 600
# These settings turn off the config's programs, and whatever would outlive a command, such as a background `git gc`.
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.alternateRefsCommand=true",
    "log.showSignature=false",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    # We name each repository ourselves, and never take a bare one that lies inside a project.
    "safe.bareRepository=all",
)
# These neither change a ref nor touch a file of the working tree, so they start no program of the config's.
_ONLY_READ = frozenset(
    "cat-file check-attr check-ref-format commit-tree config for-each-ref log ls-tree merge-base rev-list rev-parse "  # noqa: SIM905
    "symbolic-ref version".split()
)
_HELD_LOCK = re.compile(r"Unable to create '(.+\.lock)': File exists")
_NOBODY = {"user.name": "agent-fleet", "user.email": "agent-fleet@localhost"}

Outcome = TypeVar("Outcome")


class LockedError(FleetError):
    """Says that another git process holds a lock that the command needs."""

    def __init__(self, path: str) -> None:
        hint = f"finish your own git command and try again. If none is running, delete {path}"
        super().__init__(ErrorCode.BUSY, f"git's lock {path} has been held for over {LOCK_SECONDS} s", hint)


def raise_if_locked(complaint: str) -> None:
    """Raise `LockedError` if git's error output says that a lock is taken."""
    if held := _HELD_LOCK.search(complaint):
        raise LockedError(held[1])


def when_unlocked(action: Callable[[], Outcome]) -> Outcome:
    """Repeat an action while it meets one of git's locks, for a bounded time. Editors take them for a moment."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(LockedError),
        stop=tenacity.stop_after_delay(LOCK_SECONDS),
        wait=tenacity.wait_fixed(0.2),
        reraise=True,
    )
    return retrying(action)


class Git:
    """Runs git commands in one folder. Each call blocks, so the daemon makes it in a thread."""

    def __init__(self, folder: str | Path, caller_env: Mapping[str, str]) -> None:
        self.folder = Path(folder)
        self.env = environment_in(self.folder, caller_env)
        self.env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        program = find_program("git", self.env)
        if program is None:
            raise FleetError(ErrorCode.GIT, "cannot find git on your PATH", "install it")
        self.command = [program, *(word for setting in _SETTINGS for word in ("-c", setting))]
        if objects := self.env.get(OBJECTS_VARIABLE):
            self.env["GIT_OBJECT_DIRECTORY"] = objects

    def __call__(self, *words: str, stdin: str | BinaryIO = "") -> str:
        """Return the output of a command that must succeed."""
        return self.raw(*words, stdin=stdin).decode(errors="replace").removesuffix("\n")

    def raw(self, *words: str, stdin: str | BinaryIO = "") -> bytes:
        """Return the output of a command that must succeed, as bytes."""

        def run() -> bytes:
            done = self._run(words, stdin)
            if done.returncode:
                complaint = (done.stderr or done.stdout).decode(errors="replace").strip()
                raise_if_locked(complaint)
                raise FleetError(
                    ErrorCode.GIT,
                    f"git {words[0]} failed in {self.folder}: {complaint}",
                    "fix what git reports, and try again",
                )
            return done.stdout

        return when_unlocked(run)

    def write_output(self, file: BinaryIO, *words: str, stdin: str) -> None:
        """Run a command that must succeed, and append its output to a file without holding that in memory."""
        done = self._run(words, stdin, into=file)
        if done.returncode:
            problem = f"git {words[0]} failed in {self.folder}: {done.stderr.decode(errors='replace').strip()}"
            raise FleetError(ErrorCode.GIT, problem, "fix what git reports, and try again")

    def records(self, *words: str) -> list[str]:
        """Return the NUL-separated records that a command prints. They can be used as paths, whatever their bytes."""
        return os.fsdecode(self.raw(*words)).split("\0")[:-1]

    def attempt(self, *words: str, stdin: str | BinaryIO = "") -> tuple[int, str, str]:
        """Return a command's exit status, output and complaint."""
        done = self._run(words, stdin)
        output, complaint = (each.decode(errors="replace").removesuffix("\n") for each in (done.stdout, done.stderr))
        return done.returncode, output, complaint

    def maybe(self, *words: str) -> str | None:
        """Return a command's output, or None if it fails."""
        status, output, _ = self.attempt(*words)
        return None if status else output

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        """Start a command that is driven through its standard input."""
        pipe = subprocess.PIPE
        with self._running(words):
            return subprocess.Popen(
                [*self.command, *words],
                cwd=self.folder,
                env=self._environment(words),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )

    def commit_of(self, revision: str) -> str | None:
        """Return the commit that a revision names, or None if it names none."""
        return self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def has_working_tree(self) -> bool:
        """Say whether this is a checkout. A bare repository is none, and nor is a folder whose `.git` is bare."""
        return self("rev-parse", "--is-inside-work-tree") == "true"

    def worktree_of(self, ref: str) -> Git | None:
        """Return git for the working tree in which a branch is checked out, if there is one."""
        folder = os.fsdecode(self.raw("for-each-ref", "--format=%(worktreepath)", ref)).removesuffix("\n")
        worktree = Git(folder, self.env) if folder and os.path.lexists(f"{folder}/.git") else None
        # Git names a bare repository as the worktree of its default branch.
        return worktree if worktree and worktree.has_working_tree() else None

    def tree_of(self, commit: str) -> str:
        """Return the tree of a commit."""
        return self("rev-parse", f"{commit}^{{tree}}")

    def changed_paths(self, old: str, new: str) -> set[str]:
        """Return the paths of the files that differ between two commits or trees."""
        return set(self.records("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new))

    def contains(self, commit: str, ancestor: str) -> bool:
        """Say whether `ancestor` is `commit`, or is in its history."""
        return self.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def settings(self, pattern: str) -> dict[str, str]:
        """Return the config's settings whose keys match the pattern, leaving out those that are empty."""
        listed = os.fsdecode(self._run(("config", "-z", "--get-regexp", pattern), "").stdout)
        found = (each.partition("\n") for each in listed.split("\0"))
        last = {key: value if has_value else "true" for key, has_value, value in found if key}
        return {key: value for key, value in last.items() if value}

    def identity(self) -> dict[str, str]:
        """Return the user's name and email as git settings, with ours for any that is not set."""
        return _NOBODY | self.settings(r"^user\.(name|email)$")

    def is_partial(self) -> bool:
        """Say whether this is a partial clone, which fetches its files on demand."""
        return bool(self.settings(r"^(remote\..+\.promisor|extensions\.partialclone)$"))

    def fetch_files_of(self, commit: str) -> None:
        """Fetch a commit's files into a partial clone. A workspace that borrows from it cannot fetch them later."""
        if "\n?" in self("rev-list", "--objects", "--no-object-names", "--missing=print", "--no-walk", commit):
            empty_tree = self("hash-object", "-t", "tree", "--stdin")
            self("diff-tree", "-r", "--shortstat", empty_tree, commit)  # This fetches all the files in one request.

    def version(self) -> tuple[int, ...]:
        """Return git's major and minor version."""
        return tuple(map(int, re.findall(r"\d+", self("version"))[:2]))

    def check_version(self) -> None:
        """Refuse a git that is too old for private workspaces."""
        if self.version() < OLDEST:
            message = f"private workspaces need git {OLDEST[0]}.{OLDEST[1]} or later, and this is {self('version')}"
            raise FleetError(ErrorCode.GIT, message, "upgrade it")

    def pin(self, workspace_id: str, *commits: str) -> None:
        """Keep these commits from `git gc`, for as long as that workspace has a record."""
        updates = "".join(f"update {_pins(workspace_id)}/{commit} {commit}\n" for commit in set(commits))
        self("update-ref", "--stdin", stdin=updates)

    def pinned(self, workspace_id: str) -> list[str]:
        """Return the commits that are pinned for a workspace."""
        return self("for-each-ref", "--format=%(objectname)", f"{_pins(workspace_id)}/").split()

    def unpin(self, workspace_id: str, commit: str = "") -> None:
        """Let `git gc` have one pinned commit of a workspace, or by default all of them."""
        if deletions := self("for-each-ref", "--format=delete %(refname)", f"{_pins(workspace_id)}/{commit}"):
            self("update-ref", "--stdin", stdin=f"{deletions}\n")

    def keep(self, workspace_id: str, name: str, commit: str) -> None:
        """Pin a commit under a name, by which a later landing of that workspace finds it."""
        self("update-ref", f"{_pins(workspace_id)}/{name}", commit)

    def kept(self, workspace_id: str, name: str) -> str | None:
        """Return the commit that is pinned under a name, if there is one."""
        return self.commit_of(f"{_pins(workspace_id)}/{name}")

    def kept_names(self, workspace_id: str, folder: str) -> list[str]:
        """Return the names that are pinned below a folder, without that folder."""
        prefix = f"{_pins(workspace_id)}/{folder}/"
        return [ref.removeprefix(prefix) for ref in self("for-each-ref", "--format=%(refname)", prefix).splitlines()]

    def _run(
        self, words: tuple[str, ...], stdin: str | BinaryIO, *, into: BinaryIO | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        env = self._environment(words)
        with self._running(words):
            return subprocess.run(
                [*self.command, *words],
                cwd=self.folder,
                env=env,
                input=os.fsencode(stdin) if isinstance(stdin, str) else None,
                stdin=None if isinstance(stdin, str) else stdin,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=_SECONDS,
                start_new_session=True,
            )

    @contextlib.contextmanager
    def _running(self, words: tuple[str, ...]) -> Iterator[None]:
        """Block signals in git, so that if the daemon dies, systemd waits for it and nothing is left half done."""
        uses_network = words[0] in ("fetch", "push", "ls-remote")
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [] if uses_network else [signal.SIGTERM, signal.SIGPIPE])
        try:
            yield
        except (OSError, subprocess.TimeoutExpired) as error:
            raise FleetError(ErrorCode.GIT, f"cannot run git {words[0]} in {self.folder}: {error}") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _environment(self, words: tuple[str, ...]) -> dict[str, str]:
        """Return the variables that turn off each program that the config names.

        The config is read for each command, since it may include a file that a landing has just changed.
        """
        if words[0] in _ONLY_READ:
            return self.env
        overrides = {}
        for key, value in self.settings(r"^(hook\..+\.(command|event)|filter\..+|merge\..+\.driver)$").items():
            section = key.rpartition(".")[0]
            if key.startswith("hook."):
                overrides[f"{section}.enabled"] = "false"
            elif key.startswith("filter."):
                overrides[key] = ""
            elif value not in ("true", "false"):
                overrides[key] = f"echo {DRIVER_MARK}%P >&2; git merge-file --marker-size=%L %A %O %B"
        env = dict(self.env)
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(overrides.items(), first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(first + len(overrides))}


def _pins(workspace_id: str) -> str:
    return f"refs/agent-fleet/pins/{workspace_id}"
