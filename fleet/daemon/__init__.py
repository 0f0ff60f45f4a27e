"""The socket-activated daemon."""
