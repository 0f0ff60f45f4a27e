"""Reads agent files of several dialects into one model of a role, finds roles by name, and merges them."""
