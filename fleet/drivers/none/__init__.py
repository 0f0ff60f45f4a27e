"""Stands in for a harness in a sandbox that only runs commands."""
