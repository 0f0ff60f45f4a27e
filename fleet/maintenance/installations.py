"""Finds how a program was installed, the latest version at that source, and the commands that update it."""

from __future__ import annotations

import importlib.metadata
import json
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

from fleet import __version__
from fleet.launch.caller_setup import find_program
from fleet.paths import PACKAGE, user_home
from fleet.settings.harnesses import Harness, harnesses

OUR_PACKAGE = "agent-fleet"

_QUERY_SECONDS = 15
# These package managers' stores have a node_modules too, which npm must not touch.
_OTHER_PACKAGE_MANAGERS = {".bun", ".pnpm", ".volta", ".yarn", "yarn", "pnpm", "mise", "nix"}


@dataclass(kw_only=True)
class Installation:
    """Describes how one program is installed, and how it can be updated."""

    version: str | None
    # This is npm, uv, pipx, pip, git, native or unknown.
    source: str
    # The path, address or package name from which it came.
    origin: str
    commands: list[list[str]] = field(default_factory=list)
    # This is the reason why the program must not be updated, or None if it may be.
    refusal: str | None = None
    # The installed commit, if it came from git.
    revision: str | None = None
    # Asks the source for its latest version or commit, and returns None if the source cannot be reached.
    ask_latest: Callable[[], str | None] = lambda: None


def find_installations(config: Path, env: Mapping[str, str]) -> dict[str, Installation]:
    """Return the installation of agent-fleet and of each harness on the PATH, by name."""
    finder = InstallationFinder(env)
    ours = finder.of_python_package(OUR_PACKAGE, Path(sys.prefix), sys.path)
    if ours is None:
        ours = Installation(version=__version__, source="unknown", origin=str(PACKAGE), refusal="it is not installed")
    installations = {OUR_PACKAGE: ours}
    for harness in harnesses(config).values():
        if program := find_program(harness.command, env):
            installations[harness.name] = finder.of_harness(harness, Path(program))
    return installations


class InstallationFinder:
    """Tells from a program's files which tool installed it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {**env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}

    def of_harness(self, harness: Harness, program: Path) -> Installation:
        """Return the installation of a harness: by npm, as a Python package, by its own installer, or unknown."""
        real_path = program.resolve()
        prefix = real_path.parent.parent
        installation = self._of_npm_package(real_path)
        if installation is None and harness.python_package and (prefix / "pyvenv.cfg").exists():
            installation = self.of_python_package(harness.python_package, prefix)
        if installation:
            return installation
        printed = re.search(r"\d+\.\d+[\w.-]*", self._output_of(str(program), "--version") or "")
        version = printed[0] if printed else None
        native = harness.native_installer
        if native and real_path.is_relative_to(user_home(self._env) / native.folder):
            commands = [[str(program), *native.update]]
            return Installation(version=version, source="native", origin=str(real_path), commands=commands)
        refusal = "its installer is not known: update it the way you installed it"
        return Installation(version=version, source="unknown", origin=str(real_path), refusal=refusal)

    def of_python_package(self, name: str, prefix: Path, search_path: list[str] | None = None) -> Installation | None:
        """Return the installation of a package in the Python environment at `prefix`, or None if it is not there."""
        search_path = search_path or [str(path) for path in prefix.glob("lib/python*/site-packages")]
        package = next(iter(importlib.metadata.distributions(name=name, path=search_path)), None)
        if package is None:
            return None
        # An installer writes this file for a package that did not come from an index.
        direct_url = json.loads(package.read_text("direct_url.json") or "{}")
        url = direct_url.get("url", "")
        git = direct_url.get("vcs_info")
        folder = Path(unquote(urlparse(url).path)) if "dir_info" in direct_url else None
        branch = git.get("requested_revision") if git else None
        origin = str(folder or url or name)
        if git:
            origin = f"git+{url}@{branch}" if branch else f"git+{url}"
        is_editable = direct_url.get("dir_info", {}).get("editable")
        source, command = _python_update_command(
            name,
            prefix,
            installer=(package.read_text("INSTALLER") or "").strip(),
            requirement=["--editable", origin] if is_editable else [origin],
            from_index=not url,
        )
        installation = Installation(version=package.version, source=source, origin=origin, commands=[command])
        if git:
            self._follow_git_address(installation, url=url, branch=branch, commit=git["commit_id"])
        elif folder and (folder / ".git").exists():
            self._follow_checkout(installation, folder)
        elif not url:
            installation.ask_latest = lambda: self._latest_in_index(name, prefix)
        return installation

    def _follow_git_address(self, installation: Installation, *, url: str, branch: str | None, commit: str) -> None:
        """Set up an installation from a git URL to compare itself with its branch. A tag or commit is not updated."""
        installation.source = "git"
        installation.revision = commit
        installation.ask_latest = lambda: self._remote_commit(url, f"refs/heads/{branch}" if branch else "HEAD")
        if branch and installation.ask_latest() is None:
            installation.refusal = f"it is pinned to {branch}, or that branch cannot be reached"

    def _follow_checkout(self, installation: Installation, folder: Path) -> None:
        """Add a `git pull` to the update of an installation from a checkout, or refuse the update if that is unsafe."""
        git = ("git", "-C", str(folder))
        installation.source = "git"
        installation.revision = self._output_of(*git, "rev-parse", "HEAD")
        installation.commands.insert(0, [*git, "pull", "--ff-only"])
        branch = self._output_of(*git, "symbolic-ref", "--quiet", "--short", "HEAD")
        remote = self._output_of(*git, "config", f"branch.{branch}.remote")
        ref = self._output_of(*git, "config", f"branch.{branch}.merge")
        if remote and ref:
            installation.ask_latest = lambda: self._remote_commit(remote, ref, git)
        else:
            installation.refusal = f"{folder} is pinned: it is on no branch that follows a remote one"
        if self._output_of(*git, "status", "--porcelain", "--untracked-files=no") != "":
            installation.refusal = f"{folder} has uncommitted changes"

    def _of_npm_package(self, program: Path) -> Installation | None:
        """Return the installation of the package that holds a program, or None if npm did not install it."""
        if "node_modules" not in program.parts or _OTHER_PACKAGE_MANAGERS & set(program.parts):
            return None
        index = program.parts.index("node_modules")
        root = Path(*program.parts[:index])
        inside = program.parts[index + 1 :]
        name_parts = inside[:2] if inside[0].startswith("@") else inside[:1]
        folder = root.joinpath("node_modules", *name_parts)
        try:
            package = json.loads((folder / "package.json").read_bytes())
            name = package["name"]
            version = package["version"]
        except (OSError, ValueError, KeyError):
            return None
        is_global = root.name == "lib" and not (root / "package.json").exists()
        location = ["--global", "--prefix", str(root.parent)] if is_global else ["--prefix", str(root)]
        query = ("npm", "view", "--fetch-retries=0", "--prefer-online", name, "version")
        return Installation(
            version=version,
            source="npm",
            origin=str(folder),
            commands=[["npm", "install", *location, f"{name}@latest"]],
            ask_latest=lambda: self._output_of(*query) or None,
        )

    def _latest_in_index(self, name: str, prefix: Path) -> str | None:
        listing = self._output_of(_python_in(prefix), "-m", "pip", "index", "versions", "--retries=0", name)
        latest = re.search(r"\((\S+)\)", listing or "")
        return latest[1] if latest else None

    def _remote_commit(self, remote: str, ref: str, git: tuple[str, ...] = ("git",)) -> str | None:
        listing = self._output_of(*git, "ls-remote", "--", remote, ref) or ""
        return listing.partition("\t")[0] or None

    def _output_of(self, *command: str) -> str | None:
        """Run a command and return what it prints, or None if it fails in any way."""
        try:
            finished = subprocess.run(
                command, env=self._env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return finished.stdout.decode(errors="replace").strip() if finished.returncode == 0 else None


def _python_update_command(
    name: str, prefix: Path, *, installer: str, requirement: list[str], from_index: bool
) -> tuple[str, list[str]]:
    """Return the tool that installed a Python package, and that tool's command to update it.

    A package that is not from an index is reinstalled, since its files may have changed while its version has not.
    """
    if (prefix / "uv-receipt.toml").exists():
        reinstall = [] if from_index else ["--reinstall"]
        return "uv", ["uv", "tool", "upgrade", *reinstall, name]
    if (prefix / "pipx_metadata.json").exists():
        return "pipx", ["pipx", "upgrade" if from_index else "reinstall", name]
    python = _python_in(prefix)
    if installer == "uv":
        reinstall = ["--reinstall-package", name, "--upgrade-package", name]
        return "uv", ["uv", "pip", "install", "--python", python, *reinstall, *requirement]
    reinstall = [] if from_index else ["--force-reinstall"]
    return "pip", [python, "-m", "pip", "install", "--upgrade", *reinstall, *requirement]


def _python_in(prefix: Path) -> str:
    python3 = prefix / "bin/python3"
    return str(python3 if python3.exists() else prefix / "bin/python")
