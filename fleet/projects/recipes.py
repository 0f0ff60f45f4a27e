"""Works out from a folder's lock files and manifests how its dependencies are installed, and how it is tested."""

from __future__ import annotations

import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.paths import read_small_file
from fleet.wire import Json

# Each lock file of a JavaScript package manager, in the order of preference.
_JAVASCRIPT_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}
_CHECKING_SCRIPTS = ("lint", "typecheck", "type-check", "build", "test")
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_.](dev|tests?|testing))?\.txt")
_GRADLE_FILES = ("settings.gradle.kts", "settings.gradle", "build.gradle.kts", "build.gradle")


class Recipe(NamedTuple):
    """Holds the commands for one toolchain in one folder. They are to be run in that folder."""

    toolchain: str
    # The name of the file by which the toolchain was recognised.
    found_by: str
    # This program must be on the PATH. It is None if the project has a wrapper script such as `gradlew`.
    program: str | None
    setup: list[str]
    checks: list[str]
    # Whether the folder has dependencies of its own, even if a folder above it uses the same language.
    stands_alone: bool
    # These lock files of other package managers are in the folder too, and were not used.
    passed_over: tuple[str, ...] = ()


Finder = Callable[[Path, Collection[str]], Recipe | None]


def python(folder: Path, names: Collection[str]) -> Recipe | None:
    """Return the recipe for uv, Poetry or pip, given the names of the folder's files."""
    manifest = _toml(folder / "pyproject.toml")
    if "uv.lock" in names:
        packages = ["--all-packages"] if "workspace" in _table(manifest, "tool", "uv") else []
        sync = shlex.join(["uv", "sync", "--frozen", *packages, *_pytest_flags(manifest, "--extra", "--group")])
        checks = _python_tests(folder, "uv run --no-sync python", "uv.lock")
        return Recipe("uv", "uv.lock", "uv", [sync], checks, stands_alone=True)
    if "poetry.lock" in names or _table(manifest, "tool", "poetry"):
        flags = shlex.join(["--no-interaction", *_pytest_flags(manifest, "--extras", "--with")])
        # Poetry would otherwise leave an environment in the shared cache for each workspace.
        install = f"POETRY_VIRTUALENVS_IN_PROJECT=true poetry install {flags}"
        checks = _python_tests(folder, "poetry run python", "poetry.lock", "pyproject.toml")
        found_by = "poetry.lock" if "poetry.lock" in names else "pyproject.toml"
        return Recipe("Poetry", found_by, "poetry", [install], checks, stands_alone="poetry.lock" in names)
    return _pip(folder, names, manifest)


def javascript(folder: Path, names: Collection[str]) -> Recipe | None:
    """Return the recipe for npm, pnpm, Yarn or Bun."""
    if "package.json" not in names:
        return None
    manifest = _json(folder / "package.json")
    declared = str(manifest.get("packageManager", "")).partition("@")[0]
    locks = [name for name in _JAVASCRIPT_LOCKS if name in names]
    lock = next((name for name in locks if _JAVASCRIPT_LOCKS[name] == declared), locks[0] if locks else None)
    without_lock = declared if declared in _JAVASCRIPT_LOCKS.values() else "npm"
    manager = _JAVASCRIPT_LOCKS[lock] if lock else without_lock
    checks = []
    for name in _CHECKING_SCRIPTS:
        script = str(_table(manifest, "scripts").get(name, ""))
        if script and "no test specified" not in script:
            # Without CI=true, this test runner would watch for changes and never exit.
            prefix = "CI=true " if "react-scripts test" in script else ""
            checks.append(f"{prefix}{manager} run {name}")
    if manager == "npm" and "workspaces" in manifest and "test" not in _table(manifest, "scripts"):
        checks.append("npm run test --workspaces --if-present")
    elif "pnpm-workspace.yaml" in names and "test" not in _table(manifest, "scripts"):
        checks.append("pnpm --recursive --if-present run test")
    install = _javascript_install(manager, folder / lock if lock else None)
    others = tuple(name for name in locks if _JAVASCRIPT_LOCKS[name] != manager)
    title = {"yarn": "Yarn", "bun": "Bun"}.get(manager, manager)
    return Recipe(title, lock or "package.json", manager, [install], checks, lock is not None, passed_over=others)


def rust(folder: Path, names: Collection[str]) -> Recipe | None:
    """Return the recipe for Cargo."""
    if "Cargo.toml" not in names:
        return None
    is_locked = "Cargo.lock" in names
    locked = " --locked" if is_locked else ""
    members = " --workspace" if "workspace" in _toml(folder / "Cargo.toml") else ""
    found_by = "Cargo.lock" if is_locked else "Cargo.toml"
    return Recipe(
        "Cargo", found_by, "cargo", [f"cargo fetch{locked}"], [f"cargo test{members}{locked}"], stands_alone=is_locked
    )


def go(_folder: Path, names: Collection[str]) -> Recipe | None:
    """Return the recipe for a Go module."""
    if "go.mod" not in names:
        return None
    found_by = "go.sum" if "go.sum" in names else "go.mod"
    return Recipe("Go", found_by, "go", ["go mod download"], ["go test ./..."], stands_alone=True)


def java(_folder: Path, names: Collection[str]) -> Recipe | None:
    """Return the recipe for Maven or Gradle. Neither needs a setup, since each fetches what a build lacks."""
    if "pom.xml" in names:
        program = None if "mvnw" in names else "mvn"
        return Recipe("Maven", "pom.xml", program, [], [f"{program or './mvnw'} --batch-mode test"], stands_alone=False)
    if build_file := next((name for name in _GRADLE_FILES if name in names), None):
        program = None if "gradlew" in names else "gradle"
        test = f"{program or './gradlew'} --no-daemon test"
        return Recipe("Gradle", build_file, program, [], [test], stands_alone=build_file.startswith("settings"))
    return None


FINDERS: tuple[Finder, ...] = (python, javascript, rust, go, java)


def lock_file_in(folders: Iterable[Path]) -> Path | None:
    """Return the first file in these folders that pins dependencies which a `setup` would install."""
    names = ("uv.lock", "poetry.lock", "requirements.txt", *_JAVASCRIPT_LOCKS, "Cargo.lock", "go.sum")
    return next((folder / name for folder in folders for name in names if os.path.isfile(folder / name)), None)


def _pip(folder: Path, names: Collection[str], manifest: Json) -> Recipe | None:
    lists = sorted(name for name in names if _REQUIREMENTS.fullmatch(name))
    # A `requirements` folder usually has a file for tests or for development, which includes the base file.
    in_folder = (f"requirements/{name}.txt" for name in ("test", "tests", "dev", "development", "local", "base"))
    lists += [name for name in in_folder if os.path.isfile(folder / name)][:1]
    is_package = "setup.py" in names or "project" in manifest or "build-system" in manifest
    if not (lists or is_package):
        return None
    arguments = [word for name in lists for word in ("-r", name)]
    extras = _lists_with_pytest(_table(manifest, "project", "optional-dependencies"))[:1]
    # A manifest beside a list of requirements often describes an application, which cannot be built.
    if is_package and (not lists or "setup.py" in names or "build-system" in manifest):
        arguments += ["-e", f".[{extras[0]}]" if extras else "."]
    setup = ["python3 -m venv .venv"]
    groups = _lists_with_pytest(_table(manifest, "dependency-groups"))
    if groups and not extras:
        setup.append(".venv/bin/python -m pip install 'pip>=25.1'")  # An older pip cannot install a group.
        arguments += ["--group", groups[0]]
    setup.append(shlex.join([".venv/bin/python", "-m", "pip", "install", *arguments]))
    checks = _python_tests(folder, ".venv/bin/python", *lists, "pyproject.toml")
    package_file = "pyproject.toml" if manifest else "setup.py"
    found_by = lists[0] if lists else package_file
    return Recipe("pip", found_by, "python3", setup, checks, stands_alone=False)


def _javascript_install(manager: str, lock: Path | None) -> str:
    """Return the command that installs exactly the locked versions. Without a lock file, npm is told to write none."""
    if manager == "npm":
        return "npm ci" if lock else "npm install --no-package-lock"
    if lock is None:
        return f"{manager} install"
    is_newer_yarn = manager == "yarn" and "__metadata:" in read_small_file(lock)
    return f"{manager} install {'--immutable' if is_newer_yarn else '--frozen-lockfile'}"


def _python_tests(folder: Path, interpreter: str, *dependency_files: str) -> list[str]:
    """Return the test command: pytest if the project depends on it, and otherwise Django's runner or unittest."""
    # The first line may begin with a byte-order mark.
    as_a_requirement = re.compile(r"""(^[\ufeff\ufffd]*|["'])pytest\b(?!\.)""", re.MULTILINE)
    if any(as_a_requirement.search(read_small_file(folder / name)) for name in dependency_files):
        return [f"{interpreter} -m pytest"]
    if os.path.isfile(folder / "manage.py"):
        return [f"{interpreter} manage.py test"]
    for place in ("tests", "test", "."):
        if any((folder / place).glob("test*.py")):
            return [f"{interpreter} -m unittest discover -s {place}"]
    return []


def _pytest_flags(manifest: Json, for_extra: str, for_group: str) -> list[str]:
    """Return the flags that install the extra or dependency group with pytest, unless it is installed by default."""
    groups = _lists_with_pytest(_table(manifest, "dependency-groups"))
    of_poetry = _table(manifest, "tool", "poetry", "group")
    groups += [name for name in of_poetry if "pytest" in _table(of_poetry, name, "dependencies")]
    if groups:
        return [] if "dev" in groups else [for_group, groups[0]]
    extras = _lists_with_pytest(_table(manifest, "project", "optional-dependencies"))
    return [for_extra, extras[0]] if extras else []


def _lists_with_pytest(lists: Json) -> list[str]:
    """Return the names of the extras or dependency groups that include pytest or a pytest plugin."""
    named = ((name, items) for name, items in lists.items() if isinstance(items, list))
    return [name for name, items in named if any(str(item).startswith("pytest") for item in items)]


def _table(document: Json, *keys: str) -> Json:
    """Return the table that is nested under these keys of a manifest, or an empty table if there is none."""
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document


def _toml(path: Path) -> Json:
    return _parsed(path, tomllib.loads)


def _json(path: Path) -> Json:
    return _parsed(path, json.loads)


def _parsed(path: Path, parse: Callable[[str], object]) -> Json:
    """Parse a manifest, or raise an error that names the file. A missing file gives an empty table."""
    text = read_small_file(path).removeprefix("\ufeff")
    try:
        document = parse(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: {error}", "correct that file") from None
    return document if isinstance(document, dict) else {}
