"""Syncs a repository's board and shared files through a git ref."""
