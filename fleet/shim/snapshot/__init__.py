"""Reads a private workspace from inside a sandbox that cannot write to it.

The worker controlled that clone's git config and index, so nothing here trusts either to say what has changed.
"""
