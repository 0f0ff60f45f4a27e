"""The task board, shared artifacts, pipelines and Boss runs."""
