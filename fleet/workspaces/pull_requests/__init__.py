"""Opens, updates, follows and merges pull requests."""
