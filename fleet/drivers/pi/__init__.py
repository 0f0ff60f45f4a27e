"""Pi."""

import fleet.old_daemon  # noqa: F401
