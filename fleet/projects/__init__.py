"""Reads the settings that a repository commits, keeps the user's trust in them, and proposes them for `init`."""
