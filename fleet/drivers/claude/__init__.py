"""Drives Claude Code."""
