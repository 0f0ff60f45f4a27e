"""Asks systemd what a calendar expression means."""

from __future__ import annotations

import asyncio
import re
import subprocess

from fleet import system_programs
from fleet.errors import ErrorCode, FleetError


async def next_time(calendar: str) -> str:
    """Return when a calendar expression is next due. An expression that is not refused is safe in a unit file."""
    hint = "write it as for OnCalendar, such as daily, hourly, or 'Mon..Fri 02:00'; see `man systemd.time`"
    if re.fullmatch(r"[\w*][\w *:,./~+-]{0,200}", calendar, re.ASCII):
        if (program := system_programs.find("systemd-analyze")) is None:
            problem = "cannot check a schedule's calendar: systemd-analyze is not installed"
            raise FleetError(ErrorCode.NO_SYSTEMD, problem, "install the package that has it, which is usually systemd")
        command, env = [program, "calendar", "--", calendar], {"LC_ALL": "C"}
        done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
        if found := re.search(r"Next elapse: (.*)", done.stdout):
            return found[1]
    raise FleetError(ErrorCode.USAGE, f"systemd cannot read the calendar {calendar[:80]!r}", hint)
