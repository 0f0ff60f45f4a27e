"""Defines the records that agent-fleet stores, and their states. Nothing here does any I/O."""
