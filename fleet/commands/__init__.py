"""Defines each command, as one typed function that calls a service and returns a typed result."""
