"""Implements `Runner` for this machine, in the daemon at home or in the runner process on another host."""
