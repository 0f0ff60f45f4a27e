"""Runs work that takes several steps and outlives a daemon."""
