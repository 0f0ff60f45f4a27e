"""Defines the record of a private workspace, and of the work in it."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, Field

from fleet.model.enumerations import Network
from fleet.model.github import IssueLink
from fleet.model.launch import Checkout, Placement
from fleet.model.row import Row
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as
from fleet.wire import Json

# An object's name is checked, since it comes from a sandbox and goes onto git's command line.
ObjectName = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]
UNREADABLE_FIX = "in the workspace, make it readable with `chmod -R u+rX PATH`, or rename or delete it"


class Work(BaseModel):
    """Describes the work in a workspace at one moment, as the snapshot program reports it."""

    head: ObjectName
    # A commit of all that is there, committed or not, and its tree. It is HEAD if nothing is uncommitted.
    snapshot: ObjectName
    tree: ObjectName
    # The user's commit that the work starts from.
    since: ObjectName
    # These count all the work since that commit, whether or not some of it has landed.
    commits: int
    uncommitted: int
    files: int
    insertions: int
    deletions: int
    # Whether a merge or a rebase is under way.
    unfinished: bool
    # Work that no landing takes, such as a stash, another branch, or changes inside a submodule.
    aside: list[str]
    # Folders with a `.git` of their own, whose files are in the snapshot, and those of them that have any history.
    nested: list[str] = []
    nested_with_history: list[str] = []
    # Files and folders that are missing from the snapshot, because git cannot read them or refuses their names.
    unreadable: list[str] = []
    # The tags that point at HEAD.
    tags: list[str]
    # Files whose changes are not in the snapshot, because the project's `setup` made them.
    left_to_setup: list[str] = []
    # Whether files have changed, but only as `setup` changed them.
    is_only_setup_output: bool = False
    # Files from the project's `copy` that have changed, and that the user's rules ignore.
    changed_ignored_copies: list[str] = []
    # Whether the diff that was made with this snapshot starts from the last landing.
    is_diff_since_landing: bool = False
    # Whether the workspace is still the sparse checkout that it was given, and every change lies inside that.
    is_within_sparse_checkout: bool = False
    # Whether the workspace borrows git objects that no pinned commit keeps from the user's `git gc`.
    has_unpinned_objects: bool = False

    @property
    def warnings(self) -> list[str]:
        """Say where the snapshot differs from what a reader would expect of the folder."""
        warnings = [
            f"{path} has a .git of its own: its files count as work, but not its history" for path in self.nested
        ]
        warnings += [f"{path} is left out, since git cannot read it: {UNREADABLE_FIX}" for path in self.unreadable]
        if self.left_to_setup:
            warnings.append(f"what the project's setup wrote is left out: {', '.join(self.left_to_setup)}")
        for path in self.changed_ignored_copies:
            warnings.append(f"the copied file {path} has changed, but it is ignored, so the change is not kept")
        if self.has_unpinned_objects:
            warnings.append(
                "the workspace uses git objects of yours that it has no copy of yet: "
                "keep the branch that they came from, or `git gc` may prune them"
            )
        return warnings


class Check(BaseModel):
    """Holds the result of a shell command that was run as a check."""

    command: str
    exit_code: int
    output: str
    # Whether a failure holds the work back.
    counts: bool = True


class SparseCheckout(BaseModel):
    """Says which files of a commit are checked out."""

    # The text of git's `info/sparse-checkout`.
    patterns: str
    is_cone: bool


class Workspace(Row):
    """Records a private workspace, its last snapshot, and what has been landed from it."""

    model_config = KEEPS_STORED_NAMES

    checkout: Checkout
    made_at: float
    # The host that has the files of a remote workspace. It is None while no host has them.
    host: str | None = None
    # The hosts that a remote workspace was meant for. They apply for as long as its owner has not been spawned.
    placement: Placement | None = None
    # The rights of the sandboxes in which we run what its workers may have written.
    permission_profile: str
    network: Network
    # The user's commits that it has been given, oldest first. They are kept from `git gc`.
    bases: list[str]
    # The folder that it was made to work in, from its top. The config may have an entry for that folder alone.
    subfolder: str = "."
    # The sparse checkout that the user had when it was made.
    sparse: SparseCheckout | None = None
    # These count its writers' turns: all of them, and those before the last snapshot.
    changes: int = 0
    seen: int = 0
    # How many turns its writers have ended, and how the message that began the last one starts.
    turns: int = 0
    last_turn_about: str = ""
    work: Work | None = None
    # For a remote workspace, this is the newest snapshot whose git objects are at home. It is made again from that.
    saved_work: Work | None = None
    # How many turns had ended when that snapshot began.
    saved_turns: int = 0
    # The time at which its files on a host were last given up while they may have held work that the home lacked.
    work_lost_at: float = 0
    # The commit that each branch under `origin/` has been moved to since the workspace was made.
    offered: dict[str, str] = {}
    # Why the last snapshot failed.
    problem: str | None = None
    checks: list[Check] = []
    # The last landing's result, and the trees that the user's repository has been given.
    landing: Json | None = None
    landed_trees: list[str] = []
    # The commit that each landed tree became.
    landed_as: dict[str, str] = {}
    # How many commits the work had at its last landing.
    landed_commits: int | None = None
    # Whether the last snapshot found that the user's branches no longer have the landed work.
    is_undone: bool = False
    # Whether its folder may be missing because we deleted it, so that it can be made again from `work`.
    may_restore: bool = False
    # The snapshot that was last merged, and the commit that it became.
    merged: tuple[str, str] | None = None
    # Where we last put its branch, in the user's repository.
    published: str | None = None
    # The name that the branch was given there.
    published_as: str | None = None
    # The issue that `spawn --issue` made it for, which its pull request closes.
    issue: IssueLink | None = None
    # The tree of the last dry run, and whether that passed.
    dry_run: tuple[str, bool] | None = None
    # How often `complete` has been sent back, since it last succeeded.
    failed_landings: Annotated[int, stored_as("setbacks")] = 0

    @property
    def group_key(self) -> str:
        """Return the owner's id, by which the store groups workspaces."""
        return self.checkout.owner

    @property
    def is_nowhere(self) -> bool:
        """Say whether this is a remote workspace whose files no host has, so that only its saved work exists."""
        return self.checkout.is_remote and self.host is None

    @property
    def location(self) -> str:
        """Return where the workspace's files are, as the words that follow "in" or "read" in a message."""
        if not self.checkout.is_remote:
            return self.checkout.root
        where = f"on {self.host}" if self.host else "as it was last saved"
        return f"the workspace of {self.checkout.owner} {where}"

    @property
    def has_unsaved_work(self) -> bool:
        """Say whether the host of a remote workspace may have files or commits that the home lacks."""
        saved = self.saved_work.snapshot if self.saved_work else self.checkout.base
        return bool(self.has_stale_snapshot or self.problem or (self.work and self.work.snapshot != saved))

    @property
    def origin_branches(self) -> dict[str, str]:
        """Return the commit that each of the workspace's branches under `origin/` is at."""
        target = self.checkout.target
        return ({target: self.bases[-1]} if target else {}) | self.offered

    @property
    def sparse_for_work(self) -> SparseCheckout | None:
        """Return the sparse checkout in which its work can be checked or restored, or None if it needs every file."""
        return self.sparse if self.work and self.work.is_within_sparse_checkout else None

    @property
    def has_stale_snapshot(self) -> bool:
        """Say whether a writer has had a turn since the last snapshot began."""
        return self.changes != self.seen

    @property
    def is_open(self) -> bool:
        """Say whether the workspace holds unlanded work, or may do so."""
        return self.has_stale_snapshot or bool(self.unlanded_work)

    @property
    def unlanded_work(self) -> list[str]:
        """Return what deleting the workspace would lose, as of its last snapshot."""
        if self.problem:
            return [f"whatever is in it, which cannot be read ({self.problem})"]
        work = self.work
        if work is None:
            return []
        if work.tree in self.landed_trees:
            lost = self._unlanded_after_landing(work)
        else:
            counts = {"commit": work.commits, "uncommitted file": work.uncommitted}
            lost = [f"{count} {what}s" if count > 1 else f"1 {what}" for what, count in counts.items() if count]
        if work.unfinished:
            lost.append("an unfinished merge or rebase")
        return [*lost, *work.aside]

    def _unlanded_after_landing(self, work: Work) -> list[str]:
        """Return what would be lost although the files are those of a landing."""
        lost = ["work that was landed, but is no longer on any of your branches"] if self.is_undone else []
        later_commits = 0 if self.landed_commits is None else work.commits - self.landed_commits
        # One commit of exactly the landed files adds nothing. Any other may hold a version that was undone later.
        harmless_commits = 0 if work.uncommitted else 1
        if later_commits > harmless_commits:
            lost.append("commits that were made after its landing")
        return lost
