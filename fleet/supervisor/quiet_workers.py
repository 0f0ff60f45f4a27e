"""Keeps idle workers out of the supervisor's passes, so that a large fleet does not make each pass slower."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, KeysView

from fleet.model.unit import Unit
from fleet.reconcile.actions import WorkerFacts


class QuietWorkers:
    """Holds the idle workers for which the rules have nothing to do, until something happens that could change that.

    Such an event is a change to the worker's record, shim, unit or mail, a change to the config, or a deadline.
    """

    def __init__(self) -> None:
        self._facts: dict[str, WorkerFacts] = {}
        self._units: dict[str, Unit] = {}
        self._id_by_mailbox: dict[str, str] = {}
        self._config: object = None
        # No quiet worker's deadline comes before this time on the monotonic clock.
        self.deadline = math.inf

    @property
    def ids(self) -> KeysView[str]:
        """Return the ids of the quiet workers."""
        return self._facts.keys()

    @property
    def facts(self) -> list[WorkerFacts]:
        """Return the facts of the quiet workers."""
        return list(self._facts.values())

    def add(self, workers: Iterable[WorkerFacts], units: dict[str, Unit]) -> None:
        """Keep out the idle workers of a pass that has led to no action. Only their facts have a `quiet_until`."""
        for facts in workers:
            if facts.quiet_until is not None and facts.worker.unit in units:
                self._facts[facts.worker.id] = facts
                self._units[facts.worker.unit] = units[facts.worker.unit]
                self._id_by_mailbox[facts.worker.mailbox] = facts.worker.id
                self.deadline = min(self.deadline, facts.quiet_until)

    def release(self, changed_ids: Collection[str], *, units: dict[str, Unit], config: object, tick: float) -> None:
        """Let the next pass see each worker that has changed, whose unit has changed, or whose deadline has come."""
        if config is not self._config:
            self._config = config
            self.remove(list(self._facts))
        self.remove(changed_ids)
        if not self._units.items() <= units.items():
            changed_units = {name for name, unit in self._units.items() if units.get(name) != unit}
            self.remove([each.worker.id for each in self.facts if each.worker.unit in changed_units])
        if tick >= self.deadline:
            self.remove([each.worker.id for each in self.facts if tick >= _deadline_of(each)])
            self.deadline = min(map(_deadline_of, self.facts), default=math.inf)

    def units_of_others(self, units: dict[str, Unit]) -> dict[str, Unit]:
        """Return the units that belong to no quiet worker."""
        return {name: units[name] for name in itertools.filterfalse(self._units.__contains__, units)}

    def remove_owners_of(self, mailboxes: Iterable[str]) -> None:
        """Let the next pass see the workers that own these inboxes."""
        self.remove([self._id_by_mailbox[mailbox] for mailbox in mailboxes if mailbox in self._id_by_mailbox])

    def remove(self, worker_ids: Iterable[str]) -> None:
        """Let the next pass see these workers."""
        for worker_id in worker_ids:
            if facts := self._facts.pop(worker_id, None):
                del self._units[facts.worker.unit]
                del self._id_by_mailbox[facts.worker.mailbox]


def _deadline_of(facts: WorkerFacts) -> float:
    assert facts.quiet_until is not None
    return facts.quiet_until
