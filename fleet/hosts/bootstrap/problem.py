"""Defines the error that the bootstrap program reports to the home."""

from __future__ import annotations


class Problem(Exception):
    """Says what failed on the host, and how to fix it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
