"""The task board, shared artifacts, pipelines and Boss runs."""

import fleet.old_daemon  # noqa: F401
