"""Holds everything that talks to systemd, or starts it."""
