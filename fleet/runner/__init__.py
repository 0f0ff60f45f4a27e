"""Reads and changes the host on which workers run. The daemon reaches all of it through `interface.Runner`."""
