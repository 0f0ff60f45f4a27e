"""The config, as the daemon's own rules read it: afresh when its file changes, and never failing."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Mapping

from fleet.config import file as config_file
from fleet.config import values
from fleet.config.keys import Config
from fleet.errors import FleetError
from fleet.paths import Home
from fleet.routing import settings
from fleet.store.database import Store

# What finds the user's config and programs, when no caller is there.
_REMEMBERED = ("HOME", "PATH", "LANG", "PI_CODING_AGENT_DIR")
_BYTES_FOR_EACH_WORKER = 512 * 2**20


class Policy:
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store
        self.env: dict[str, str] = json.loads(store.setting("environment") or "{}")
        self._version: object = None
        self._config = settings.defaults()
        # Why the config can't be read just now. The last one that could then stands.
        self.fault: FleetError | None = None

    def remember(self, caller_env: Mapping[str, str]) -> None:
        if (env := {name: caller_env[name] for name in _REMEMBERED if name in caller_env}) != self.env:
            self.env = env
            self._store.save_setting("environment", json.dumps(env))

    @property
    def config(self) -> Config:
        try:
            path, version = config_file.find(self._home.config, self.env).path, None
            with contextlib.suppress(OSError):
                version = (path, (found := os.stat(path)).st_mtime_ns, found.st_ino, found.st_size)
            if version != self._version:
                self._version = version
                self._config, self.fault = settings.load(self._home.config, self.env).config, None
        except FleetError as error:
            self.fault = error
        return self._config


def max_workers(config: Config) -> int:
    memory = values.memory_bytes(config.limits.fleet.memory)
    return config.max_workers or max(
        2, int((values.memory_bytes("80%") if memory == math.inf else memory) // _BYTES_FOR_EACH_WORKER)
    )
