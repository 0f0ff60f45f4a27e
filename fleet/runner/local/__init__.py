"""Implements `Runner` for the machine that the daemon runs on."""
