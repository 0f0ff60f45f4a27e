"""Git's content filters, as of LFS or git-crypt. Their stores and keys are the user's, so no workspace has them."""

from __future__ import annotations

import tempfile

from fleet.workspaces.git import Git


def configured(source: Git) -> list[str]:
    keys = source.settings(r"^filter\..+\.(clean|smudge|process)$")
    return sorted({key.removeprefix("filter.").rpartition(".")[0] for key in keys})


def turn_off(clone: Git, names: list[str]) -> None:
    """One in the system's config would otherwise run, and keep what it makes where no landing looks."""
    for name in names:
        for key, value in {"clean": "", "smudge": "", "process": "", "required": "false"}.items():
            clone("config", f"filter.{name}.{key}", value)


def in_use(clone: Git, names: list[str]) -> list[str]:
    return sorted(set(_of_files(clone, names, clone("ls-files", "-z")).values())) if names else []


def bypassed(source: Git, old: str, new: str) -> str | None:
    """Says so, if `new` has files that a filter should have seen."""
    if not (names := configured(source)):
        return None
    changed = source("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=d", old, new)
    with tempfile.TemporaryDirectory() as folder:
        git = Git(source.folder, source.env)
        git.env["GIT_INDEX_FILE"] = f"{folder}/index"
        git("-c", "core.splitIndex=false", "read-tree", new)
        found = _of_files(git, names, changed)
    listed = ", ".join(f"{path} ({name})" for path, name in list(found.items())[:10]) + ", and more" * (len(found) > 10)
    return f"the work has files that have not been through their git filter: {listed}" if found else None


def _of_files(git: Git, names: list[str], paths: str) -> dict[str, str]:
    fields = git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=paths).split("\0")
    return {path: name for path, name in zip(fields[::3], fields[2::3], strict=False) if name in names}
