"""From what a caller asks for, to a launch record. Whatever can't work is refused here, before any record."""

from __future__ import annotations

import fnmatch
import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fleet import catalog
from fleet.catalog import Harness, PermissionProfile
from fleet.errors import FleetError
from fleet.paths import Home, user_home
from fleet.sandbox.git import find_repository
from fleet.sandbox.survey import check_workspace
from fleet.store.records import Launch

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,79}")
_START_SECONDS = 60


@dataclass(frozen=True)
class Wishes:
    """The caller's choices. None is "not chosen"."""

    harness: str | None = None
    profile: str | None = None
    permission_profile: str | None = None
    model: str | None = None
    effort: str | None = None
    instructions: str | None = None
    cwd: str | None = None


def chosen(value: str | None) -> str | None:
    value = (value or "").strip()
    return None if value.lower() in ("", "auto") else value


def check_id(worker_id: str) -> None:
    if not _ID.fullmatch(worker_id):
        hint = "an id is 2 to 80 letters, digits, '.', '_' or '-', and starts with a letter or digit"
        raise FleetError("usage", f"cannot use {worker_id!r} as an id", hint)


def resolve(wishes: Wishes, caller_cwd: str | None, env: Mapping[str, str], fleet: Home) -> Launch:
    home = user_home(env)
    workspace = _workspace(wishes.cwd, caller_cwd, home)
    harness = _harness(wishes, env, fleet.config)
    profile = wishes.profile or next(iter(harness.profiles))
    permission = catalog.permission_profile(wishes.permission_profile or catalog.DEFAULT_PERMISSION_PROFILE)
    needed = harness.profiles[profile].needs_permission_profile
    if needed and needed != permission.name:
        message = f"cannot use {profile} with the permission profile {permission.name}"
        raise FleetError("needs_trust", message, f"add --permission-profile {needed} if you mean it")
    if wishes.effort and wishes.effort not in harness.efforts:
        message = f"{harness.title} has no effort {wishes.effort!r}"
        efforts = ", ".join(harness.efforts)
        raise FleetError("unknown_effort", message, f"choose from: {efforts}" if efforts else "leave --effort out")
    if permission.hardened:
        hidden = harness_folders(env, fleet.config)
        check_workspace(workspace, home, fleet, expand(permission.inaccessible_paths, home), hidden)
    return Launch(
        harness=harness.name,
        profile=profile,
        permission_profile=permission.name,
        model=wishes.model,
        effort=wishes.effort,
        instructions=wishes.instructions or "",
        cwd=str(workspace),
        repository=_repository(workspace, home),
        command=_command(harness, env),
        start_seconds=_start_seconds(env),
        one_shot=harness.profiles[profile].mode == "one-shot",
        title=harness.title,
        install=harness.install,
        login_hint=harness.login,
        capabilities=harness.capabilities,
    )


def carried_over(
    wishes: Wishes, worker_id: str, earlier: Launch, caller_cwd: str | None, env: Mapping[str, str], config: Path
) -> tuple[Wishes, list[str]]:
    """The wishes for resuming a conversation: its earlier settings, under the new ones. Also any warnings."""
    start_over = "add --fresh to start a new conversation under this id, or choose another id"
    home = user_home(env)
    here = _workspace(wishes.cwd, caller_cwd, home)
    if _repository(here, home) != earlier.repository and not here.is_relative_to(earlier.repository):
        message = f"cannot resume {worker_id} from {here}: its conversation belongs to {earlier.cwd}"
        raise FleetError("other_repository", message, f"run this there, or {start_over}")
    harness = catalog.harness(earlier.harness, config)
    if _named_harness(wishes, config) not in (None, harness):
        message = f"cannot resume {worker_id} on another harness: its conversation is in {harness.title}"
        raise FleetError("other_harness", message, start_over)
    if not wishes.cwd and os.path.realpath(earlier.cwd) != earlier.cwd:  # Another worker may have made the link.
        message = f"cannot resume {worker_id} in {earlier.cwd}: a link now leads from there to another folder"
        raise FleetError("bad_workspace", message, f"name the folder with --cwd, or {start_over}")
    if wishes.cwd and str(here) != earlier.cwd and not harness.resumes_elsewhere:
        message = f"cannot resume {worker_id} in {here}: {harness.title} keeps a conversation in {earlier.cwd}"
        raise FleetError("unsupported", message, f"leave --cwd out, or {start_over}")

    warnings = []
    permission = wishes.permission_profile or earlier.permission_profile
    if not wishes.permission_profile and not catalog.permission_profile(permission).hardened:
        warnings.append(f"{permission} never carries over, so {worker_id} is now {catalog.DEFAULT_PERMISSION_PROFILE}")
        permission = catalog.DEFAULT_PERMISSION_PROFILE
    profile_carries = any(
        p.needs_permission_profile is None for n, p in harness.profiles.items() if n == earlier.profile
    )
    merged = replace(
        wishes,
        harness=harness.name,
        profile=wishes.profile or (earlier.profile if profile_carries else None),
        permission_profile=permission,
        model=wishes.model or earlier.model,
        effort=wishes.effort or earlier.effort,
        instructions=wishes.instructions or earlier.instructions,
        cwd=wishes.cwd or earlier.cwd,
    )
    return merged, warnings


def allowed_environment(env: Mapping[str, str], harness: Harness, permission: PermissionProfile) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if matches(name, harness.passed_variables)
        or (matches(name, permission.pass_env) and not matches(name, harness.drop_env))
    }


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def expand(paths: Iterable[str], home: Path) -> list[Path]:
    return [home / path[2:] if path.startswith("~/") else Path(path) for path in paths]


def harness_folder(harness: Harness, env: Mapping[str, str]) -> Path:
    """The user's own folder for this harness."""
    home = user_home(env)
    if named := env.get(harness.state_variable or ""):
        return home / expand([named], home)[0] / harness.state_suffix
    return home / harness.state_folder


def harness_folders(env: Mapping[str, str], config: Path) -> list[Path]:
    return [harness_folder(harness, env) for harness in catalog.harnesses(config).values()]


def _workspace(wished: str | None, caller_cwd: str | None, home: Path) -> Path:
    folder = home if wished == "~" else expand([wished or "."], home)[0]
    if not folder.is_absolute() and caller_cwd is None:
        raise FleetError("no_folder", "the current folder no longer exists", "go to another, or name one with --cwd")
    folder = Path(os.path.realpath(Path(caller_cwd or "/", folder)))
    if not os.path.isdir(folder):
        problem = "it is not a folder" if os.path.exists(folder) else "there is no such folder"
        raise FleetError("no_folder", f"cannot work in {folder}: {problem}", "name an existing folder with --cwd")
    if str(folder) != str(folder).encode(errors="replace").decode():
        raise FleetError("bad_workspace", f"cannot work in {str(folder)!r}: its name is not UTF-8", "rename it")
    return folder


def _repository(workspace: Path, home: Path) -> str:
    repository = find_repository(workspace, home)
    return str(repository.common if repository else workspace)


def _named_harness(wishes: Wishes, config: Path) -> Harness | None:
    named = catalog.harness(wishes.harness, config) if wishes.harness else None
    owner = catalog.harness_of_profile(wishes.profile, config) if wishes.profile else None
    if named and owner and named != owner:
        message = f"cannot use the profile {wishes.profile} with {named.name}: it is one of {owner.name}'s"
        raise FleetError("other_harness", message, f"choose from: {', '.join(named.profiles)}")
    return named or owner


def _harness(wishes: Wishes, env: Mapping[str, str], config: Path) -> Harness:
    known = catalog.harnesses(config).values()
    found = _named_harness(wishes, config) or next((harness for harness in known if _which(harness, env)), None)
    if found is None:
        message = f"cannot find any harness on your PATH: looked for {', '.join(h.command for h in known)}"
        raise FleetError("no_harness", message, "install one: " + ", or ".join(h.install for h in list(known)[:3]))
    return found


def _command(harness: Harness, env: Mapping[str, str]) -> str:
    if found := _which(harness, env):
        return str(Path(found).parent.resolve() / Path(found).name)
    message = f"cannot find {harness.title}: there is no `{harness.command}` on your PATH"
    raise FleetError("no_harness", message, f"install it: {harness.install}")


def _which(harness: Harness, env: Mapping[str, str]) -> str | None:
    folders = [folder for folder in env.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    return shutil.which(harness.command, path=":".join(folders))


def _start_seconds(env: Mapping[str, str]) -> float:
    written = env.get("AGENT_FLEET_START_TIMEOUT") or _START_SECONDS
    try:
        if 0 < float(written) < math.inf:
            return float(written)
    except ValueError:
        pass
    raise FleetError("usage", f"AGENT_FLEET_START_TIMEOUT is {written!r}", "set it to a number of seconds above 0")
