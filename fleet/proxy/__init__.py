"""The only way out of a closed network. One unit for each such worker, on the standard library alone."""
