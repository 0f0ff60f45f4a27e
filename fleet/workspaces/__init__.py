"""Private workspaces, and landing their work."""
