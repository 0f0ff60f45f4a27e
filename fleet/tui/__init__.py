"""Implements the dashboard that `agent_fleet top` shows."""
