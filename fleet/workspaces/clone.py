"""Making a clone that borrows its objects. Hard links would be quicker still, but a worker could write through them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.model.launch import Checkout
from fleet.model.workspace import Workspace
from fleet.paths import read_small_file, user_home
from fleet.sandbox import gitconfig
from fleet.sandbox.git import find_repository
from fleet.workspaces import filters
from fleet.workspaces.git import Git
from fleet.workspaces.source import source_git

_GITLINK = "160000"
# A sandbox has none of the user's settings. Files that were checked out under them would look changed there.
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_PARAMETERS": "'core.attributesFile=/dev/null'",
    "GIT_CONFIG_COUNT": "0",
    "GIT_DEFAULT_REF_FORMAT": "files",
}


def fill(checkout: Checkout, remotes: Mapping[str, str], copies: list[str], env: Mapping[str, str]) -> list[str]:
    """Make the clone at its base, and return any warnings. This sets `checkout.borrowed`."""
    return _fill(checkout, checkout.base, remotes=remotes, copies=copies, env=env)


def fill_again(row: Workspace, remotes: Mapping[str, str], copies: list[str], env: Mapping[str, str]) -> list[str]:
    """Make the clone as its last snapshot shows it, with the same commits and the same uncommitted files."""
    assert row.work
    warnings = _fill(row.checkout, row.work.snapshot, remotes=remotes, copies=copies, env=env)
    clone = _clone_git(row.checkout, env)
    clone("reset", "--quiet", row.work.head)
    clone("update-ref", "refs/agent-fleet/base", row.checkout.base)
    # The reflog would show the snapshot as a commit that the worker had left behind.
    clone("reflog", "expire", "--expire=all", "--all")
    if row.checkout.target:
        clone("update-ref", f"refs/remotes/origin/{row.checkout.target}", row.bases[-1])
    return warnings


def _fill(
    checkout: Checkout, commit: str, *, remotes: Mapping[str, str], copies: list[str], env: Mapping[str, str]
) -> list[str]:
    source, clone = source_git(checkout, env), _clone_git(checkout, env)
    checkout.borrowed = []
    warnings = _borrow(checkout, source, Path(checkout.repository), clone, commit)
    clone("switch", "--quiet", "--create", checkout.branch)
    if checkout.target:
        clone("update-ref", f"refs/remotes/origin/{checkout.target}", checkout.base)
    for name, url in remotes.items():
        clone("remote", "add", "--", name, url)
    with open(clone.folder / ".git/info/exclude", "a", errors="surrogateescape") as excluded:
        for pattern in copies:
            names, links = _copy(pattern, source.folder, clone.folder)
            if links:
                warnings.append(f"`copy: {pattern}` leaves out {len(links)} symbolic link(s), such as {links[0]}")
            elif not names:
                warnings.append(f"nothing to copy into the workspace matches {pattern}")
            excluded.writelines("/" + "".join(f"\\{c}" if c in "*?[\\ " else c for c in name) + "\n" for name in names)
    return warnings


def _clone_git(checkout: Checkout, env: Mapping[str, str]) -> Git:
    # By way of the user's repository, which leaves the project's own folders out of the PATH.
    return Git(checkout.root, {**source_git(checkout, env).env, **_NO_SETTINGS})


def submodules(source: Git, commit: str) -> Iterator[tuple[str, str]]:
    """Each one's path, and the commit that it is to be at."""
    if source.maybe("cat-file", "-e", f"{commit}:.gitmodules") is not None:
        entries = (entry.partition("\t") for entry in source("ls-tree", "-r", "-z", "--full-tree", commit).split("\0"))
        yield from ((path, about.split()[2]) for about, _, path in entries if about.startswith(_GITLINK))


def store_of_submodule(folder: Path, common: Path, env: Mapping[str, str]) -> Path | None:
    """Only one that git keeps inside the repository's own metadata. Any other may be a worker's."""
    found = find_repository(folder, user_home(env))
    return found.common if found and found.root == folder and common in found.common.parents else None


def _borrow(checkout: Checkout, source: Git, store: Path, clone: Git, commit: str) -> list[str]:
    source.pin(checkout.id, commit)
    warnings = []
    if source.is_partial():
        source.fetch_files_of(commit)
        warnings.append(f"{source.folder} is a partial clone, so the workspace may lack older versions of files")
    clone.folder.mkdir(parents=True, exist_ok=True)
    clone("init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    own = clone.folder / ".git"
    (own / "info").mkdir()
    (own / "objects/info/alternates").write_text(f"{store / 'objects'}\n")
    checkout.borrowed += map(str, _with_alternates(store / "objects"))
    if (store / "shallow").is_file():
        shutil.copyfile(store / "shallow", own / "shallow")
    ignored = gitconfig.read_list("ignore", source.maybe("config", "--type=path", "core.excludesFile"), source.env)
    (own / "info/exclude").write_text(f"{read_small_file(store / 'info/exclude')}\n{ignored}\n")
    for key, value in (source.identity() | source.settings(r"^core\.(autocrlf|eol)$")).items():
        clone("config", key, value)
    filters.turn_off(clone, names := filters.configured(source))
    _copy_tags(source, clone, commit)
    clone("update-ref", "refs/agent-fleet/base", commit)
    clone("-c", "checkout.workers=0", "checkout", "--quiet", "--no-recurse-submodules", "--detach", commit)
    for name in filters.in_use(clone, names):
        warnings.append(f"git's filter {name} is off in the workspace, so its files are there as git stores them")
    for path, wanted in submodules(source, commit):
        inner = store_of_submodule(source.folder / path, Path(checkout.repository), source.env)
        if inner and (theirs := Git(source.folder / path, source.env)).commit_of(wanted):
            warnings += _borrow(checkout, theirs, inner, Git(clone.folder / path, clone.env), wanted)
            # This fails for a gitlink that .gitmodules does not list, which is checked out all the same.
            clone.attempt("submodule", "--quiet", "init", "--", path)
        else:
            warnings.append(f"the submodule {path} is empty: in {source.folder}, run `git submodule update --init`")
    return warnings


def _with_alternates(objects: Path, depth: int = 5) -> Iterator[Path]:
    yield objects
    for line in read_small_file(objects / "info/alternates").splitlines() if depth else []:
        if ((other := (objects / line).resolve()) / "pack").is_dir():
            yield from _with_alternates(other, depth - 1)


def _copy_tags(source: Git, clone: Git, commit: str) -> None:
    """For `git describe`. An annotated tag's own object is copied, since the user may delete that tag."""
    listed = source(
        "for-each-ref", f"--merged={commit}", "--format=%(objecttype) %(objectname) %(refname)", "refs/tags"
    )
    if tags := [line.split() for line in listed.splitlines()]:
        (clone.folder / ".git/packed-refs").write_text("".join(f"{name} {ref}\n" for _, name, ref in tags))
    if annotated := "".join(f"{name}\n" for kind, name, _ in tags if kind == "tag"):
        clone("pack-objects", "--quiet", ".git/objects/pack/pack", given=annotated)


def _copy(pattern: str, source: Path, clone: Path) -> tuple[list[str], list[str]]:
    """Copy the files that match a pattern, and return their names and those of the links that were left out.

    No link is followed on either side, since workers may have made them, and no file is replaced.
    """
    names, links = [], []
    for found in source.glob(pattern):
        for path in [found, *found.rglob("*")] if found.resolve() == found else [found]:
            name = path.relative_to(source)
            target = clone / name
            if ".git" in name.parts:
                continue
            if (path.resolve(), target.resolve()) != (path, target):
                links += [] if os.path.lexists(target) else [str(name)]
            elif path.is_file():
                if not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NOFOLLOW)) as file:
                        target.write_bytes(file.read())
                    shutil.copymode(path, target)
                names.append(str(name))
    return names, links
