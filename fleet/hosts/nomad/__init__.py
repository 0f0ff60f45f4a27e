"""Holds all the code that knows Nomad, which chooses a host for each remote run and queues the runs that do not fit."""
