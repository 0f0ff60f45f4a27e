"""Keeps git's content filters, such as LFS and git-crypt, out of workspaces. Their stores and keys are the user's."""

from __future__ import annotations

import tempfile

from fleet.workspaces.git import Git


def configured(source: Git) -> list[str]:
    """Return the names of the filters that the user's config defines."""
    keys = source.settings(r"^filter\..+\.(clean|smudge|process)$")
    return sorted({key.removeprefix("filter.").rpartition(".")[0] for key in keys})


def turn_off(clone: Git, names: list[str]) -> None:
    """Turn filters off in a clone.

    A filter in the system's config would otherwise run, and store files where no landing finds them.
    """
    for name in names:
        for key, value in {"clean": "", "smudge": "", "process": "", "required": "false"}.items():
            clone("config", f"filter.{name}.{key}", value)


def in_use(clone: Git, names: list[str]) -> list[str]:
    """Return those of the named filters that apply to a file in the clone."""
    if not names:
        return []
    return sorted(set(_filter_by_path(clone, names, clone("ls-files", "-z")).values()))


def bypassed(source: Git, old: str, new: str) -> str | None:
    """Return a message that names the changed files which a filter should have seen, or None if there are none."""
    names = configured(source)
    if not names:
        return None
    changed = source("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=d", old, new)
    with tempfile.TemporaryDirectory() as folder:
        git = Git(source.folder, source.env)
        git.env["GIT_INDEX_FILE"] = f"{folder}/index"
        git("-c", "core.splitIndex=false", "read-tree", new)
        found = _filter_by_path(git, names, changed)
    listed = ", ".join(f"{path} ({name})" for path, name in list(found.items())[:10])
    if len(found) > 10:
        listed += ", and more"
    return f"the work has files that have not been through their git filter: {listed}" if found else None


def _filter_by_path(git: Git, names: list[str], paths: str) -> dict[str, str]:
    fields = git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=paths).split("\0")
    return {path: name for path, name in zip(fields[::3], fields[2::3], strict=False) if name in names}
