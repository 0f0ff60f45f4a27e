"""Holds the Python library, whose names are imported from `fleet`."""
