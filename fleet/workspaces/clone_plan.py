"""Reads from the user's repository all that a workspace's clone is to get, apart from its git objects.

A plan is plain data, so the clone can be built from it at home or on another host.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.model.launch import Checkout
from fleet.paths import read_small_file, user_home
from fleet.sandbox import git_lists, git_settings
from fleet.sandbox.git import find_repository
from fleet.workspaces import filters
from fleet.workspaces.git import GITLINK, OBJECTS_VARIABLE, Git


class Tag(NamedTuple):
    """Describes one tag. The kind of its object is `tag` if it is annotated."""

    kind: str
    object_name: str
    ref: str


class Rules(NamedTuple):
    """Holds the text of the ignore rules and the attributes that the user keeps outside the repository's commits."""

    ignore: str
    attributes: str
    global_attributes: str


class ClonePlan(NamedTuple):
    """Describes the clone of one repository, with those of its submodules."""

    commit: str
    # The git folder whose objects the clone borrows.
    git_folder: str
    # The text of the repository's `shallow` file, if it has one.
    shallow: str | None
    is_partial: bool
    settings: dict[str, str]
    filter_names: list[str]
    rules: Rules
    tags: list[Tag]
    # The plan of each submodule by its path, or else the warning that says why the submodule stays empty.
    submodules: dict[str, ClonePlan | str]
    warnings: list[str]

    def with_submodules(self) -> Iterator[ClonePlan]:
        """Yield this plan, and then the plans of its submodules at any depth."""
        yield self
        for inner in self.submodules.values():
            if isinstance(inner, ClonePlan):
                yield from inner.with_submodules()

    def borrowed_folders(self) -> list[str]:
        """Return the user's object folders that the clone and its submodules read."""
        folders = (Path(plan.git_folder, "objects") for plan in self.with_submodules())
        return [str(each) for folder in folders for each in _with_alternates(folder)]


def read(checkout: Checkout, source: Git, commit: str) -> ClonePlan:
    """Return the plan for a clone of a commit, and pin the commits of its submodules in the user's repository.

    `source` may read the checkpoints' objects too, so that the commit can be a checkpoint's snapshot.
    """
    return _read(checkout, source, git_folder=Path(checkout.repository), commit=commit)


def submodules(source: Git, commit: str) -> Iterator[tuple[str, str]]:
    """Yield the path of each submodule of a commit, and the commit that the submodule is to be at."""
    if source.maybe("cat-file", "-e", f"{commit}:.gitmodules") is not None:
        for entry in source("ls-tree", "-r", "-z", "--full-tree", commit).split("\0"):
            fields, _, path = entry.partition("\t")
            if fields.startswith(GITLINK):
                yield path, fields.split()[2]


def git_folder_of_submodule(folder: Path, common: Path, env: Mapping[str, str]) -> Path | None:
    """Return a submodule's git folder, or None unless it lies inside the parent repository's git folder, `common`.

    A git folder anywhere else may have been made by a worker.
    """
    found = find_repository(folder, user_home(env))
    return found.common if found and found.root == folder and common in found.common.parents else None


def shallow_commits(git_folder: Path) -> str | None:
    """Return the text that lists the commits at which a shallow repository's history is cut off, or else None."""
    file = git_folder / "shallow"
    return file.read_text() if file.is_file() else None


def _read(checkout: Checkout, source: Git, *, git_folder: Path, commit: str) -> ClonePlan:
    warnings = []
    is_partial = source.is_partial()
    if is_partial:
        source.fetch_files_of(commit)
        warnings.append(f"{source.folder} is a partial clone, so the workspace may lack older versions of files")
    tags = source("for-each-ref", f"--merged={commit}", "--format=%(objecttype) %(objectname) %(refname)", "refs/tags")
    return ClonePlan(
        commit=commit,
        git_folder=str(git_folder),
        shallow=shallow_commits(git_folder),
        is_partial=is_partial,
        settings=source.identity() | source.settings(r"^core\.(autocrlf|eol)$"),
        filter_names=filters.configured(source),
        rules=_read_rules(source, git_folder, warnings),
        tags=[Tag(*line.split()) for line in tags.splitlines()],
        submodules={path: _of_submodule(checkout, source, path, wanted) for path, wanted in submodules(source, commit)},
        warnings=warnings,
    )


def _of_submodule(checkout: Checkout, parent: Git, path: str, commit: str) -> ClonePlan | str:
    """Return the plan for a submodule's clone, or a warning if the user's checkout lacks the submodule's commit."""
    env = {name: value for name, value in parent.env.items() if name != OBJECTS_VARIABLE}
    git_folder = git_folder_of_submodule(parent.folder / path, Path(checkout.repository), env)
    source = Git(parent.folder / path, env)
    if not (git_folder and source.commit_of(commit)):
        return f"the submodule {path} is empty: in {parent.folder}, run `git submodule update --init`"
    source.pin(checkout.id, commit)
    return _read(checkout, source, git_folder=git_folder, commit=commit)


def _read_rules(source: Git, git_folder: Path, warnings: list[str]) -> Rules:
    settings = git_settings.read(source.folder, source.env)
    of_user = {
        name: git_lists.of_user(name, settings, source.folder, env=source.env, warnings=warnings)
        for name in git_lists.KEYS
    }
    return Rules(
        # The last rule that matches decides, and the repository's rules override the global ones.
        ignore=of_user["ignore"] + git_lists.of_repository(git_folder / "info/exclude", warnings),
        attributes=git_lists.of_repository(git_folder / "info/attributes", warnings),
        global_attributes=of_user["attributes"],
    )


def _with_alternates(objects: Path, depth: int = 5) -> Iterator[Path]:
    yield objects
    for line in read_small_file(objects / "info/alternates").splitlines() if depth else []:
        other = (objects / line).resolve()
        if (other / "pack").is_dir():
            yield from _with_alternates(other, depth - 1)
