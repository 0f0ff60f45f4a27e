"""Talks to GitHub through the user's own `gh`, outside every sandbox."""
