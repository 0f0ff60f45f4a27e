"""Removes a worker's secrets from text that leaves the worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleet.model.worker import Worker
from fleet.shim import redact
from fleet.wire import Json

MARK = redact.MARK


class Redactor:
    """Knows the secrets of every live worker, and replaces them with a mark."""

    def __init__(self, secrets_of_spawn: Callable[[str], Iterable[str]]) -> None:
        self._secrets_of_spawn = secrets_of_spawn

    def secrets_of(self, worker: Worker) -> set[str]:
        """Return every secret that a live worker holds, including the current tokens of its subscription."""
        tokens = redact.tokens_in(worker.subscription.folder) if worker.subscription else set()
        return {*self._secrets_of_spawn(worker.spawn_id), *tokens}

    def redact(self, worker: Worker, text: str) -> str:
        """Replace each of a worker's secrets in a text with a mark."""
        return redact.redact(text, self.secrets_of(worker))

    def redact_for_spawn(self, spawn_id: str, text: str) -> str:
        """Replace the secrets that are saved for a spawn, when its worker's record is not at hand."""
        return redact.redact(text, self._secrets_of_spawn(spawn_id))

    def redact_fields(self, worker: Worker, fields: Json) -> Json:
        """Replace a worker's secrets in each field that is a text or a list of texts."""
        secrets = self.secrets_of(worker)

        def redacted(value: object) -> object:
            if isinstance(value, list):
                return [redacted(item) for item in value]
            return redact.redact(value, secrets) if isinstance(value, str) else value

        return {key: redacted(value) for key, value in fields.items()}

    def find(self, worker: Worker, content: str | bytes) -> list[str]:
        """Return those of a worker's secrets that a text or a file's content holds."""
        secrets = self.secrets_of(worker)
        if isinstance(content, str):
            return [secret for secret in secrets if secret in content]
        return [secret for secret in secrets if secret.encode(errors="replace") in content]
