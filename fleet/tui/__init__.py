"""The dashboard that `agent_fleet top` shows."""
