"""Holds the rules of the task board, shared artifacts, pipelines and Boss runs."""

import fleet.old_daemon  # noqa: F401
