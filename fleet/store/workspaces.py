"""What is known of each private workspace."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fleet.store.records import Checkout
from fleet.store.tables import Row
from fleet.wire import Json

# It comes from a sandbox, and goes onto git's command line.
ObjectName = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]


class Work(BaseModel):
    """A workspace at one moment, as shim/snapshot.py reports it."""

    head: ObjectName
    # A commit of all that is there, committed or not, and its tree. It is HEAD if nothing is uncommitted.
    snapshot: ObjectName
    tree: ObjectName
    # The commit of the user's that the work starts from.
    since: ObjectName
    commits: int
    uncommitted: int
    files: int
    insertions: int
    deletions: int
    # Whether a merge or a rebase is under way.
    unfinished: bool
    # Work that no landing takes: a stash, another branch, changes inside a submodule.
    aside: list[str]
    tags: list[str]


class Check(BaseModel):
    command: str
    exit_code: int
    output: str
    # Whether a failure holds the work back.
    counts: bool = True


class Workspace(Row):
    checkout: Checkout
    made_at: float
    # Of the sandboxes in which we run what its workers may have written.
    permission_profile: str
    network: Literal["open", "allowlist", "none"]
    # Commits of the user's that it has been given, and that are kept from `git gc`.
    bases: list[str]
    # These count its writers' turns: all of them, and those before the last look.
    changes: int = 0
    seen: int = 0
    work: Work | None = None
    # Why the last look failed.
    problem: str | None = None
    checks: list[Check] = []
    # The last landing's result, and the trees that the user's repository has been given.
    landing: Json | None = None
    landed_trees: list[str] = []
    # The snapshot that was last merged, and the commit that it became.
    merged: tuple[str, str] | None = None
    # Where we last put its branch, in the user's repository.
    published: str | None = None
    # The tree of the last dry run, and whether that passed.
    dry_run: tuple[str, bool] | None = None
    # How often `complete` has been sent back, since it last succeeded.
    setbacks: int = 0

    @property
    def shelf(self) -> str:
        return self.checkout.owner

    @property
    def is_open(self) -> bool:
        return self.changes != self.seen or bool(self.at_stake)

    @property
    def at_stake(self) -> list[str]:
        """What deleting it would lose, as of the last look."""
        if self.problem or not (work := self.work):
            return [f"whatever is in it, which cannot be read ({self.problem})"] if self.problem else []
        own = {"commit": work.commits, "uncommitted file": work.uncommitted}
        counted = [f"{count} {what}{'s' * (count > 1)}" for what, count in own.items() if count]
        return [*([] if work.tree in self.landed_trees else counted), *work.aside]
