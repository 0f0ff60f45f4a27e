"""Serves the only way out of a closed network. Each such worker has its own proxy, which uses the standard library."""
