"""Keeps the last version of the config that could be read whole, for the daemon and the work that it has accepted."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from fleet import upgrade_guard
from fleet.accepted_work import Postponed, accepted_work
from fleet.config import file as config_file
from fleet.config import values
from fleet.config.file import ConfigFile
from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, user_home, write_atomically
from fleet.settings import load as settings
from fleet.settings.watch import (
    GONE_SECONDS,
    SAVE_SECONDS,
    ConfigWatch,
    files_beside_config,
    is_role_or_pipeline,
    version_of,
)
from fleet.store.database import Store
from fleet.wire import Json

# The daemon finds the user's config and programs through these variables when no caller is there.
_REMEMBERED = ("HOME", "PATH", "LANG")
_BYTES_FOR_EACH_WORKER = 512 * 2**20
_RETRY_SECONDS = 0.5
# A fault that passes sooner than this is not worth a message.
_QUIET_SECONDS = 3
_RECENT_PATHS = 8
_RETRIES_AFTER_A_CRASH = 5

Result = TypeVar("Result")


class _Document(NamedTuple):
    """Describes a config file, and the settings that it held."""

    file: ConfigFile
    given: Json


class SettingsSource(Protocol):
    """Supplies a runner with its settings. `ConfigCache` documents both members."""

    search_paths: list[str]

    def settings_for(self, env: Mapping[str, str], *, needs_roles: bool = True) -> settings.Settings: ...


class ConfigCache:
    """Keeps the last good config, and holds work back while a settings file is broken or half saved."""

    def __init__(self, paths: FleetPaths, store: Store) -> None:
        self._paths = paths
        self._store = store
        self.env: dict[str, str] = json.loads(store.setting("environment") or "{}")
        # The PATH of each recent caller, newest first. A harness that has moved is looked for in them.
        self.search_paths = [self.env["PATH"]] if "PATH" in self.env else []
        self._config = settings.defaults()
        # False while `config` is only the defaults, because no version of the user's could be read.
        self.knows_config = False
        self._last_good: _Document | None = None
        self._watch = ConfigWatch({})
        self._version: object = None
        self._error: FleetError | None = None
        self._read_at = -math.inf
        self._saved: object = None
        self._warnings: list[str] = []
        self._restore()

    def remember(self, caller_env: Mapping[str, str]) -> None:
        """Store those of a caller's variables that the daemon needs for work that it starts by itself."""
        names = (*_REMEMBERED, config_file.borrowed_folder_variable())
        env = {name: caller_env[name] for name in names if name in caller_env}
        if env != self.env:
            self.env = env
            self._store.save_setting("environment", json.dumps(env))

    def note_search_path(self, caller_env: Mapping[str, str]) -> None:
        """Put a caller's PATH first among those in which a harness that has moved is looked for."""
        if path := caller_env.get("PATH"):
            self.search_paths = list(dict.fromkeys([path, *self.search_paths]))[:_RECENT_PATHS]

    @property
    def config(self) -> Config:
        """Return the current config or, during a fault, the last good one."""
        self._refresh()
        return self._config

    @property
    def fault(self) -> FleetError | None:
        """Return an error if the config file is broken or half saved, so that `config` may be out of date."""
        self._refresh()
        shrunk = self._watch.shrunk.get(self._last_good.file.path) if self._last_good else None
        if shrunk and not self._error:
            hint = "save it again or, if you meant that, retry in a minute"
            return FleetError(ErrorCode.CONFIG, shrunk.description, hint)
        return self._error

    async def until_saved(self) -> list[str]:
        """Hold a new request for a few seconds while a settings file may be half saved, and return any warnings.

        A config that cannot be read holds nothing up, since the request gets that error.
        """
        deadline = time.monotonic() + SAVE_SECONDS + _RETRY_SECONDS
        while self._scan_all_files(SAVE_SECONDS) and not self._error and time.monotonic() < deadline:
            await asyncio.sleep(_RETRY_SECONDS / 5)
        warnings, self._warnings = self._warnings, []
        return warnings

    async def carry_out(self, work: Callable[[], Awaitable[Result]], on_wait: Callable[[str], None]) -> Result:
        """Run work that the daemon has accepted, and retry it whenever it raises `Postponed`.

        Work is postponed while a settings file is broken or half saved. `on_wait` is called once for each reason that
        lasts more than a moment.
        """
        waiting_since = 0.0
        last_try = -math.inf
        reported_reason = ""
        retries = iter(range(_RETRIES_AFTER_A_CRASH))
        while True:
            try:
                with accepted_work(self.settings_for, retries):
                    return await work()
            except Postponed as postponed:
                reason = str(postponed)
            now = time.monotonic()
            if now - last_try > _QUIET_SECONDS + _RETRY_SECONDS:
                waiting_since = now
            if now - waiting_since >= _QUIET_SECONDS and reason != reported_reason:
                reported_reason = reason
                on_wait(reason)
            await asyncio.sleep(_RETRY_SECONDS if now - waiting_since < _QUIET_SECONDS else 4 * _RETRY_SECONDS)
            last_try = time.monotonic()

    def settings_for(self, env: Mapping[str, str], *, needs_roles: bool = True) -> settings.Settings:
        """Return the last good settings for accepted work, or raise `Postponed` if no settings can be relied on.

        A worker that has been spawned has its own copy of its role, so its runs wait for no role or pipeline.
        """
        self._scan_all_files(GONE_SECONDS)
        fault = self.fault  # This may read the config again, so it comes before `_last_good`.
        document = self._last_good
        folder = self._paths.config
        if document is None:
            raise Postponed(fault.message if fault else "the config is being saved")
        for shrunk in self._watch.shrunk.values():
            if shrunk.path != document.file.path and (needs_roles or not is_role_or_pipeline(shrunk.path, folder)):
                raise Postponed(shrunk.description)
        try:
            file = document.file if fault else config_file.find(folder, env)
            if file.borrowed and file != document.file:
                document = _Document(file, config_file.read(file.path))
            return replace(settings.from_document(folder, *document), home=user_home(env))
        except FleetError as error:
            raise Postponed(error.message) from error
        finally:
            upgrade_guard.exit_if_replaced()

    def _scan_all_files(self, gone_seconds: float) -> bool:
        """Scan every settings file, and return whether any of them may be half saved."""
        own = self._last_good.file.path if self._last_good else None
        self._watch.scan({*files_beside_config(self._paths.config), *self._watch.contents} - {own})
        self._refresh(gone_seconds)
        self._save()
        return bool(self._watch.shrunk)

    def _refresh(self, gone_seconds: float = GONE_SECONDS) -> None:
        """Read the config again if it has changed, or if a file has been cut short for longer than a save takes."""
        try:
            file = config_file.find(self._paths.config, self.env)
        except FleetError as error:
            self._error = error
            self._version = None
            return
        version = (file, version_of(file.path))
        # An error may be caused by another file, so the config is read again even if it has not changed.
        is_due = self._error is not None and time.monotonic() - self._read_at > _RETRY_SECONDS / 10
        if version != self._version or is_due:
            self._read(file)
        if settled := self._watch.settle(gone_seconds):
            for each in settled:
                if each.is_gone and not is_role_or_pipeline(each.path, self._paths.config):
                    warning = f"{each.path} is now empty or missing, so the settings that it had no longer apply"
                    self._warnings.append(warning)
                    self._store.journal.add("agent-fleet", "", "notice", warning, True)
            self._read(file)

    def _read(self, file: ConfigFile) -> None:
        """Read the config, and keep it as the last good one unless it is broken or half saved."""
        self._version = version = (file, version_of(file.path))
        try:
            loaded = settings.from_document(self._paths.config, file, config_file.read(file.path))
        except FleetError as error:
            self._error = error
            self._read_at = time.monotonic()
            return
        self._error = None
        before = self._last_good.file.path if self._last_good else file.path
        if before != file.path and loaded.given and not file.borrowed:
            self._watch.forget(before)  # The user has moved the config to another of its names.
            before = file.path
        self._watch.scan({before, file.path})
        if before not in self._watch.shrunk and version == (file, version_of(file.path)):
            self._last_good = _Document(file, loaded.given)
            self._config = loaded.config
            self.knows_config = True
            self._save()

    @property
    def _saved_config_file(self) -> Path:
        """Return the file with a copy of the last good config, for a daemon that starts while the config is broken."""
        return self._paths.state / "last-good-config.json"

    def _save(self) -> None:
        """Write the last good settings to disk, if they have changed."""
        state = (self._last_good, dict(self._watch.contents))
        if self._last_good is None or self._saved == state:
            return
        file, given = self._last_good
        contents = {str(path): content.decode("latin-1") for path, content in self._watch.contents.items() if content}
        copy = {"path": str(file.path), "borrowed": file.borrowed, "given": given, "contents": contents}
        self._saved = state
        try:
            if self._paths.state.exists():
                write_atomically(self._saved_config_file, json.dumps(copy, default=str), sync=False)
        except OSError as error:
            print(f"cannot keep a copy of the config: {error}", file=sys.stderr, flush=True)

    def _restore(self) -> None:
        """Load what the last daemon saved. Without a usable copy, accepted work waits until the config can be read."""
        with contextlib.suppress(OSError, ValueError, LookupError, FleetError):
            copy = json.loads(self._saved_config_file.read_bytes())
            self._watch = ConfigWatch({Path(path): text.encode("latin-1") for path, text in copy["contents"].items()})
            self._last_good = _Document(ConfigFile(Path(copy["path"]), copy["borrowed"]), copy["given"])
            self._saved = (self._last_good, dict(self._watch.contents))
            self._config = settings.from_document(self._paths.config, *self._last_good).config
            self.knows_config = True


def max_workers(config: Config) -> int:
    """Return how many workers may run at once: `maxWorkers`, or else as many as the fleet's memory allows."""
    if config.max_workers:
        return config.max_workers
    memory = values.memory_bytes(config.limits.fleet.memory)
    if memory == math.inf:
        memory = values.memory_bytes("80%")
    return max(2, int(memory // _BYTES_FOR_EACH_WORKER))
