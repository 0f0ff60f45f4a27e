"""No harness at all: a sandbox that only runs commands."""

import fleet.old_daemon  # noqa: F401
