"""Ends a daemon of release 0.1.0 that looks for one of its modules here after an upgrade."""

import fleet.old_daemon  # noqa: F401
