"""Serves the commands as MCP tools."""
