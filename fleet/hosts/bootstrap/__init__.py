"""Holds the program that sets a host up before agent-fleet is installed there.

The home sends the source of these modules over SSH, and the host runs it from memory. They may therefore import only
each other and the standard library, and must run on Python 3.8, so that they can say that a host's Python is too old.
"""
