"""Describes the other machines that run workers, and reaches them. Nothing here has access to the records."""
