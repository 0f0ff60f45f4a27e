"""Drives OpenCode."""
