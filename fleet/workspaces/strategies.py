"""Makes the commits with which work lands on its target, by a squash, a rebase or a merge. They are on no branch."""

from __future__ import annotations

from typing import NamedTuple

from fleet.workspaces import commits, merge, messages
from fleet.workspaces.combining import Combiner
from fleet.workspaces.commits import Commit

_CONTROLS_REMOVED = "control characters were removed from a commit's message or author, so its id has changed"


class Rebased(NamedTuple):
    """Holds the last of the worker's commits as they are to land, and the warnings about them."""

    commit: str
    warnings: list[str]


def how_to_update(strategy: str, target: str) -> str:
    """Return the command with which a worker brings the target's new commits into its workspace."""
    return f"git {'rebase' if strategy == 'rebase' else 'merge'} origin/{target}"


def new_commits(combiner: Combiner, top: str) -> list[Commit]:
    """Return the worker's commits that have not landed, without its merges.

    A commit that the worker has rebased or amended since it landed is recognised by its author, date and message.
    So is the signed copy of a commit, which a merge with the branch of an earlier landing brings in beside it.
    """
    git, earlier = combiner.git, combiner.earlier
    landed = commits.between(git, combiner.workspace.bases, earlier.snapshot) if earlier else []
    marks = {(each.author, each.message) for each in landed}
    found = commits.between(git, combiner.known, top)
    workspace_id = combiner.workspace.id
    originals = {each.id for each in found} & set(git.kept_names(workspace_id, "signed"))
    copies = {copy for name in originals if (copy := git.kept(workspace_id, f"signed/{name}")) != name}
    return [
        each
        for each in found
        if not each.is_merge and each.id not in copies and (each.author, each.message) not in marks
    ]


def rebase(combiner: Combiner, top: str, *, tree: str, message: str) -> Rebased:
    """Put the worker's commits on the target's tip in a straight line, so that the last one has `tree`.

    Each commit gets the files that the target would have if the work ended there. A commit for which that is a
    conflict is combined with those after it, up to the one that resolves the conflict. `message` is for changes
    that are in no new commit, as when the worker has only dropped a commit that had landed.
    """
    git = combiner.git
    new = {each.id for each in new_commits(combiner, top)}
    last, last_tree = combiner.tip, git.tree_of(combiner.tip)
    done, warnings = list(combiner.known), []
    for step in commits.between(git, combiner.known, top, first_parent=True):
        covered = [each for each in commits.between(git, done, step.id) if each.id in new]
        if not covered and step.id != top:
            continue
        is_in_place = step.parents == [last] and not combiner.is_reverted
        step_tree = tree if step.id == top else step.tree if is_in_place else combiner.up_to(step.id)
        if step_tree is None:
            continue
        done.append(step.id)
        # As in git's own rebase, a commit that has become empty is dropped, and one that was made empty is kept.
        if step_tree == last_tree and (covered != [step] or commits.changed_paths(git, step)):
            continue
        if any(each.has_controls for each in covered) and _CONTROLS_REMOVED not in warnings:
            warnings.append(_CONTROLS_REMOVED)
        if is_in_place and step_tree == step.tree and not step.has_controls:
            last = step.id
        elif len(covered) > 1:
            joined = messages.of_commits([each.message for each in covered]) or message
            last = commits.copy(git, covered[0], tree=step_tree, parent=last, message=joined)
            warnings.append(
                f"{len(covered)} commits land as one, {messages.subject_of(joined)!r}, since they do not apply to "
                f"{combiner.target} one by one; --strategy merge keeps such commits apart"
            )
        else:
            original = covered[0] if covered else step
            text = message if original.is_merge else original.message
            last = commits.copy(git, original, tree=step_tree, parent=last, message=text)
        last_tree = step_tree
    if last_tree != tree:
        last = merge.commit_tree(git, tree, parents=[last], message=message)
    return Rebased(last, warnings)


def side_to_merge(combiner: Combiner, top: str, *, tree: str, message: str) -> Rebased:
    """Return the commits that the `merge` strategy merges into the target.

    They are normally the worker's own. They are rebased first if their history would bring in other commits, or repeat
    those of an earlier landing, or if one of them has control characters.
    """
    git, tip = combiner.git, combiner.tip
    own = commits.between(git, combiner.known, top)
    if own and not any(each.has_controls for each in own) and own == commits.between(git, [tip], top):
        is_rewritten = len(new_commits(combiner, top)) < sum(not each.is_merge for each in own)
        if not is_rewritten and (combiner.earlier is None or git.contains(top, combiner.earlier.snapshot)):
            return Rebased(top, [])
    return rebase(combiner, top, tree=tree, message=message)
