"""The engine for work that takes several steps and outlives a daemon."""
