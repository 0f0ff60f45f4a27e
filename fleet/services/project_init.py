"""Proposes and writes a project's settings file. It runs in the caller's process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.config.file import FILE_NAMES
from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import find_program
from fleet.launch.checkouts import in_source
from fleet.launch.folders import resolve_folder
from fleet.paths import user_home
from fleet.projects import file as project_file
from fleet.projects import proposal
from fleet.results.projects import InitResult, ToolchainView
from fleet.sandbox.git import find_repository
from fleet.services.local_context import LocalContext
from fleet.workspaces import bare
from fleet.workspaces.git import Git

_LOCAL_SETTINGS = (".env", ".env.local", ".env.test", ".env.development")
_KNOWN = "uv, pip, Poetry, npm, pnpm, Yarn, Bun, Cargo, Go, Maven or Gradle"


def init(context: LocalContext, *, cwd: str | None, execute: bool) -> InitResult:
    """Propose a settings file for the repository that a folder is in.

    With `execute`, write the file, unless the repository already has one.
    """
    home = user_home(context.env)
    folder = in_source(resolve_folder(cwd, context.cwd, home), context.paths)
    repository = find_repository(bare.folder_with_settings(folder, context.env), home)
    if repository is None:
        problem = f"cannot propose settings for {folder}: it is not in a git repository"
        raise FleetError(ErrorCode.BAD_WORKSPACE, problem, "go to the project's own folder, or run `git init` there")
    root = repository.root
    existing = project_file.find(root, home)
    path = existing or root / project_file.FOLDER / FILE_NAMES[0]

    git = Git(root, context.env)
    committed, untracked = _files(git, "--cached"), _files(git, "--others", "--exclude-standard")
    parts = proposal.find_parts(root, [*committed, *untracked])
    ignored = [name for name in _LOCAL_SETTINGS if os.path.isfile(root / name) and name not in {*committed, *untracked}]
    text = proposal.text_of(parts, ignored)
    warnings = list(dict.fromkeys(_warnings(parts, untracked, context.env)))
    if git.maybe("check-ignore", "--quiet", str(path.relative_to(root))) is not None:
        warnings.append(f"git ignores {path}, so commit it with `git add --force`")
    if execute and existing:
        hint = "run this without --execute, and copy what you want from the proposal"
        raise FleetError(ErrorCode.CONFIG, f"{path} exists already, and was left as it is", hint)
    if execute:
        _write_new(path, text)
    return InitResult(
        path=str(path),
        text=text,
        toolchains=[ToolchainView(name=part.recipe.toolchain, file=part.found_by) for part in parts],
        exists=existing is not None,
        executed=execute,
        warnings=warnings,
    )


def _files(git: Git, *flags: str) -> list[str]:
    """List the repository's files down to the depth at which we look for a toolchain's files, such as package.json."""
    patterns = [f":(glob){'*/' * depth}*" for depth in range(proposal.MAX_DEPTH + 1)]
    listed = git("ls-files", "-z", *flags, "--", *patterns).split("\0")
    return [name for name in listed if name and os.path.isfile(git.folder / name)]


def _warnings(parts: list[proposal.Part], untracked: list[str], env: Mapping[str, str]) -> Iterator[str]:
    if not parts:
        yield f"this project has no lock file or manifest of {_KNOWN}, so fill in the commands yourself"
    for part in parts:
        recipe = part.recipe
        if recipe.program and find_program(recipe.program, env) is None:
            yield f"{part.found_by} needs `{recipe.program}`, which is not on your PATH"
        if part.found_by in untracked:
            yield f"{part.found_by} is not committed, so a private workspace lacks it"
        if recipe.passed_over:
            others = " and ".join(recipe.passed_over)
            yield f"{part.found_by} was chosen over {others}; `packageManager` in package.json would decide that"
        if not recipe.checks:
            yield f"no tests were found for {part.found_by}; add their command under integration.checks"


def _write_new(path: Path, text: str) -> None:
    if path.parent.is_symlink():
        raise FleetError(ErrorCode.BAD_PATH, f"cannot write {path}: its folder is a link", "make it a real folder")
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot write {path}: {error}", "make its folder writable") from None
