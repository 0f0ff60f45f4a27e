"""Serves a worker as an HTTP proxy, which is the only way out of a closed network. The gateway runs this code."""
