"""Wires the services together, and serves them on two sockets that systemd listens on."""
