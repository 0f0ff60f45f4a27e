"""Claude Code."""

import fleet.old_daemon  # noqa: F401
