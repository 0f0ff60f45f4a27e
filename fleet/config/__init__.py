"""Defines the keys of the user's config file, and reads and writes that file."""
