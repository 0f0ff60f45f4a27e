"""Defines the application layer: everything that a caller can ask for, with the checks of its authority."""
