"""Parses a command line, calls the command and prints the result."""
