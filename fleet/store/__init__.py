"""Reads and writes the state database."""
