"""Reads the usage in providers' replies, prices it, and holds the files that the gateway and the daemon share.

The gateway appends each call to the ledger, which the daemon reads. The daemon writes what is left of each budget to
the file of allowances, which the gateway reads. Neither process ever waits for the other.
"""
