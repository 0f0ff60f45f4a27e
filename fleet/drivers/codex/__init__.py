"""Drives Codex."""
