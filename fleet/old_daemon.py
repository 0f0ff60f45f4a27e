"""Ends a daemon of release 0.1.0 that is about to load code of a later release. Importing this module does so.

That daemon loads some modules only when it first needs them. After an upgrade it would get new ones, which do not fit
those that it has, and would fail a worker or a job. So each of them imports this module before it uses another,
and for each that has moved, the wheel has a stand-in from compat/0.1.0 that does the same.
systemd then starts a new daemon, which picks up all the work. Later daemons guard themselves: see upgrade_guard.py.
"""

import os
import sys

if "fleet.daemon.daemon" in sys.modules and "fleet.upgrade_guard" not in sys.modules:
    os._exit(os.EX_TEMPFAIL)
