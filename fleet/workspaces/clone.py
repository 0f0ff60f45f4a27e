"""Makes a workspace's clone, which reads the user's git objects through git's alternates and does not copy them.

Hard links would be quicker still, but a worker could write through them.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.model.launch import Checkout
from fleet.model.workspace import SparseCheckout, Workspace
from fleet.paths import read_small_file, user_home
from fleet.sandbox import git_lists, git_settings
from fleet.sandbox.git import find_repository
from fleet.shim.snapshot.ignored import BASELINE_FILE, Baseline
from fleet.shim.snapshot.inventory import GLOBAL_ATTRIBUTES_FILE
from fleet.workspaces import filters, sparse
from fleet.workspaces.copying import Copier, Copies
from fleet.workspaces.git import GITLINK, Git
from fleet.workspaces.source import source_git

# A sandbox lacks most of the user's settings. Files that were checked out under them would look changed there.
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_CONFIG_COUNT": "0",
    "GIT_DEFAULT_REF_FORMAT": "files",
}


def fill(
    checkout: Checkout,
    *,
    remotes: Mapping[str, str],
    copies: Copies,
    env: Mapping[str, str],
    part: SparseCheckout | None = None,
) -> list[str]:
    """Clone the user's repository into a new workspace, check out its base commit, and return any warnings.

    `part` makes the checkout sparse. The object folders that the clone reads are added to `checkout.borrowed`.
    """
    return _fill(checkout, checkout.base, part=part, remotes=remotes, copies=copies, env=env)


def fill_again(
    workspace: Workspace, *, remotes: Mapping[str, str], copies: Copies, env: Mapping[str, str]
) -> list[str]:
    """Make the clone as its last snapshot shows it, with the same commits and the same uncommitted files."""
    assert workspace.work
    part = workspace.sparse_for_work
    warnings = _fill(workspace.checkout, workspace.work.snapshot, part=part, remotes=remotes, copies=copies, env=env)
    clone = _clone_git(workspace.checkout, env)
    clone("reset", "--quiet", workspace.work.head)
    clone("update-ref", "refs/agent-fleet/base", workspace.checkout.base)
    # The reflog would show the snapshot as a commit that the worker had left behind.
    clone("reflog", "expire", "--expire=all", "--all")
    if workspace.checkout.target:
        clone("update-ref", f"refs/remotes/origin/{workspace.checkout.target}", workspace.bases[-1])
    return warnings


def _fill(
    checkout: Checkout,
    commit: str,
    *,
    part: SparseCheckout | None,
    remotes: Mapping[str, str],
    copies: Copies,
    env: Mapping[str, str],
) -> list[str]:
    source = source_git(checkout, env)
    clone = _clone_git(checkout, env)
    checkout.borrowed = []
    git_folder = Path(checkout.repository)
    warnings = _borrow(checkout, source=source, git_folder=git_folder, clone=clone, commit=commit, part=part)
    clone("switch", "--quiet", "--create", checkout.branch)
    if checkout.target:
        clone("update-ref", f"refs/remotes/origin/{checkout.target}", checkout.base)
    for name, url in remotes.items():
        clone("remote", "add", "--", name, url)
    return [*warnings, *_copy_files(copies, source=source.folder, clone=clone)]


def _clone_git(checkout: Checkout, env: Mapping[str, str]) -> Git:
    # The variables come from git for the user's repository, which leaves the project's own folders out of the PATH.
    return Git(checkout.root, {**source_git(checkout, env).env, **_NO_SETTINGS})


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


def _borrow(
    checkout: Checkout, *, source: Git, git_folder: Path, clone: Git, commit: str, part: SparseCheckout | None
) -> list[str]:
    """Make a repository that reads its objects from `git_folder`, and check out a commit with its submodules."""
    source.pin(checkout.id, commit)
    warnings = []
    if source.is_partial():
        source.fetch_files_of(commit)
        warnings.append(f"{source.folder} is a partial clone, so the workspace may lack older versions of files")
    clone.folder.mkdir(parents=True, exist_ok=True)
    clone("init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    metadata = clone.folder / ".git"
    (metadata / "info").mkdir()
    (metadata / "objects/info/alternates").write_text(f"{git_folder / 'objects'}\n")
    checkout.borrowed += map(str, _with_alternates(git_folder / "objects"))
    if (git_folder / "shallow").is_file():
        shutil.copyfile(git_folder / "shallow", metadata / "shallow")
    warnings += _copy_lists(source, git_folder, clone)
    for key, value in (source.identity() | source.settings(r"^core\.(autocrlf|eol)$")).items():
        clone("config", key, value)
    filter_names = filters.configured(source)
    filters.turn_off(clone, filter_names)
    if part:
        sparse.turn_on(clone, part)
    _copy_tags(source, clone, commit)
    clone("update-ref", "refs/agent-fleet/base", commit)
    clone("-c", "checkout.workers=0", "checkout", "--quiet", "--no-recurse-submodules", "--detach", commit)
    for name in filters.in_use(clone, filter_names):
        warnings.append(f"git's filter {name} is off in the workspace, so its files are there as git stores them")
    for path, wanted in submodules(source, commit):
        if part and not (clone.folder / path).exists():
            continue
        inner_folder = git_folder_of_submodule(source.folder / path, Path(checkout.repository), source.env)
        inner_source = Git(source.folder / path, source.env)
        if inner_folder and inner_source.commit_of(wanted):
            inner_clone = Git(clone.folder / path, clone.env)
            warnings += _borrow(
                checkout, source=inner_source, git_folder=inner_folder, clone=inner_clone, commit=wanted, part=None
            )
            # This fails for a gitlink that .gitmodules does not list, which is checked out all the same.
            clone.attempt("submodule", "--quiet", "init", "--", path)
        else:
            warnings.append(f"the submodule {path} is empty: in {source.folder}, run `git submodule update --init`")
    return warnings


def _copy_lists(source: Git, git_folder: Path, clone: Git) -> list[str]:
    """Copy the user's uncommitted ignore rules and attributes to a clone, and return any warnings."""
    warnings: list[str] = []
    settings = git_settings.read(source.folder, source.env)
    of_user = {
        name: git_lists.of_user(name, settings, source.folder, env=source.env, warnings=warnings)
        for name in git_lists.KEYS
    }
    info = clone.folder / ".git/info"
    # The last rule that matches decides, and the repository's rules override the global ones.
    ignore_rules = of_user["ignore"] + git_lists.of_repository(git_folder / "info/exclude", warnings)
    (info / "exclude").write_text(ignore_rules)
    _save_baseline(clone.folder, Baseline(ignore_rules, copies={}))
    if attributes := git_lists.of_repository(git_folder / "info/attributes", warnings):
        (info / "attributes").write_text(attributes)
    if of_user["attributes"]:
        (info / GLOBAL_ATTRIBUTES_FILE).write_text(of_user["attributes"])
    clone("config", "core.attributesFile", str(info / GLOBAL_ATTRIBUTES_FILE))
    return warnings


def _with_alternates(objects: Path, depth: int = 5) -> Iterator[Path]:
    yield objects
    for line in read_small_file(objects / "info/alternates").splitlines() if depth else []:
        other = (objects / line).resolve()
        if (other / "pack").is_dir():
            yield from _with_alternates(other, depth - 1)


def _copy_tags(source: Git, clone: Git, commit: str) -> None:
    """Copy the tags of a commit's history, for `git describe`.

    An annotated tag's own object is copied, since the user may delete that tag.
    """
    listed = source(
        "for-each-ref", f"--merged={commit}", "--format=%(objecttype) %(objectname) %(refname)", "refs/tags"
    )
    if tags := [line.split() for line in listed.splitlines()]:
        (clone.folder / ".git/packed-refs").write_text("".join(f"{name} {ref}\n" for _, name, ref in tags))
    if annotated := "".join(f"{name}\n" for kind, name, _ in tags if kind == "tag"):
        clone("pack-objects", "--quiet", ".git/objects/pack/pack", stdin=annotated)


def _copy_files(copies: Copies, *, source: Path, clone: Git) -> list[str]:
    """Copy the files that the project's `copy` names, and return any warnings."""
    user_rules = (clone.folder / ".git/info/exclude").read_text()
    copier = Copier(source, clone, never=copies.never)
    warnings = copier.copy(copies.patterns)
    _save_baseline(clone.folder, Baseline(user_rules, copies=copier.digests))
    return warnings


def _save_baseline(clone: Path, baseline: Baseline) -> None:
    """Record what a clone was given, so that a snapshot can tell that from what a worker adds."""
    (clone / ".git" / BASELINE_FILE).write_text(json.dumps(baseline._asdict()))
