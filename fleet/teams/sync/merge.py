"""Merges two boards that have a common ancestor, so that no change of either is lost. These are pure functions.

Where both sides changed the same thing, our version stays in place, and theirs is kept in a note or in a copy.
A record that one side lacks was never deleted there, because a deletion leaves a tombstone.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field

from fleet.teams.sync.shared import SharedArtifact, SharedTask, Snapshot, uid_of

# The fields in each group change together, so they are taken from one side.
_TASK_FIELDS = (
    *(("title",), ("body",), ("priority",), ("role", "pipeline", "stages"), ("harness",)),
    *(("max_cost",), ("max_tokens",), ("max_minutes",), ("issue",), ("pull_request",)),
)
_OUTCOME = ("state", "failure", "ended_at")
_ARTIFACT_FIELDS = (("name",), ("task",), ("sha256", "size"))
# If both sides changed a task's state, the later of these wins.
_STATES = ("open", "failed", "closed")
_AUTHOR = "sync"


@dataclass
class Merged:
    """Holds the result of a merge."""

    snapshot: Snapshot = field(default_factory=Snapshot)
    # The contents of the files that the merge has made itself, by their digests.
    contents: dict[str, bytes] = field(default_factory=dict)
    # Each entry is the `Uid` of a task or an artifact, and a sentence about a conflict in it.
    conflicts: list[tuple[str, str]] = field(default_factory=list)


def merge(base: Snapshot, ours: Snapshot, theirs: Snapshot) -> Merged:
    """Return a board with the changes that each side has made since `base`."""
    merged = Merged()
    tasks, artifacts = merged.snapshot.tasks, merged.snapshot.artifacts
    artifacts |= theirs.artifacts | ours.artifacts
    for uid in sorted(ours.artifacts.keys() & theirs.artifacts.keys()):
        _merge_artifact(merged, uid, base.artifacts.get(uid), ours.artifacts[uid], theirs.artifacts[uid])
    tasks |= {uid: task.model_copy(deep=True) for uid, task in (theirs.tasks | ours.tasks).items()}
    for uid in sorted(ours.tasks.keys() & theirs.tasks.keys()):
        if ours.tasks[uid] != theirs.tasks[uid]:
            _merge_task(merged, uid, base.tasks.get(uid), ours.tasks[uid], theirs.tasks[uid])
    _break_cycles(merged)
    for uid, definition in merged.snapshot.definitions().items():
        approvals = [side.tasks[uid].approved for side in (ours, theirs) if uid in side.tasks]
        tasks[uid].approved = definition if definition in approvals else None
    return merged


def _values(record: SharedTask | SharedArtifact | None, names: tuple[str, ...]) -> dict[str, object] | None:
    return {name: getattr(record, name) for name in names} if record else None


def _take(record: SharedTask | SharedArtifact, values: dict[str, object] | None) -> None:
    for name, value in (values or {}).items():
        setattr(record, name, value)


def _merge_task(merged: Merged, uid: str, base: SharedTask | None, ours: SharedTask, theirs: SharedTask) -> None:
    task = merged.snapshot.tasks[uid]
    task.notes = _merge_lists(base.notes if base else [], ours.notes, theirs.notes)
    task.needs = sorted(set(_merge_lists(base.needs if base else [], ours.needs, theirs.needs)))
    task.created_at, task.created_by = min((side.created_at, side.created_by) for side in (ours, theirs))
    for names in _TASK_FIELDS:
        old, our_values, their_values = (_values(side, names) for side in (base, ours, theirs))
        is_unset_here = base is None and not any(getattr(ours, name) for name in names)
        if our_values == old or is_unset_here:
            _take(task, their_values)
        elif their_values not in (old, our_values) and (base or any(getattr(theirs, name) for name in names)):
            _keep_their_version(merged, uid, theirs, names)
    _merge_outcome(merged, uid, base, ours, theirs)


def _keep_their_version(merged: Merged, uid: str, theirs: SharedTask, names: tuple[str, ...]) -> None:
    """Record the other side's value of a task's field, in a note or, for the body, in a shared file."""
    if names != ("body",):
        values = [f"{name} {getattr(theirs, name)!r}" for name in names if getattr(theirs, name)]
        _note_conflict(merged, uid, f"both sides changed its {names[0]}. The other had {', '.join(values) or 'none'}")
        return
    content = theirs.body.encode()
    digest = hashlib.sha256(content).hexdigest()
    name = f"body-conflict-{digest[:8]}.md"
    merged.contents[digest] = content
    merged.snapshot.artifacts[uid_of(uid, digest)] = SharedArtifact(
        kind="file", name=name, sha256=digest, size=len(content), created_by=_AUTHOR, updated_at=theirs.created_at
    )
    _note_conflict(merged, uid, f"both sides changed its body. To read the other version: agent_fleet file get {name}")


def _merge_outcome(merged: Merged, uid: str, base: SharedTask | None, ours: SharedTask, theirs: SharedTask) -> None:
    """Merge a task's state. A task that one side closed stays open if the other side has made it ask for more."""
    task = merged.snapshot.tasks[uid]
    old, our_outcome, their_outcome = (_values(side, _OUTCOME) for side in (base, ours, theirs))
    is_theirs_further = their_outcome != old and _STATES.index(theirs.state) > _STATES.index(ours.state)
    if our_outcome == old or is_theirs_further:
        _take(task, their_outcome)
    if base is None or task.state != "closed" or ours.state == theirs.state:
        return
    closing, other = (ours, theirs) if ours.state == "closed" else (theirs, ours)
    if (other.title, other.body) not in ((base.title, base.body), (closing.title, closing.body)):
        _take(task, {"state": "open", "failure": "", "ended_at": None})
        _note_conflict(merged, uid, "one side closed it while the other rewrote it, so it stays open")


def _note_conflict(merged: Merged, uid: str, text: str) -> None:
    merged.conflicts.append((uid, text))
    notes = merged.snapshot.tasks[uid].notes
    if f"{_AUTHOR}: {text}" not in notes:
        notes.append(f"{_AUTHOR}: {text}")


def _merge_lists(base: list[str], ours: list[str], theirs: list[str]) -> list[str]:
    """Return our list with the items that they added, and without the items that they removed."""
    if ours == base:
        return list(theirs)
    old, our_counts, their_counts = Counter(base), Counter(ours), Counter(theirs)
    removed = (old - their_counts) - (old - our_counts)
    added = (their_counts - old) - (our_counts - old)
    items = []
    for item in ours:
        if removed[item]:
            removed[item] -= 1
        else:
            items.append(item)
    for item in theirs:
        if added[item]:
            added[item] -= 1
            items.append(item)
    return items


def _break_cycles(merged: Merged) -> None:
    """Drop each dependency that closes a cycle. Two sides may each have added one half of the cycle."""
    tasks = merged.snapshot.tasks
    finished: set[str] = set()
    for first in sorted(tasks):
        # This is a depth-first search without recursion, because a chain may be thousands of tasks long.
        path = {first: iter(list(tasks[first].needs))}
        while path:
            uid = next(reversed(path))
            needed = next(path[uid], None)
            if needed is None:
                finished.add(uid)
                del path[uid]
            elif needed in path:
                tasks[uid].needs.remove(needed)
                text = f"it no longer needs {tasks[needed].title!r}, because each would have waited for the other"
                _note_conflict(merged, uid, text)
            elif needed not in finished:
                path[needed] = iter(list(tasks[needed].needs))


def _merge_artifact(
    merged: Merged, uid: str, base: SharedArtifact | None, ours: SharedArtifact, theirs: SharedArtifact
) -> None:
    artifacts = merged.snapshot.artifacts
    if ours == base or theirs in (base, ours):
        artifacts[uid] = theirs if ours == base else ours
        return
    if ours.deleted_by or theirs.deleted_by:
        _merge_deletion(merged, uid, base, ours, theirs)
        return
    artifact = artifacts[uid] = ours.model_copy()
    artifact.tags = _merge_lists(base.tags if base else [], ours.tags, theirs.tags)
    artifact.updated_at = max(ours.updated_at, theirs.updated_at)
    has_conflict = False
    for names in _ARTIFACT_FIELDS:
        old, our_values, their_values = (_values(side, names) for side in (base, ours, theirs))
        if our_values == old:
            _take(artifact, their_values)
        elif their_values not in (old, our_values):
            has_conflict = True
    if has_conflict:
        name = f"{theirs.name[:180]}.conflict-{theirs.sha256[:8]}"
        artifacts[uid_of(uid, theirs.sha256, name)] = theirs.model_copy(update={"name": name})
        merged.conflicts.append((uid, f"both sides changed it. The other version is now {name}"))


def _merge_deletion(
    merged: Merged, uid: str, base: SharedArtifact | None, ours: SharedArtifact, theirs: SharedArtifact
) -> None:
    """Merge an artifact that a side has deleted. It stays if the other side has changed it since."""
    deleted, other = (ours, theirs) if ours.deleted_by else (theirs, ours)
    # A tombstone keeps the digest, so even without a common ancestor it shows which version was deleted.
    is_changed = base is not None or other.sha256 != deleted.sha256
    if other.deleted_by or not is_changed:
        merged.snapshot.artifacts[uid] = deleted
        return
    merged.snapshot.artifacts[uid] = other
    merged.conflicts.append((uid, "one side deleted it while the other changed it, so it stays"))
