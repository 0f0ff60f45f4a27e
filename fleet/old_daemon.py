"""Ends a running daemon of release 0.1.0 before it loads code of a later release. Importing this module does that.

That daemon imports some modules only when it first needs them. After an upgrade it would mix new modules with its old
ones, and a worker or a job would fail. Each such module therefore imports this module first. For a module that has
since moved, the wheel has a file from compat/0.1.0 at the old path, which does the same.

systemd then starts a new daemon, which continues all the work. Later releases use upgrade_guard.py instead.
"""

import os
import sys

if "fleet.daemon.daemon" in sys.modules and "fleet.upgrade_guard" not in sys.modules:
    os._exit(os.EX_TEMPFAIL)
