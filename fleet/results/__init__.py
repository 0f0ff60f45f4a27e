"""Defines the typed results of commands. Their JSON keys are a public contract."""
