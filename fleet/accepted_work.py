"""Lets work that the daemon has already accepted wait for a settings file, where a new request would get an error.

A job, or the start of a worker, runs inside `accepted_work`. There, `settings.load` returns the last settings that
could be read, and an error in a settings file is raised as `Postponed`. The work is then tried again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from fleet.errors import ErrorCode, FleetError

# The user can fix these errors by correcting a settings file.
_SETTINGS_ERRORS = (ErrorCode.CONFIG, ErrorCode.HARNESS_CONFIG, ErrorCode.BAD_ROLE, ErrorCode.BAD_PIPELINE)

Result = TypeVar("Result")
SettingsLoader = Callable[[Mapping[str, str]], Any]
settings_loader: ContextVar[SettingsLoader | None] = ContextVar("settings_loader", default=None)
# This yields one item for each retry that the work has left, for when one of its processes dies.
_retries: ContextVar[Iterator[int] | None] = ContextVar("retries", default=None)


class Postponed(BaseException):
    """Signals that accepted work must wait and be tried again. The exception's text is the reason.

    Like a cancellation, this is not an `Exception`, so that no handler records it as the work's failure.
    """


@contextlib.contextmanager
def accepted_work(loader: SettingsLoader, retries: Iterator[int]) -> Iterator[None]:
    """Mark the current task, and the tasks and threads that it starts, as accepted work."""
    loader_token, retries_token = settings_loader.set(loader), _retries.set(retries)
    try:
        yield
    finally:
        settings_loader.reset(loader_token)
        _retries.reset(retries_token)


def for_thread(work: Callable[[], Result], env: Mapping[str, str]) -> Callable[[], Result]:
    """Wrap a function that loads the settings, so that it can run in `in_reserved_thread`.

    Accepted work gets its settings from the config cache. That cache uses the database, so the settings are fetched
    now, on the daemon's loop, and handed to the thread.
    """
    load_last_good = settings_loader.get()
    if load_last_good is None:
        return work
    last_good = load_last_good(env)

    def work_with_last_good() -> Result:
        settings_loader.set(lambda _env: last_good)  # The thread has its own copy of this variable.
        return work()

    return work_with_last_good


def retry_if_accepted(reason: str) -> None:
    """Raise `Postponed` if this is accepted work with a retry left, and count that retry. Otherwise, do nothing."""
    retries = _retries.get()
    if retries is not None and next(retries, None) is not None:
        raise Postponed(reason)


@contextlib.contextmanager
def reading_settings() -> Iterator[None]:
    """Turn an error in a settings file into `Postponed`, if this is accepted work. This also works as a decorator."""
    try:
        yield
    except FleetError as error:
        if error.code in _SETTINGS_ERRORS and settings_loader.get():
            raise Postponed(error.message) from error
        raise
