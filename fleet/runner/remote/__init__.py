"""Implements `Runner` for another host, by calls to the runner process there. Both ends of those calls are here."""
