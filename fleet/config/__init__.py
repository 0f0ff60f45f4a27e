"""The user's config file: its keys, and reading and writing it."""
