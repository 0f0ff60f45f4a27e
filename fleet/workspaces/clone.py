"""Makes a workspace's clone, which reads the user's git objects through git's alternates and does not copy them.

Hard links would be quicker still, but a worker could write through them. On another host, the clone reads the objects
of that host's mirror.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fleet.model.launch import Checkout
from fleet.model.workspace import SparseCheckout, Workspace
from fleet.shim.snapshot.ignored import BASELINE_FILE, Baseline
from fleet.shim.snapshot.inventory import GLOBAL_ATTRIBUTES_FILE
from fleet.workspaces import clone_plan, filters, sparse
from fleet.workspaces.clone_plan import ClonePlan, Rules, Tag
from fleet.workspaces.copy_source import Copies, Entry
from fleet.workspaces.copying import Copier
from fleet.workspaces.git import Git
from fleet.workspaces.source import source_git

# A sandbox lacks most of the user's settings. Files that were checked out under them would look changed there.
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_CONFIG_COUNT": "0",
    "GIT_DEFAULT_REF_FORMAT": "files",
}


class Contents(NamedTuple):
    """Describes all that a workspace is filled with, apart from git objects and copied files."""

    plan: ClonePlan
    # The commit that the branch is at. Whatever the plan's commit adds to it is left uncommitted.
    head: str
    sparse: SparseCheckout | None
    remotes: dict[str, str]
    # The commit of each branch under `origin/`.
    origin_branches: dict[str, str]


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
    source = source_git(checkout, env)
    origin_branches = {checkout.target: checkout.base} if checkout.target else {}
    contents = Contents(_plan(checkout, source, checkout.base), checkout.base, part, dict(remotes), origin_branches)
    return build(checkout, contents, copies=copies.entries(source.folder), env=source.env)


def fill_again(
    workspace: Workspace, *, remotes: Mapping[str, str], copies: Copies, env: Mapping[str, str]
) -> list[str]:
    """Make the clone as its last snapshot shows it, with the same commits and the same uncommitted files."""
    checkout, work = workspace.checkout, workspace.work
    assert work
    source = source_git(checkout, env)
    plan = _plan(checkout, source, work.snapshot)
    contents = Contents(plan, work.head, workspace.sparse_for_work, dict(remotes), workspace.origin_branches)
    return build(checkout, contents, copies=copies.entries(source.folder), env=source.env)


def build(
    checkout: Checkout,
    contents: Contents,
    *,
    copies: Iterable[Entry],
    env: Mapping[str, str],
    pack: BinaryIO | None = None,
) -> list[str]:
    """Make the clone at `checkout.root`, and return any warnings. This reads nothing of the user's but git objects.

    `pack` has the objects that the clone needs and cannot borrow. The PATH in `env` must lack the project's folders.
    """
    plan = contents.plan
    clone = Git(checkout.root, {**env, **_NO_SETTINGS})
    warnings = _check_out(plan, clone, part=contents.sparse, pack=pack)
    clone("switch", "--quiet", "--create", checkout.branch)
    for name, commit in contents.origin_branches.items():
        clone("update-ref", f"refs/remotes/origin/{name}", commit)
    for name, url in contents.remotes.items():
        clone("remote", "add", "--", name, url)
    copier = Copier(clone)
    warnings += copier.copy(copies)
    _save_baseline(clone.folder, Baseline(plan.rules.ignore, copies=copier.digests))
    if (plan.commit, contents.head) != (checkout.base, checkout.base):
        clone("reset", "--quiet", contents.head)
        clone("update-ref", "refs/agent-fleet/base", checkout.base)
        # The reflog would show the snapshot as a commit that the worker had left behind.
        clone("reflog", "expire", "--expire=all", "--all")
    return warnings


def _plan(checkout: Checkout, source: Git, commit: str) -> ClonePlan:
    """Pin a commit, return the plan for its clone, and note the folders that the clone borrows in the checkout."""
    source.pin(checkout.id, commit)
    plan = clone_plan.read(checkout, source, commit)
    checkout.borrowed = plan.borrowed_folders()
    return plan


def _check_out(plan: ClonePlan, clone: Git, *, part: SparseCheckout | None, pack: BinaryIO | None) -> list[str]:
    """Make a repository that borrows its objects, check out the plan's commit and submodules, and return warnings."""
    warnings = list(plan.warnings)
    clone.folder.mkdir(parents=True, exist_ok=True)
    clone("init", "--quiet", "--template=", f"--object-format={'sha1' if len(plan.commit) == 40 else 'sha256'}")
    metadata = clone.folder / ".git"
    (metadata / "info").mkdir()
    (metadata / "objects/info/alternates").write_text(f"{plan.git_folder}/objects\n")
    if plan.shallow is not None:
        (metadata / "shallow").write_text(plan.shallow)
    if pack:
        clone("index-pack", "--stdin", stdin=pack)
    _write_rules(plan.rules, clone)
    for key, value in plan.settings.items():
        clone("config", key, value)
    filters.turn_off(clone, plan.filter_names)
    if part:
        sparse.turn_on(clone, part)
    _write_tags(plan.tags, clone)
    clone("update-ref", "refs/agent-fleet/base", plan.commit)
    clone(
        "-c",
        f"checkout.workers={_checkout_processes()}",
        "checkout",
        "--quiet",
        "--no-recurse-submodules",
        "--detach",
        plan.commit,
    )
    for name in filters.in_use(clone, plan.filter_names):
        warnings.append(f"git's filter {name} is off in the workspace, so its files are there as git stores them")
    for path, inner in plan.submodules.items():
        if part and not (clone.folder / path).exists():
            continue
        if isinstance(inner, str):
            warnings.append(inner)
        else:
            warnings += _check_out(inner, Git(clone.folder / path, clone.env), part=None, pack=None)
            # This fails for a gitlink that .gitmodules does not list, which is checked out all the same.
            clone.attempt("submodule", "--quiet", "init", "--", path)
    return warnings


def _checkout_processes() -> int:
    """Return how many processes write a checkout's files.

    Several processes use about a fifth more CPU than one. That pays only with cores to spare, which workers also need.
    """
    return max(1, len(os.sched_getaffinity(0)) // 2)


def _write_rules(rules: Rules, clone: Git) -> None:
    """Give a clone the user's uncommitted ignore rules and attributes."""
    info = clone.folder / ".git/info"
    (info / "exclude").write_text(rules.ignore)
    _save_baseline(clone.folder, Baseline(rules.ignore, copies={}))
    if rules.attributes:
        (info / "attributes").write_text(rules.attributes)
    if rules.global_attributes:
        (info / GLOBAL_ATTRIBUTES_FILE).write_text(rules.global_attributes)
    clone("config", "core.attributesFile", str(info / GLOBAL_ATTRIBUTES_FILE))


def _write_tags(tags: list[Tag], clone: Git) -> None:
    """Give a clone the tags of its commit's history, for `git describe`.

    An annotated tag's own object is copied, since the user may delete that tag.
    """
    if tags:
        (clone.folder / ".git/packed-refs").write_text("".join(f"{tag.object_name} {tag.ref}\n" for tag in tags))
    if annotated := "".join(f"{tag.object_name}\n" for tag in tags if tag.kind == "tag"):
        clone("pack-objects", "--quiet", ".git/objects/pack/pack", stdin=annotated)


def _save_baseline(clone: Path, baseline: Baseline) -> None:
    """Record what a clone was given, so that a snapshot can tell that from what a worker adds."""
    (clone / ".git" / BASELINE_FILE).write_text(json.dumps(baseline._asdict()))
