"""Defines the commands that can run in the caller's own process. Their modules never import the daemon's parts."""
