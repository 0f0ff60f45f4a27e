"""Finds the user's repository for a private workspace, and says so if it has moved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Checkout
from fleet.workspaces.git import Git


def source_git(checkout: Checkout, env: Mapping[str, str]) -> Git:
    """Return git for the checkout that a workspace was made from, or for its repository if only that is left."""
    check_is_there(checkout)
    is_checked_out = (Path(checkout.source) / ".git").exists()
    return Git(checkout.source if is_checked_out else checkout.repository, env)


def check_is_there(checkout: Checkout) -> None:
    """Refuse a workspace whose repository is no longer where it was."""
    if not (Path(checkout.repository) / "objects").is_dir():
        raise _moved(checkout, "has been moved or deleted")


def check_is_the_same(checkout: Checkout, env: Mapping[str, str]) -> None:
    """Refuse another repository that has taken the place of the workspace's own, as a new clone would."""
    if source_git(checkout, env).commit_of(checkout.base) is None:
        raise _moved(checkout, f"has been moved or replaced, and no longer has the commit {checkout.base[:12]}")


def _moved(checkout: Checkout, what: str) -> FleetError:
    message = f"the repository {checkout.source} {what}, and the workspace of {checkout.owner} borrows its history"
    files = "are kept meanwhile" if checkout.is_remote else f"are in {checkout.root}"
    hint = f"move it back to {checkout.source}, or put a link to it there. The worker's files {files}"
    return FleetError(ErrorCode.REPOSITORY_MOVED, message, hint)
