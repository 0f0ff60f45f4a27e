"""Drives any agent that speaks the Agent Client Protocol. Each agent's file in harnesses/ lists its quirks."""
