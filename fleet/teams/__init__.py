"""Holds the task board, shared artifacts, pipelines, drains, Boss runs, forks and switches of harness."""

import fleet.old_daemon  # noqa: F401
