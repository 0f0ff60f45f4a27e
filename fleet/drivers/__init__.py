"""One folder per protocol: `protocol` runs in the shim, `setup` in the daemon, and `login` in the keeper too."""
