"""Signs a landing's commits with the user's own key, outside the sandbox.

A worker may have written the repository's config, and any file in the project. The signing program therefore comes
only from the user's other config, and it runs in a folder that is not the project's.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import find_program
from fleet.sandbox.git import is_inside
from fleet.workspaces import commits
from fleet.workspaces.commits import Commit
from fleet.workspaces.git import Git

# This is long enough to type a passphrase, or to touch a hardware key.
_SECONDS = 120
_KEYS = r"^(commit\.gpgsign|user\.signingkey|gpg\.(format|program|(openpgp|x509|ssh)\.program|ssh\.defaultkeycommand))$"
_DEFAULT_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_KEY_COMMAND = "gpg.ssh.defaultkeycommand"


class Signer:
    """Signs commits in the user's repository. Each method blocks."""

    def __init__(self, git: Git, workspace_id: str, *, writable: Sequence[str]) -> None:
        """Read the user's settings. `writable` lists the folders, besides the project, that a worker can write to."""
        self._git = git
        self._workspace_id = workspace_id
        self._common = Path(os.path.realpath(git.folder / git("rev-parse", "--git-common-dir")))
        self._writable = [Path(os.path.realpath(each)) for each in (str(git.folder), str(self._common), *writable)]
        self._settings: dict[str, str] = {}
        # The keys of programs whose last value was passed over, because a worker may have written it.
        self._distrusted: set[str] = set()
        self._read_settings()

    @property
    def is_wanted(self) -> bool:
        """Say whether the user's git signs its commits."""
        return self._settings.get("commit.gpgsign", "").lower() not in ("", "0", "false", "no", "off")

    def sign(self, known: list[str], top: str) -> str:
        """Return a signed copy of `top`, with signed copies of all its history that the `known` commits lack.

        Each copy is kept, so that landing the same commits again gives the same branch.
        """
        git, settings = self._git, self._checked_settings()
        copies: dict[str, str] = {}
        for commit in commits.between(git, known, top):
            parents = [copies.get(parent, parent) for parent in commit.parents]
            name = f"signed/{commit.id}"
            kept = git.kept(self._workspace_id, name)
            if kept is None or git("rev-parse", f"{kept}^@").split() != parents:
                kept = self._signed_copy(commit, parents, settings)
                git.keep(self._workspace_id, name, kept)
            copies[commit.id] = kept
        return copies.get(top, top)

    def _read_settings(self) -> None:
        git = self._git
        fields = (git.maybe("config", "-z", "--show-scope", "--show-origin", "--get-regexp", _KEYS) or "").split("\0")
        for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            key, has_value, value = entry.partition("\n")
            key = "gpg.openpgp.program" if key == "gpg.program" else key
            file = git.folder / origin.removeprefix("file:") if origin.startswith("file:") else None
            is_exposed = file is not None and self._is_writable(file)
            is_git_metadata = file is not None and Path(os.path.realpath(file)).is_relative_to(self._common)
            if key.endswith(".program") or key == _KEY_COMMAND:
                if is_exposed or scope in ("local", "worktree"):
                    if value != self._settings.get(key, _DEFAULT_PROGRAMS.get(key.split(".")[1])):
                        self._distrusted.add(key)
                    continue
                self._distrusted.discard(key)
            elif is_exposed and not is_git_metadata and (key != "commit.gpgsign" or self.is_wanted):
                continue  # A file among the project's own may turn signing on, but not off, and may not choose the key.
            self._settings[key] = value if has_value else "true"

    def _checked_settings(self) -> dict[str, str]:
        """Return a value for every setting that decides what signs, so that none comes from the repository."""
        kind = self._settings.get("gpg.format", "openpgp")
        if kind not in _DEFAULT_PROGRAMS:
            raise _cannot_sign(f"gpg.format is {kind!r}", f"set it to one of: {', '.join(_DEFAULT_PROGRAMS)}")
        program_key = f"gpg.{kind}.program"
        key = self._settings.get("user.signingkey", "")
        needs_key_command = kind == "ssh" and not key
        for name in self._distrusted & {program_key, _KEY_COMMAND if needs_key_command else program_key}:
            problem = f"{name} is set in the repository's config, or in another file that a worker may have written"
            raise _cannot_sign(problem, "move that setting to your global git config")
        settings = {"gpg.format": kind}
        settings[program_key] = self._program(self._settings.get(program_key, _DEFAULT_PROGRAMS[kind]))
        if needs_key_command:
            command = self._settings.get(_KEY_COMMAND, "")
            if not command.strip():
                raise _cannot_sign("git has no SSH key to sign with", "name one: git config user.signingKey PATH")
            for word in command.split():
                if os.path.isabs(path := word.strip("'\"")) and self._is_writable(Path(path)):
                    raise _cannot_sign(f"a worker may have written {path}", f"keep it out of {_KEY_COMMAND}")
            settings[_KEY_COMMAND] = command
        elif kind == "ssh" and not key.startswith("~") and os.path.isfile(self._git.folder / key):
            key = str(self._git.folder / key)
        user = self._git.identity()
        default_key = "" if kind == "ssh" else f"{user['user.name']} <{user['user.email']}>"
        if key or default_key:
            settings["user.signingkey"] = key or default_key
        return settings

    def _program(self, name: str) -> str:
        path = find_program(name, self._environment())
        if path is None:
            problem = f"the signing program {name} is not on your PATH outside the project, and is no full path"
            raise _cannot_sign(problem, "install it, or give its full path in your global git config")
        if self._is_writable(Path(path)):
            raise _cannot_sign(f"a worker may have written the signing program {path}", "move it out of that folder")
        return path

    def _is_writable(self, path: Path) -> bool:
        return any(is_inside(path, folder) for folder in self._writable)

    def _environment(self) -> dict[str, str]:
        folders = [folder for folder in self._git.env["PATH"].split(":") if not self._is_writable(Path(folder))]
        return self._git.env | {"PATH": ":".join(folders), "GIT_DIR": self._git("rev-parse", "--absolute-git-dir")}

    def _signed_copy(self, commit: Commit, parents: list[str], settings: dict[str, str]) -> str:
        overrides = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        flags = [word for parent in parents for word in ("-p", parent)]
        pipe = subprocess.PIPE
        # This does not go through `Git`, which blocks signals. An agent that gpg starts would inherit that.
        with subprocess.Popen(
            [*self._git.command, *overrides, "commit-tree", "-S", commit.tree, *flags],
            cwd="/",
            env=self._environment() | commits.identity_for(self._git, commit),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        ) as process:
            try:
                output, complaint = process.communicate(os.fsencode(commit.message), timeout=_SECONDS)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise _cannot_sign(f"the signing program did not end in {_SECONDS} s") from None
        if process.returncode:
            lines = [line for line in complaint.decode(errors="replace").splitlines() if not line.startswith("[GNUPG")]
            raise _cannot_sign(" ".join(" ".join(lines).split())[-500:])
        return output.decode().strip()


def _cannot_sign(problem: str, hint: str = "") -> FleetError:
    usual_hint = "check that `git commit -S` works without a prompt on the terminal, by unlocking the key in its agent"
    return FleetError(ErrorCode.GIT, problem, hint or usual_hint)
