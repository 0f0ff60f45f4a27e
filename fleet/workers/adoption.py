"""Moves a worker, with its mail, from one manager to another."""

from __future__ import annotations

from fleet.launch.system_prompt import with_manager
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.workers import record_backup
from fleet.workers.records import Records

# A worker can still reach its manager under this many of its earlier managers' names.
_KEPT_MANAGERS = 5


def change_manager(records: Records, paths: FleetPaths, worker: Worker, manager: str) -> None:
    """Give a worker a new manager, who also gets its mail and the replies that it owes. This renews its lease."""
    old_name, old_mailbox = worker.manager, worker.manager_mailbox
    with records.workers.changing(worker):
        records.renew_lease(worker)
        if old_mailbox == manager:
            return
        records.store.mail.forward(worker.id, old_mailbox, manager)
        for message in records.store.open_messages(worker.spawn_id):
            if message.mailbox == old_mailbox:
                message.mailbox = manager
                records.store.save_message(message)
        worker.launch.brief = with_manager(worker.launch.brief, worker.id, manager)
        worker.earlier_managers = [*worker.earlier_managers, old_name][-_KEPT_MANAGERS:]
        worker.manager = manager
        worker.parent = None
        # The notice goes with the worker's next message or tool result. A message of its own would cost a turn, and
        # would bury the worker's last reply.
        worker.add_notice(f"Your manager is now {manager}.")
        records.history.append_transcript(worker, "state", "adopted", f"by {manager}")
        records.history.log_event(worker, "adopted", f"from {old_name}")
    if worker.ended_at is None:
        record_backup.save_record(paths, worker)
