"""Decides what happens to each worker next, in pure functions that do no I/O and read no clock."""
