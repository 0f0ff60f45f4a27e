"""Loads the config, the harness files and the profiles as one snapshot."""
