"""Reads commits in the user's repository, and makes copies of them on other parents."""

from __future__ import annotations

from typing import NamedTuple

from fleet.workspaces import messages
from fleet.workspaces.git import Git

_FORMAT = "%x00".join(["%H", "%T", "%P", "%an", "%ae", "%ad", "%B"])


class Commit(NamedTuple):
    """Holds the parts of a commit that a copy of it needs."""

    id: str
    tree: str
    parents: list[str]
    # The author's name, email and date.
    author: tuple[str, str, str]
    message: str

    @property
    def is_merge(self) -> bool:
        """Say whether the commit has more than one parent."""
        return len(self.parents) > 1

    @property
    def has_controls(self) -> bool:
        """Say whether the message or the author has a control character, which `git log` would send to a terminal."""
        return any(map(messages.has_controls, (self.message, *self.author)))


def between(git: Git, known: list[str], top: str, *, first_parent: bool = False) -> list[Commit]:
    """Return the commits that `top` has and the `known` ones lack, with each parent before its children."""
    order = ["--reverse", "--topo-order", *(["--first-parent"] if first_parent else [])]
    fields = iter(git.records("log", "-z", "--date=raw", f"--format={_FORMAT}", *order, top, "--not", *known, "--"))
    return [
        Commit(name, tree, parents.split(), (author, email, date), message)
        for name, tree, parents, author, email, date, message in zip(*[fields] * 7, strict=True)
    ]


def identity_for(git: Git, original: Commit) -> dict[str, str]:
    """Return the git variables that make a new commit keep this commit's author, with the user as its committer."""
    user = git.identity()
    name, email, date = original.author
    return {
        "GIT_AUTHOR_NAME": name or user["user.name"],
        "GIT_AUTHOR_EMAIL": email,
        "GIT_AUTHOR_DATE": f"@{date}" if date else "",
        "GIT_COMMITTER_NAME": user["user.name"],
        "GIT_COMMITTER_EMAIL": user["user.email"],
    }


def copy(git: Git, original: Commit, *, tree: str, parent: str, message: str) -> str:
    """Make an unsigned commit that has the author of `original`, and return its id. No branch is moved.

    Control characters are removed from the message and from the author's name and email.
    """
    name, email, date = map(messages.without_controls, original.author)
    original = original._replace(author=(name, email, date))
    as_author = Git(git.folder, git.env | identity_for(git, original))
    return as_author("commit-tree", "--no-gpg-sign", tree, "-p", parent, stdin=messages.without_controls(message))


def changed_paths(git: Git, commit: Commit) -> set[str]:
    """Return the paths that a commit changes. For a merge, those are the ones that differ from every parent."""
    parents = commit.parents or [git("hash-object", "-t", "tree", "--stdin")]
    return set.intersection(*(git.changed_paths(parent, commit.id) for parent in parents))
