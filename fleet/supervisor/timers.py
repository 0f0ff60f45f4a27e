"""Keeps systemd's timers in step with the config and the schedules."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from fleet.background import in_the_background
from fleet.model.principal import Principal
from fleet.wire import Json
from fleet.workers.core import Core


class Timers:
    """Installs the cleanup timer, and one timer for each schedule."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._installing = asyncio.Lock()
        # No config has this value, so the first call always sets the timer.
        self._cleanup_minutes: float | None = 0
        self._has_warned_of_logout = False

    def ensure_background_support(self, caller: Principal, send_progress: Callable[[Json], None]) -> None:
        """Install the cleanup timer, and warn once if a logout would kill workers."""
        if not self._has_warned_of_logout and not caller.worker and self._core.runner.ends_at_logout():
            self._has_warned_of_logout = True
            send_progress({"warning": "workers end when you log out, unless you run `loginctl enable-linger`"})
        self.update_cleanup_timer()

    def update_cleanup_timer(self) -> None:
        """Install, change or remove the cleanup timer, in the background."""
        core = self._core
        config = core.config_cache.config
        minutes = config.cleanup_timer_minutes if config.cleanup_timer_enabled else None
        if minutes != self._cleanup_minutes and not core.paths.is_temporary:
            self._cleanup_minutes = minutes
            in_the_background(self._set_cleanup_timer(minutes))
            if core.records.store.schedules.all():  # A shutdown has stopped their timers.
                in_the_background(self.update_schedule_timers())

    async def update_schedule_timers(self) -> None:
        """Give each stored schedule a timer, and remove the timers of deleted schedules."""
        async with self._installing:
            calendars = {each.id: each.calendar for each in self._core.records.store.schedules.all()}
            await self._core.runner.set_schedule_timers(calendars)

    async def _set_cleanup_timer(self, minutes: float | None) -> None:
        async with self._installing:  # Two changes of the config must reach the timer's files in order.
            await self._core.runner.set_cleanup_timer(minutes)
