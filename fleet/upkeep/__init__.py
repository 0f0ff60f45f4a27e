"""Looking after the installation: what is installed, whether it works, and updating it."""

import fleet.old_daemon  # noqa: F401
