"""Turns a spawn request into a launch record: the route, the role, the sandbox's settings and the system prompt."""
