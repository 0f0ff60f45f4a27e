"""Removes a worker's secrets from text that leaves the worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleet.model.worker import Worker
from fleet.shim.redact import redact, tokens_in


class Redactor:
    """Knows the secrets of every live worker, and replaces them with a mark."""

    def __init__(self, secrets_of_spawn: Callable[[str], Iterable[str]]) -> None:
        self._secrets_of_spawn = secrets_of_spawn

    def secrets_of(self, worker: Worker) -> set[str]:
        """Return every secret that a live worker holds, including the current tokens of its subscription."""
        tokens = tokens_in(worker.subscription.folder) if worker.subscription else set()
        return {*self._secrets_of_spawn(worker.spawn_id), *tokens}

    def redact(self, worker: Worker, text: str) -> str:
        """Replace each of a worker's secrets in a text with a mark."""
        return redact(text, self.secrets_of(worker))

    def redact_for_spawn(self, spawn_id: str, text: str) -> str:
        """Replace the secrets that are saved for a spawn, when its worker's record is not at hand."""
        return redact(text, self._secrets_of_spawn(spawn_id))
