"""Keeps private workspaces on other hosts: fills them from the home, makes them again, and deletes them."""
