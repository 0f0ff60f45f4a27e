"""How a program was installed, what is newest there, and the commands that update it from that same source."""

from __future__ import annotations

import importlib.metadata
import json
import re
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

from fleet.paths import user_home
from fleet.settings.harnesses import Harness

_ASK_SECONDS = 15
# Their stores have a node_modules too, which npm must not touch.
_OTHER_PACKAGE_MANAGERS = {".bun", ".pnpm", ".volta", ".yarn", "yarn", "pnpm", "mise", "nix"}


@dataclass
class Installation:
    version: str | None
    # npm, uv, pipx, pip, git, native or unknown.
    source: str
    origin: str
    commands: list[list[str]] = field(default_factory=list)
    refusal: str | None = None
    # What `latest` is compared with: the version, or a commit.
    revision: str | None = None
    latest: Callable[[], str | None] = lambda: None


class Sources:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {**env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}

    def of_harness(self, harness: Harness, program: Path) -> Installation:
        real = program.resolve()
        found = self._npm(real)
        if not found and harness.python_package and (real.parent.parent / "pyvenv.cfg").exists():
            found = self.of_python_package(harness.python_package, real.parent.parent)
        if found:
            return found
        version = re.search(r"\d+\.\d+[\w.-]*", self._ask(str(program), "--version") or "")
        native = harness.native_installer
        if native and real.is_relative_to(user_home(self._env) / native.folder):
            return Installation(version and version[0], "native", str(real), [[str(program), *native.update]])
        refusal = "its installer is not known: update it the way you installed it"
        return Installation(version and version[0], "unknown", str(real), refusal=refusal)

    def of_python_package(self, name: str, prefix: Path, places: list[str] | None = None) -> Installation | None:
        places = places or [str(path) for path in prefix.glob("lib/python*/site-packages")]
        package = next(iter(importlib.metadata.distributions(name=name, path=places)), None)
        if package is None:
            return None
        link = json.loads(package.read_text("direct_url.json") or "{}")
        url, git = link.get("url", ""), link.get("vcs_info")
        folder = Path(unquote(urlparse(url).path)) if "dir_info" in link else None
        editable = ["--editable"] if link.get("dir_info", {}).get("editable") else []
        branch = git.get("requested_revision") if git else None
        spec = f"git+{url}{f'@{branch}' if branch else ''}" if git else str(folder or url or name)
        python = str(next(filter(Path.exists, [prefix / "bin/python3"]), prefix / "bin/python"))

        if (prefix / "uv-receipt.toml").exists():
            source, command = "uv", ["uv", "tool", "upgrade", *(["--reinstall"] if url else []), name]
        elif (prefix / "pipx_metadata.json").exists():
            source, command = "pipx", ["pipx", "reinstall" if url else "upgrade", name]
        elif (package.read_text("INSTALLER") or "").strip() == "uv":
            source, command = "uv", ["uv", "pip", "install", "--python", python, "--reinstall-package", name]
            command += ["--upgrade-package", name, *editable, spec]
        else:
            again = ["--force-reinstall"] if url else []
            source, command = "pip", [python, "-m", "pip", "install", "--upgrade", *again, *editable, spec]
        found = Installation(package.version, source, spec, [command])
        if git:
            self._from_git_address(found, url, branch, git["commit_id"])
        elif folder and (folder / ".git").exists():
            self._from_checkout(found, folder)
        elif not url:
            listing = (python, "-m", "pip", "index", "versions", "--retries=0", name)
            found.latest = lambda: next(iter(re.findall(r"\((\S+)\)", self._ask(*listing) or "")), None)
        return found

    def _from_git_address(self, found: Installation, url: str, branch: str | None, commit: str) -> None:
        found.source, found.revision = "git", commit
        found.latest = lambda: self._tip(url, f"refs/heads/{branch}" if branch else "HEAD")
        if branch and found.latest() is None:
            found.refusal = f"it is pinned to {branch}, or that branch cannot be reached"

    def _from_checkout(self, found: Installation, folder: Path) -> None:
        git = ("git", "-C", str(folder))
        found.source, found.revision = "git", self._ask(*git, "rev-parse", "HEAD")
        found.commands.insert(0, [*git, "pull", "--ff-only"])
        branch = self._ask(*git, "symbolic-ref", "--quiet", "--short", "HEAD")
        remote, ref = (self._ask(*git, "config", f"branch.{branch}.{key}") for key in ("remote", "merge"))
        if remote and ref:
            found.latest = lambda: self._tip(remote, ref, git)
        else:
            found.refusal = f"{folder} is pinned: it is on no branch that follows a remote one"
        if self._ask(*git, "status", "--porcelain", "--untracked-files=no") != "":
            found.refusal = f"{folder} has uncommitted changes"

    def _npm(self, program: Path) -> Installation | None:
        if "node_modules" not in program.parts or _OTHER_PACKAGE_MANAGERS & set(program.parts):
            return None
        at = program.parts.index("node_modules")
        root, inside = Path(*program.parts[:at]), program.parts[at + 1 :]
        folder = root.joinpath("node_modules", *inside[: 2 if inside[0].startswith("@") else 1])
        try:
            package = json.loads((folder / "package.json").read_bytes())
            name, version = package["name"], package["version"]
        except (OSError, ValueError, KeyError):
            return None
        is_global = root.name == "lib" and not (root / "package.json").exists()
        place = ["--global", "--prefix", str(root.parent)] if is_global else ["--prefix", str(root)]
        found = Installation(version, "npm", str(folder), [["npm", "install", *place, f"{name}@latest"]])
        found.latest = lambda: self._ask("npm", "view", "--fetch-retries=0", "--prefer-online", name, "version") or None
        return found

    def _tip(self, remote: str, ref: str, git: tuple[str, ...] = ("git",)) -> str | None:
        return (self._ask(*git, "ls-remote", "--", remote, ref) or "").partition("\t")[0] or None

    def _ask(self, *command: str) -> str | None:
        """What it prints, or None if it fails in any way."""
        try:
            done = subprocess.run(
                command, env=self._env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_ASK_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None
