"""The config, the harness files and the profiles, loaded as one snapshot."""
