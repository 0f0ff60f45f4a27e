"""Keeps a run on another host alive only for as long as the home renews it.

The shim asks for each renewal, and the home's answer repeats the time of the request. The run may live for the
watchdog's period from that time. An answer that was delayed on the link therefore cannot keep the run alive beyond the
time that the home counts with.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable

from fleet.shim import kernel
from fleet.shim.daemon_link import DaemonLink
from fleet.shim.loop import Loop

_REQUESTS_PER_PERIOD = 10
# systemd's clock stands still while the host is suspended. The kernel's timer does not, and fires this much later.
_KERNEL_DELAY_SECONDS = 1
# A shim that took longer than this to notify systemd was frozen meanwhile, and has reported too much time.
_NOTIFY_SECONDS = 0.2


class Watchdog:
    """Asks the home for renewals, and passes each new deadline on to systemd and to the kernel."""

    def __init__(self, period: float, loop: Loop, link: DaemonLink, notify_systemd: Callable[[bytes], None]) -> None:
        self._loop = loop
        self._link = link
        self._notify_systemd = notify_systemd
        self._period = period
        self._deadline = 0.0
        # The shim has no handler for this signal, so the kernel ends the shim without running any of its code.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        self._timer = kernel.BootTimer(signal.SIGALRM)

    def ask_for_renewal(self) -> None:
        """Ask the home for a renewal if the daemon is connected, and ask again at regular intervals."""
        self._link.send_if_connected({"type": "watchdog", "at": _now()})
        self._loop.after(self._period / _REQUESTS_PER_PERIOD, self.ask_for_renewal)

    def renew(self, asked_at: float) -> bool:
        """Extend the run after the home's answer to the request made at `asked_at`. Return whether time is left."""
        self._deadline = max(self._deadline, asked_at + self._period)
        while (left := self._deadline - (began := _now())) > 0:
            self._timer.set(self._deadline + _KERNEL_DELAY_SECONDS)
            # systemd watches only a unit that is ready, and a run's start hooks can take minutes.
            self._notify_systemd(b"READY=1\nWATCHDOG_USEC=%d\nWATCHDOG=1" % max(1, left * 1e6))
            if _now() - began < _NOTIFY_SECONDS:
                return True
        return False


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
