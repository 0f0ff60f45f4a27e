"""Formats results as text for people, on the command line and in the dashboard."""
