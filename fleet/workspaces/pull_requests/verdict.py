"""Decides what a followed pull request needs next. These rules are pure: the caller reads GitHub and the clock."""

from __future__ import annotations

from typing import Literal, NamedTuple

from fleet.model.github import FollowState
from fleet.workspaces.pull_requests.checks import HostedCheck
from fleet.workspaces.pull_requests.comments import Comment, Discussion

# These times are in polling intervals. GitHub registers a new commit's checks one by one, so the first few that pass
# prove nothing, and nor does an empty list.
_UNTIL_PASSED, _UNTIL_NO_CHECKS = 1, 2
# A failure waits this long for the other checks, so that the worker gets them all together.
_UNTIL_FAILURE_IS_SENT = 15
_UNTIL_CHECKS_ARE_MISSING, _UNTIL_CHECKS_ARE_STUCK = 10, 360
_MOST_NAMED = 5


class Reading(NamedTuple):
    """Holds what GitHub says about an open pull request."""

    head: str
    is_draft: bool
    # GitHub's `mergeable_state`, such as clean, dirty, blocked or behind. It is unknown until GitHub has worked it out.
    merge_state: str
    checks: list[HostedCheck]
    discussion: Discussion
    # Whether checks are to be expected, and the names of those that have failed on this or an earlier head commit.
    expects_checks: bool = False
    failed_before: tuple[str, ...] = ()
    # How many comments the worker has answered in a round in which it changed nothing.
    answered_without_change: int = 0

    @property
    def missing_checks(self) -> str:
        """Return words for the expected checks that this commit lacks, as after `[skip ci]`, or "" if it has all."""
        present = {check.name for check in self.checks}
        if missing := [name for name in self.failed_before if name not in present]:
            return f"has not run the checks that failed before: {', '.join(missing[:_MOST_NAMED])}"
        return "has no checks, although checks were expected" if self.expects_checks and not present else ""

    def names_of(self, outcome: str) -> str:
        """Return the names of the first few checks with an outcome, or "" if there is none."""
        names = [check.name for check in self.checks if check.outcome == outcome]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more


class Feedback(NamedTuple):
    """Holds what the worker has yet to be told."""

    failed: list[HostedCheck]
    has_conflict: bool
    comments: list[Comment]

    def keys(self, head: str) -> list[str]:
        """Return the keys under which this feedback counts as sent. Checks and conflicts count once per head commit."""
        of_commit = {f"checks {head}": self.failed, f"conflict {head}": self.has_conflict}
        return [*(key for key, is_there in of_commit.items() if is_there), *(each.key for each in self.comments)]

    def in_words(self) -> str:
        """Return a short list of the feedback, such as `a failed check (tests) and 2 comments`."""
        names = ", ".join(check.name for check in self.failed[:_MOST_NAMED])
        parts = [_counted(len(self.failed), "failed check") + f" ({names})"] if self.failed else []
        parts += ["a conflict"] if self.has_conflict else []
        parts += [_counted(len(self.comments), "comment")] if self.comments else []
        return " and ".join(parts)


class Verdict(NamedTuple):
    """Says how a pull request stands. `why` continues a sentence that starts with the pull request's address."""

    state: FollowState
    why: str
    # What to send to the worker, if the state is `fixing`.
    feedback: Feedback | None = None
    # Why a person is needed, if the worker cannot have another round, or has had the problem and not fixed it.
    cause: Literal["obstacle", "not_fixed"] | None = None


def judge(reading: Reading, *, sent: set[str], age: float, obstacle: str | None) -> Verdict:
    """Return the verdict on a reading.

    `sent` has the keys of the feedback that the worker has dealt with. `age` is how many polling intervals ago the
    head commit was first seen. `obstacle` says why the worker can have no further round, if that is so.
    """
    head, running = reading.head, reading.names_of("running")
    failed = [check for check in reading.checks if check.outcome == "failed"]
    has_conflict = reading.merge_state == "dirty"
    are_failures_due = f"checks {head}" not in sent and (not running or age >= _UNTIL_FAILURE_IS_SENT)
    feedback = Feedback(
        failed=failed if are_failures_due else [],
        has_conflict=has_conflict and f"conflict {head}" not in sent,
        comments=[each for each in reading.discussion.unanswered if each.key not in sent],
    )
    if feedback.keys(head):
        if obstacle:
            return Verdict("needs_person", f"has {feedback.in_words()}, and {obstacle}", cause="obstacle")
        return Verdict("fixing", f"has {feedback.in_words()}", feedback)
    if has_conflict:
        return Verdict("needs_person", "still has a conflict, which the worker did not resolve", cause="not_fixed")
    if failed and f"checks {head}" in sent:
        why = f"still fails {reading.names_of('failed')}, and the worker has pushed no fix"
        return Verdict("needs_person", why, cause="not_fixed")
    if running and age >= _UNTIL_CHECKS_ARE_STUCK:
        return Verdict("needs_person", f"has checks that do not end: {running}")
    if running:
        return Verdict("waiting", "waits for its checks")
    if held := reading.names_of("held"):
        return Verdict("needs_person", f"has checks that were cancelled, or wait for an approval: {held}")
    if missing := reading.missing_checks:
        is_overdue = age >= _UNTIL_CHECKS_ARE_MISSING
        return Verdict("needs_person", missing) if is_overdue else Verdict("waiting", "waits for its checks")
    if reading.merge_state == "unknown" or age < (_UNTIL_PASSED if reading.checks else _UNTIL_NO_CHECKS):
        return Verdict("waiting", "waits for its checks")
    checks = "has passed its checks" if reading.checks else "has no checks"
    why = f"{checks}, and {what_holds_it_back(reading) or 'is ready to merge'}"
    if count := reading.answered_without_change:
        why += f"; the worker answered {_counted(count, 'comment')} without changing anything"
    if others := reading.discussion.passed_over:
        why += f"; it has comments that the worker was not given, by {', '.join(others[:_MOST_NAMED])}"
    return Verdict("ready", why)


def what_holds_it_back(reading: Reading) -> str | None:
    """Return what a pull request with no failed check still waits for, or None if it can be merged."""
    if reading.is_draft:
        return "is still a draft"
    if reviewers := reading.discussion.asking_for_changes:
        return f"waits for another review by {', '.join(reviewers)}"
    waits = {"blocked": "waits for an approval or another rule", "behind": "must be brought up to date with its target"}
    return waits.get(reading.merge_state)


def _counted(count: int, noun: str) -> str:
    return f"a {noun}" if count == 1 else f"{count} {noun}s"
