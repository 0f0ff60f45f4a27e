"""One folder per protocol: `protocol` runs in the shim, and `setup` in the daemon."""
