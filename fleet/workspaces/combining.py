"""Works out the files that a landing gives its target. It touches no branch, index or file of the user's."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import clone_plan, commits, earlier_merge, fork_points, merge, synced_landings
from fleet.workspaces.commits import Commit
from fleet.workspaces.git import DRIVER_MARK, GITLINK, Git


class Combiner:
    """Merges a workspace's work, or a part of it, with the tip of a target."""

    def __init__(self, git: Git, workspace: Workspace, work: Work, *, target: str, tip: str) -> None:
        git.check_version()
        self.git = git
        self.workspace = workspace
        self.work = work
        self.target = target
        self.tip = tip
        self.earlier = fork_points.merged_by_others(git, workspace, work, tip) or earlier_merge.find(
            git, workspace, tip
        )
        landed = workspace.merged[1] if workspace.merged else None
        # Whether the target has reverted the last landing. Its history may still have the worker's own commits.
        self.is_reverted = bool(
            landed and not self.earlier and git.contains(tip, landed) and not git.contains(work.since, landed)
        )

    @property
    def known(self) -> list[str]:
        """Return the commits that the target already has or had, so that their history does not count as new work."""
        if self.is_reverted:
            return self.workspace.bases
        return [*self.workspace.bases, self.tip, *([self.earlier.snapshot] if self.earlier else [])]

    def whole(self, conflict_hint: str) -> tuple[str, list[str]]:
        """Return the tree that the target has with all of the work, and the warnings about that merge."""
        git, work = self.git, self.work
        sides = self.sides(work.snapshot, since=work.since)
        tree, output = merge.merge(git, *sides)
        if tree is None:
            conflicts = merge.conflict_lines(output)
            for side, name in zip(sides, (self.target, self.workspace.checkout.branch), strict=True):
                conflicts = conflicts.replace(side, name)
            problem = f"the work conflicts with {self.target}:\n{conflicts[:4000]}"
            raise FleetError(ErrorCode.CONFLICT, problem, conflict_hint)
        if tree == git.tree_of(self.tip):
            return tree, []
        self._check_changes(self.tip, tree, subject="the work", fix="undo that change")
        warnings = [
            f"{path} was merged as plain text, since your merge driver for it would run outside a sandbox"
            for path in re.findall(f"^{DRIVER_MARK}(.*)", output, re.MULTILINE)[:10]
        ]
        if not git.contains(self.tip, work.since):
            count = git("rev-list", "--count", work.since, "--not", self.tip, "--")
            warnings.append(
                f"only the worker's changes land, and not the {count} commit(s) under them that {self.target} lacks"
            )
        return tree, warnings

    def up_to(self, commit: str) -> str | None:
        """Return the tree that the target has with the work up to one commit, or None if that part conflicts."""
        bases = (base for base in reversed(self.workspace.bases) if self.git.contains(commit, base))
        since = next(bases, self.work.since)
        if self.earlier and not self.git.contains(commit, self.earlier.snapshot):
            commit = self._with_landed_files(commit, self.earlier.snapshot)
        return merge.merge(self.git, *self.sides(commit, since=since)).tree

    def check_commit(self, commit: Commit) -> None:
        """Refuse a commit that makes a forbidden change, even if a later commit undoes that change."""
        subject = "one of the worker's commits"
        fix = f"rewrite your commits so that none has that change, as with `git reset --soft {self.work.since[:12]}`"
        parent = commit.parents[0] if commit.parents else self.git("hash-object", "-t", "tree", "--stdin")
        paths = commits.changed_paths(self.git, commit) if commit.is_merge else None
        self._check_changes(parent, commit.tree, subject=subject, fix=fix, only=paths)

    def sides(self, commit: str, *, since: str) -> list[str]:
        """Return the target's side and the worker's side of the merge that lands `commit`.

        Each may be a temporary copy with other parents. The parents are chosen so that git finds the right merge base,
        and treats only the work that has not landed as new.
        """
        git, tip, earlier = self.git, self.tip, self.earlier
        # Without this, commits that the user has dropped, or that belong to another branch, would land with the work.
        our_parents = [tip if git.contains(tip, since) and not self.is_reverted else since]
        theirs, their_parents = commit, [commit]
        if earlier and not git.contains(commit, earlier.commit):
            if base := self.lost_base(commit):
                # Compared with what has landed, the work would seem to take back the target's own commits.
                # The work is therefore first merged with that base, as if it were landing at that time.
                as_then = synced_landings.before_base(git, self.workspace, base)
                pair = Combiner(git, as_then, self.work, target=self.target, tip=base).sides(commit, since=since)
                tree = merge.merge(git, *pair).tree
                if tree is None:
                    return pair
                theirs = tree
            # A squash or a rebase leaves no trace of what it merged.
            our_parents.append(earlier.snapshot)
            their_parents.append(earlier.snapshot)
        return [
            side if parents == [side] else merge.with_parents(git, side, parents)
            for side, parents in ((tip, our_parents), (theirs, their_parents))
        ]

    def lost_base(self, commit: str) -> str | None:
        """Return the target's commit that the last landing was based on, if `commit` no longer has it in its history.

        That happens when a `sync` is undone after a landing. Otherwise return None.
        """
        git, earlier = self.git, self.earlier
        if earlier is None:
            return None
        base = next((each for each in reversed(self.workspace.bases) if git.contains(earlier.snapshot, each)), None)
        return None if base is None or git.contains(commit, base) else base

    def _with_landed_files(self, commit: str, landed: str) -> str:
        """Return a temporary child of `commit` that also has the landed changes to the files which it leaves alone.

        Work that landed uncommitted may still be uncommitted. Without this, the next commit would seem to remove it.
        """
        git = self.git
        fork = git.maybe("merge-base", commit, landed) or self.work.since
        touched = git.changed_paths(fork, commit)
        fields = git.records("diff-tree", "-r", "-z", "--no-renames", fork, landed)
        changes = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        entries = [f"{mode} {blob}\t{path}\0" for (_, mode, _, blob, _), path in changes if path not in touched]
        with tempfile.TemporaryDirectory() as folder:
            scratch = Git(git.folder, git.env)
            scratch.env["GIT_INDEX_FILE"] = f"{folder}/index"
            scratch(*merge.FULL_INDEX, "read-tree", commit)
            scratch(*merge.FULL_INDEX, "update-index", "-z", "--index-info", stdin="".join(entries))
            return merge.with_parents(git, scratch(*merge.FULL_INDEX, "write-tree"), [commit])

    def _check_changes(self, old: str, new: str, *, subject: str, fix: str, only: set[str] | None = None) -> None:
        """Refuse a change to our own settings, and a submodule's commit that the user lacks."""
        git, repository = self.git, Path(self.workspace.checkout.repository)
        fields = git.records("diff-tree", "-r", "-z", "--no-renames", old, new)
        for (_, mode, _, commit, _), path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
            if only is not None and path not in only:
                continue
            shown = path.encode(errors="replace").decode()
            if path.partition("/")[0] == ".agent-fleet":
                raise FleetError(ErrorCode.NOT_LANDABLE, f"{subject} changes {shown}, which workers may not", fix)
            if mode == GITLINK:
                git_folder = clone_plan.git_folder_of_submodule(git.folder / path, repository, git.env)
                if git_folder is None or not Git(git.folder / path, git.env).commit_of(commit):
                    problem = f"{subject} points {shown} at a commit that only the workspace has"
                    hint = f"{fix}, or have that commit fetched into the user's submodule"
                    raise FleetError(ErrorCode.NOT_LANDABLE, problem, hint)
